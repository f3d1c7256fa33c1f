"""The ways in which lowering gives up, from the smallest scope to the largest."""


class NotLowered(Exception):
    """This call has no machine code, so the compiled code will make it through Python."""


class Abandon(Exception):
    """The block cannot get past this point, so reaching it hands the call to the fallback."""


class Retry(Exception):
    """An optimistic choice proved wrong and has been noted: lower the function again."""


class Unsupported(Exception):
    """The whole function is better left to the fallback."""
