"""Attributes: of arrays, of modules and classes, and of objects made inside or outside the unit."""

from __future__ import annotations

import abc
import dataclasses
import enum
import functools
import inspect
import types
from typing import Any, TypeAlias

import numpy as np

from srcad.compiler.ir.nodes import Value
from srcad.compiler.specialize import arrays, calls, containers, outside, primitives, queues
from srcad.compiler.specialize.abstract import (
    DICTS,
    UNBOUND,
    Abstract,
    Builtin,
    External,
    Partial,
    Ref,
    Super,
    describe,
    is_constant,
    is_immutable,
    reads_as_tuple,
    rebuild_tuple,
)
from srcad.compiler.specialize.inputs import Check, Read
from srcad.compiler.specialize.machine import Machine
from srcad.compiler.specialize.outside import Access
from srcad.errors import NotStatic
from srcad.kinds import Array, Opaque, Scalar, is_heap_type
from srcad.libraries import is_library

Instance: TypeAlias = Ref | External | tuple[Abstract, ...]

_ABSENT = object()
_PLAIN_LOOKUPS = (object, tuple, types.SimpleNamespace)


def get_attribute(machine: Machine, owner: Abstract, name: str) -> Abstract:
    if name.startswith("__") and not name.endswith("__"):
        raise NotStatic(f"the private name {name} is used")
    if isinstance(owner, Value):
        return _value_attribute(machine, owner, name)
    if isinstance(owner, slice) and name in ("start", "stop", "step"):
        bound: Abstract = getattr(owner, name)
        return bound
    if isinstance(owner, Super):
        order = containers.class_of(owner.instance).__mro__
        return _class_member(machine, owner.instance, name, order[order.index(owner.cls) + 1 :])
    if isinstance(owner, types.ModuleType | type):
        return _static_attribute(machine, owner, name)
    if type(owner) is tuple or containers.is_dict(owner) or containers.class_of(owner) is list:
        return containers.method(owner, name)
    if queues.is_queue(owner):
        return queues.attribute(machine, owner, name)
    if is_constant(owner) and not isinstance(owner, tuple):
        return _constant_attribute(machine, owner, name)
    if isinstance(owner, External | Ref | tuple):
        return _instance_attribute(machine, owner, name)
    raise NotStatic(f"an attribute of {describe(owner)} is read")


def _value_attribute(machine: Machine, value: Value, name: str) -> Abstract:
    kind = value.kind
    if isinstance(kind, Opaque) and hasattr(kind.type, name):
        return Partial(machine.trust(getattr(kind.type, name)), (value,))
    if not isinstance(kind, Scalar | Array) or not hasattr(np.ndarray, name):
        raise NotStatic(f"{describe(value)} has no attribute {name}")
    if isinstance(kind, Scalar) and kind.python and not (machine.derived or hasattr(0.0, name)):
        raise NotStatic(f"a Python number has no attribute {name}")
    if name in ("shape", "size"):
        return arrays.shape(machine, value) if name == "shape" else arrays.size(machine, value)
    if name == "dtype" and isinstance(kind, Array):
        machine.dtype_asked.add(value)
    if name in ("ndim", "dtype"):
        return kind.ndim if name == "ndim" else kind.dtype
    member = getattr(np.ndarray, name)
    if isinstance(kind, Scalar):
        return _scalar_member(machine, value, member)
    if callable(member):
        return Partial(member, (value,))
    return calls.call(machine, member, (value,), {})


def _scalar_member(machine: Machine, value: Value, member: Any) -> Abstract:
    """A scalar has an array's methods, but an ndarray method cannot be called on it."""
    entry = machine.lookup(member)
    if entry is None:
        raise NotStatic(f"the {member.__name__} of a scalar is used")
    function = entry.function
    if function is member and entry.definition is None:
        value = primitives.compute(machine, np.array, value)
    if callable(member):
        return Partial(machine.trust(function), (value,))
    return calls.call(machine, function, (value,), {})


def _static_attribute(machine: Machine, owner: Any, name: str) -> Abstract:
    if machine.outside is None or machine.frame.trusted:
        return _fetch_static(machine, owner, name)
    fetch = functools.partial(_fetch_static, machine, owner, name)
    return outside.load(machine, *_static_owner(machine, owner, name), name, fetch)


def _static_owner(machine: Machine, owner: Any, name: str) -> tuple[Read, Access]:
    if isinstance(owner, types.ModuleType):
        return machine.inputs.constant(vars(owner)), Access.GLOBAL
    return machine.inputs.constant(
        _guard_lookup(machine, owner.__mro__, name) or owner
    ), Access.ATTRIBUTE


def _fetch_static(machine: Machine, owner: Any, name: str) -> Abstract:
    if not hasattr(owner, name):
        raise NotStatic(f"{owner.__name__} has no attribute {name}")
    value: Abstract = getattr(owner, name)
    library = getattr(owner, "__name__", "").partition(".")[0] in ("numpy", "math", "operator")
    if (machine.frame.trusted or (library and isinstance(value, float))) and is_constant(value):
        return value
    return machine.inputs.load(machine.inputs.attribute(machine.inputs.constant(owner), name))


def _constant_attribute(machine: Machine, owner: Any, name: str) -> Abstract:
    if isinstance(owner, enum.Enum):
        return machine.inputs.load(machine.inputs.attribute(machine.inputs.constant(owner), name))
    value: Abstract = getattr(owner, name, UNBOUND)
    if is_constant(value):
        return value
    raise NotStatic(f"the {name} of {describe(owner)} is read")


def _find(order: tuple[type, ...], name: str) -> tuple[type | None, Any]:
    for cls in order:
        if name in vars(cls):
            return cls, vars(cls)[name]
    return None, _ABSENT


def _guard_lookup(machine: Machine, order: tuple[type, ...], name: str) -> type | None:
    """The class that defines `name`, if any. No class before it may come to define it."""
    home, inputs = _find(order, name)[0], machine.inputs
    for cls in filter(is_heap_type, order if home is None else order[: order.index(home)]):
        inputs.fact(inputs.constant(cls), "{1} in {0}.__dict__", name, False)
    return home


def _plain_member(machine: Machine, instance: Abstract, name: str, hook: str) -> Any:
    """What the class has under `name`, given that it leaves this hook to Python."""
    order = containers.class_of(instance).__mro__
    if _guard_lookup(machine, order, hook) not in _PLAIN_LOOKUPS:
        raise NotStatic(f"{describe(instance)} has its own {hook}")
    _guard_lookup(machine, order, name)
    return _find(order, name)[1]


def has_attribute(machine: Machine, instance: Ref | External, name: str) -> bool:
    member = _plain_member(machine, instance, name, "__getattribute__")
    has_fallback = _guard_lookup(machine, containers.class_of(instance).__mro__, "__getattr__")
    if has_fallback or hasattr(member, "__set__"):
        raise NotStatic(f"whether {describe(instance)} has `{name}` is known only at run time")
    if member is not _ABSENT:
        return bool(_guarded_member(machine, containers.class_of(instance).__mro__, name))
    if isinstance(instance, Ref):
        return name in machine.contents(instance)
    if outside.is_stored(machine, instance.read, Access.ATTRIBUTE, name):
        return True
    is_there = hasattr(instance.read.value, name)
    return bool(machine.inputs.fact(instance.read, "hasattr({0}, {1})", name, is_there))


def _instance_attribute(machine: Machine, instance: Instance, name: str) -> Abstract:
    member = _plain_member(machine, instance, name, "__getattribute__")
    fetch = functools.partial(_fetch_attribute, machine, instance, name, member)
    if not isinstance(instance, External) or isinstance(member, property):
        return fetch()
    return outside.load(machine, instance.read, Access.ATTRIBUTE, name, fetch)


def _fetch_attribute(machine: Machine, instance: Instance, name: str, member: Any) -> Abstract:
    cls = containers.class_of(instance)
    if not isinstance(member, property):
        if isinstance(instance, tuple):
            if name in getattr(cls, "_fields", ()):
                return instance[cls._fields.index(name)]  # type: ignore[attr-defined]
            if name == "_replace":
                return Partial(Builtin(replace), (instance,))
        elif isinstance(instance, Ref):
            fields: dict[str, Abstract] = machine.contents(instance)
            if name in fields:
                return fields[name]
        elif _is_stored(instance.read.value, name, member):
            return machine.inputs.load(machine.inputs.attribute(instance.read, name))
        elif hasattr(instance.read.value, "__dict__"):
            machine.inputs.fact(instance.read, "{1} in {0}.__dict__", name, False)
    return cls if name == "__class__" else _class_member(machine, instance, name, cls.__mro__)


def _is_stored(instance: Any, name: str, member: Any) -> bool:
    is_label = type(instance) is types.FunctionType and name in ("__name__", "__qualname__")
    if isinstance(member, types.MemberDescriptorType) or is_label:
        return hasattr(instance, name)
    return name in getattr(instance, "__dict__", ()) and not hasattr(member, "__set__")


def _guarded_member(machine: Machine, order: tuple[type, ...], name: str) -> Any:
    """The class attribute, which no class before its own may come to hide."""
    home, inputs = _guard_lookup(machine, order, name), machine.inputs
    if home is None:
        raise NotStatic(f"{order[0].__name__} has no attribute {name}")
    return inputs.step(inputs.constant(home), "{0}.__dict__[{1}]", name, vars(home)[name], name)


def _class_member(
    machine: Machine, instance: Abstract, name: str, order: tuple[type, ...]
) -> Abstract:
    inputs = machine.inputs
    read = _guarded_member(machine, order, name)
    member = read.value
    if member is object.__init__:
        return Builtin(_initialise_nothing)
    if isinstance(member, types.FunctionType):
        # One object's method may have a rule of its own, as `stats.norm.logpdf` has.
        if isinstance(instance, External) and machine.lookup(member.__get__(instance.read.value)):
            return inputs.load(inputs.attribute(instance.read, name))
        return Partial(inputs.load(read), (instance,))
    if not hasattr(member, "__get__"):
        return outside.load(machine, read.parent, Access.ATTRIBUTE, name, lambda: inputs.load(read))
    read.checks.add(Check.IDENTITY)
    if type(member) is property:
        return calls.call(machine, inputs.load(inputs.attribute(read, "fget")), (instance,), {})
    if type(member) in (staticmethod, classmethod):
        function = inputs.load(inputs.attribute(read, "__func__"))
        bound = (containers.class_of(instance),) if type(member) is classmethod else ()
        return Partial(function, bound)
    if machine.lookup(member) is not None and is_immutable(member):
        return Partial(member, (instance,))
    if name == "__dict__" and type(member) is types.GetSetDescriptorType:
        return calls.call(machine, vars, (instance,), {})
    what = "it calls" if name == "__call__" else f"it uses `{name}` of"
    raise NotStatic(f"{what} {describe(instance)}, which has no Python source and no rule")


def _initialise_nothing(machine: Machine) -> None:
    return None


def home_of(machine: Machine, instance: Abstract, name: str) -> type | None:
    """The class from which the instance has this special method or attribute, if any."""
    return _guard_lookup(machine, containers.class_of(instance).__mro__, name)


def has_special(machine: Machine, instance: Abstract, name: str) -> bool:
    if not isinstance(instance, External | Ref | tuple):
        return False
    home = home_of(machine, instance, name)
    # A tuple's own methods are carried out by `containers`.
    return home is not None and not (isinstance(instance, tuple) and home in (tuple, object))


def call_special(
    machine: Machine, instance: Abstract, name: str, /, *args: Abstract, **kwargs: Abstract
) -> Abstract:
    """Calls a special method, which Python looks up on the class alone."""
    if not has_special(machine, instance, name):
        raise NotStatic(f"{describe(instance)} has no {name}")
    method = _class_member(machine, instance, name, containers.class_of(instance).__mro__)
    return calls.call(machine, method, args, kwargs)


def is_plain_field(instance: Abstract, name: str) -> bool:
    """Whether assigning an outside object's attribute the value it already has does nothing."""
    order = containers.class_of(instance).__mro__
    if not isinstance(instance, External) or _find(order, "__setattr__")[0] not in _PLAIN_LOOKUPS:
        return False
    return _is_stored(instance.read.value, name, _find(order, name)[1])


def set_attribute(machine: Machine, instance: Abstract, name: str, value: Abstract) -> None:
    if isinstance(instance, types.ModuleType | type):
        return _set_static(machine, instance, name, value)
    cls = containers.class_of(instance)
    if not isinstance(instance, Ref | External) or cls in (list, *DICTS) or name.startswith("__"):
        raise NotStatic(f"it sets `{name}` of {describe(instance)}")
    member = _plain_member(machine, instance, name, "__setattr__")
    if type(member) is property and member.fset is not None:
        read = _guarded_member(machine, cls.__mro__, name)
        read.checks.add(Check.IDENTITY)
        setter = machine.inputs.load(machine.inputs.attribute(read, "fset"))
        calls.call(machine, setter, (instance, value), {})
        return None
    is_slot = type(member) is types.MemberDescriptorType and is_heap_type(member.__objclass__)
    if not (is_slot or (cls.__dictoffset__ and not hasattr(member, "__set__"))):
        raise NotStatic(f"setting `{name}` of {describe(instance)} runs code")
    if isinstance(instance, External):
        return outside.store(machine, instance.read, Access.ATTRIBUTE, name, value)
    return machine.replace_contents(instance, {**machine.contents(instance), name: value})


def _set_static(machine: Machine, owner: Any, name: str, value: Abstract) -> None:
    """A variable that a module or a class of the user's already has."""
    is_plain = type(owner) in (type, abc.ABCMeta, types.ModuleType) and name in vars(owner)
    module = owner.__module__ if isinstance(owner, type) else owner.__name__
    if not is_plain or hasattr(vars(owner)[name], "__get__") or is_library(module):
        raise NotStatic(f"it sets `{name}` of {owner.__name__}")
    outside.store(machine, *_static_owner(machine, owner, name), name, value)


def construct(
    machine: Machine, cls: type, args: calls.Arguments, kwargs: calls.Keywords
) -> Abstract:
    """Makes an instance that exists only at compile time."""
    if cls is types.SimpleNamespace and not args:
        return machine.new_ref(cls, dict(kwargs))
    maker = _guard_lookup(machine, cls.__mro__, "__new__")
    if reads_as_tuple(cls) and "_fields" in vars(maker or object):
        member = _guarded_member(machine, cls.__mro__, "__new__")
        member.checks.add(Check.IDENTITY)
        new = machine.inputs.attribute(member, "__func__") if _is_static(member) else member
        if new.value.__code__.co_names == ("_tuple_new",):  # as `namedtuple` wrote it
            fields = _arguments_of(machine, new, args, kwargs)
            return rebuild_tuple(tuple.__new__(cls), [*fields.values()])
    ordinary = _find(type(cls).__mro__, "__call__")[0] is type and not hasattr(cls, "__del__")
    if not ordinary or maker is not object or inspect.isabstract(cls):
        raise NotStatic(f"an instance of {cls.__name__} is made")
    instance = machine.new_ref(cls, {})
    home, initialiser = _find(cls.__mro__, "__init__")
    if home is not None and _is_generated(home, initialiser):
        read = _guarded_member(machine, cls.__mro__, "__init__")
        read.checks.add(Check.IDENTITY)
        _fill_dataclass(machine, instance, home, _arguments_of(machine, read, args, kwargs))
        if "__post_init__" in initialiser.__code__.co_names:
            call_special(machine, instance, "__post_init__")
    else:
        call_special(machine, instance, "__init__", *args, **kwargs)
    return instance


def _is_static(member: Read) -> bool:
    return isinstance(member.value, staticmethod)


def _arguments_of(
    machine: Machine, method: Read, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Abstract]:
    """What a generated method is given for each parameter after its first, defaults included."""
    inputs, signature = machine.inputs, inspect.signature(method.value)
    try:
        given = signature.bind(None, *args, **kwargs).arguments
    except TypeError as error:
        raise NotStatic(f"the arguments do not fit: {error}") from None
    code = method.value.__code__

    def default(position: int, name: str) -> Abstract:
        is_positional = position < code.co_argcount
        defaults = inputs.attribute(method, "__defaults__" if is_positional else "__kwdefaults__")
        key = position - code.co_argcount if is_positional else name
        return inputs.load(inputs.item(defaults, key, name))

    names = [*enumerate(signature.parameters)][1:]
    return {name: given[name] if name in given else default(k, name) for k, name in names}


def _is_generated(cls: type, initialiser: Any) -> bool:
    code = getattr(initialiser, "__code__", None)
    generated = code is not None and code.co_filename == "<string>"
    return generated and "__dataclass_fields__" in vars(cls)


def _fill_dataclass(machine: Machine, instance: Ref, cls: Any, given: dict[str, Any]) -> None:
    fields = dataclasses.fields(cls)
    custom = _guard_lookup(machine, instance.cls.__mro__, "__setattr__") is not object
    if len(fields) != len(cls.__dataclass_fields__) or custom > cls.__dataclass_params__.frozen:
        raise NotStatic(f"{cls.__name__} has init-only fields or sets them by code")
    for field in fields:
        if isinstance(_find(instance.cls.__mro__, field.name)[1], property):
            raise NotStatic(f"the field {field.name} is a property")
        if field.name in given and not _asks_for_factory(given[field.name]):
            continue
        if field.default is not dataclasses.MISSING:
            given[field.name] = calls.adopt(machine, field.default)
        elif field.default_factory is not dataclasses.MISSING:
            given[field.name] = calls.call(machine, machine.trust(field.default_factory), (), {})
    machine.replace_contents(instance, {f.name: given[f.name] for f in fields if f.name in given})


def _asks_for_factory(argument: Abstract) -> bool:
    """The default of a field that has a factory is a marker of `dataclasses`' own."""
    return isinstance(argument, External) and type(argument.read.value).__module__ == "dataclasses"


def replace(machine: Machine, instance: Abstract, /, **changes: Abstract) -> Abstract:
    """`dataclasses.replace`, and a namedtuple's `_replace`."""
    cls: Any = containers.class_of(instance)
    if isinstance(instance, tuple) and set(changes) <= set(cls._fields):
        pairs = zip(cls._fields, instance, strict=True)
        return rebuild_tuple(instance, [changes.get(name, item) for name, item in pairs])
    if not dataclasses.is_dataclass(cls):
        raise NotStatic(f"fields of {describe(instance)} are replaced")
    kept = [f.name for f in dataclasses.fields(cls) if f.init and f.name not in changes]
    fields = {name: get_attribute(machine, instance, name) for name in kept}
    return construct(machine, containers.class_of(instance), (), fields | changes)
