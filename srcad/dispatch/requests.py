"""What a pool of variants is compiled for."""

from collections.abc import Hashable

from srcad.budgets import Budget
from srcad.compiler.optimize.settings import Settings
from srcad.datatypes import dataclass
from srcad.dispatch.jobs import Derived, Job
from srcad.rules.entry import Entry


@dataclass(frozen=True)
class Request:
    """One operator under one set of rules. `name` and `doc` are for the generated function."""

    job: Job
    backend: str
    overrides: dict[Hashable, Entry] | None
    name: str
    doc: str = ""
    optimize: bool = True
    budget: Budget | None = None

    @property
    def settings(self) -> Settings:
        # Vectorised code runs with floating-point errors raised, which a library must not meet.
        calls_out = isinstance(self.job, Derived) and self.job.is_live and self.job.kernel.sites
        return Settings(
            self.optimize,
            interpreted=self.backend == "python",
            vectorizes=not calls_out,
            budget=self.budget,
        )
