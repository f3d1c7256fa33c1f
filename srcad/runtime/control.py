"""Ways out of generated code."""

from typing import NoReturn


class Unspecialized(Exception):
    """The call reached a path that this code was not compiled for.

    Nothing visible has happened by then, so the caller runs the general form from the start.
    """


class Interrupted(BaseException):
    """A piece has stopped. The arguments say why, and how many passes or statements are done.

    It is no `Exception`, so that machine code lets it through without running the call again.
    """


def leave(reason: str, progress: int | None = None) -> NoReturn:
    raise Unspecialized(reason) if progress is None else Interrupted(reason, int(progress))


def require(condition: object) -> None:
    """Stands in vectorised code for a check that each pass of the loop made."""
    if not condition:
        raise ArithmeticError("the loop has to run one pass at a time")


def throw(error: BaseException) -> NoReturn:
    raise error
