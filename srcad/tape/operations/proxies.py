"""Stand-ins that keep Python's own syntax, and so its order of evaluation, in the general form."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from srcad.tape.values.classes import special_method

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep

IN_PLACE = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"),
    *("lshift", "rshift", "and_", "or_", "xor"),
)
_own = object.__getattribute__


class Items:
    """For `container` in `container[key]`."""

    __slots__ = ("container", "sweep")

    def __init__(self, sweep: Sweep, container: Any) -> None:
        self.sweep, self.container = sweep, container

    def __getitem__(self, key: Any) -> Any:
        return self.sweep.item(self.container, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.sweep.set_item(self.container, key, value)

    def __delitem__(self, key: Any) -> None:
        self.sweep.delete_item(self.container, key)


class UpdatedItems(Items):
    """For `container` in `container[key] += value`."""

    __slots__ = ("old",)

    def __getitem__(self, key: Any) -> Any:
        self.old = self.sweep.item(self.container, key)
        return Updated(self.sweep, self.old)

    def __setitem__(self, key: Any, value: Any) -> None:
        container = self.container
        is_view = type(container) is type(value) is np.ndarray and value is self.old
        # A view has been updated where it lies.
        if not (is_view and value.base is not None and np.may_share_memory(container, value)):
            self.sweep.set_item(container, key, value)


class Attributes:
    """For `owner` in `owner.name`."""

    __slots__ = ("parts",)

    def __init__(self, sweep: Sweep, owner: Any) -> None:
        object.__setattr__(self, "parts", (sweep, owner))

    def __getattribute__(self, name: str) -> Any:
        sweep, owner = _own(self, "parts")
        return sweep.attr(owner, name)

    def __setattr__(self, name: str, value: Any) -> None:
        sweep, owner = _own(self, "parts")
        sweep.set_attr(owner, name, value)

    def __delattr__(self, name: str) -> None:
        sweep, owner = _own(self, "parts")
        sweep.delete_attr(owner, name)


class UpdatedAttributes(Attributes):
    """For `owner` in `owner.name += value`."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        sweep, owner = _own(self, "parts")
        return Updated(sweep, sweep.attr(owner, name))


class Updated:
    """The old value in an augmented assignment to an item or an attribute."""

    __slots__ = ("sweep", "value")

    def __init__(self, sweep: Sweep, value: Any) -> None:
        self.sweep, self.value = sweep, value


def _updater(name: str) -> Any:
    def update(self: Updated, other: Any) -> Any:
        return getattr(self.sweep, name)(self.value, other)

    return update


for _name in IN_PLACE:
    setattr(Updated, f"__i{_name.rstrip('_')}__", _updater(f"i{_name.rstrip('_')}"))


class Context:
    """For `manager` in `with manager as pattern`."""

    def __init__(self, sweep: Sweep, manager: Any, pattern: Any) -> None:
        self.sweep, self.manager, self.pattern = sweep, manager, pattern

    def __enter__(self) -> Any:
        value = self.sweep.call(special_method(self.manager, "__enter__"))
        return self.sweep.unpack(value, self.pattern) if self.pattern else value

    def __exit__(self, *details: Any) -> Any:
        return self.sweep.call(special_method(self.manager, "__exit__"), *details)


class Compared:
    """An operand of a chain such as `a < b < c`, whose links Python joins by itself."""

    def __init__(self, sweep: Sweep, value: Any) -> None:
        self.sweep, self.value = sweep, value


def _comparison(name: str) -> Any:
    return lambda a, b: getattr(a.sweep, name)(a.value, b.value)


for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Compared, f"__{_name}__", _comparison(_name))
