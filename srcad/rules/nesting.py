"""Lets a definition differ between compiled code and the tape."""


def is_on_tape() -> bool:
    """False in compiled code. A sweep answers this call itself."""
    return False
