"""The errors that srcad raises, and its warnings."""


class SrcadError(Exception):
    """A derivative was refused: the message gives the place, the cause and a way out."""


class RuleError(SrcadError):
    """A gradient rule returned the wrong number of gradients, or a wrong shape."""


class SrcadWarning(UserWarning):
    """The result may not be the derivative that the user means."""


class PerformanceWarning(SrcadWarning):
    """The call is far slower than it could be."""


class NotStatic(Exception):
    """Inside the compiler: this code cannot be typed ahead of time, so its general form runs."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.place: str | None = None
        # The installed package that `place` lies in, until a line of the user's is known.
        self.package: str | None = None

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}" if self.place else self.reason
