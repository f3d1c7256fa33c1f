"""Turns a sample into a function of its inputs, and checks derivatives by finite differences."""

import inspect
import itertools
import linecache
import zlib
from dataclasses import dataclass

import numpy as np

import srcad
from srcad.api.general_products import general_jvp, general_vjp
from srcad.tape.levels import PLAIN
from tests.rules.sampling import Input

_file_numbers = itertools.count()


def map_inputs(value, replace):
    """`value` with `replace(input)` for each `Input` in it, in order."""
    if isinstance(value, Input):
        return replace(value)
    if type(value) in (list, tuple):
        return type(value)(map_inputs(item, replace) for item in value)
    if type(value) is dict:
        return {key: map_inputs(item, replace) for key, item in value.items()}
    return value


def leaves(value, path=""):
    """The numbers and arrays in a structure, each with the subscripts that reach it."""
    if isinstance(value, list | tuple | dict):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [leaf for key, item in items for leaf in leaves(item, f"{path}[{key!r}]")]
    return (
        [(path, value)]
        if isinstance(value, int | float | complex | np.generic | np.ndarray)
        else []
    )


def is_inexact(value):
    return np.asarray(value).dtype.kind in "fc"


def as_called(function):
    """An attribute's descriptor as a function of the array."""
    return function.__get__ if inspect.isdatadescriptor(function) else function


def same_kind(values, like):
    """`values` as the type and dtype of `like`."""
    array = np.array(values if np.iscomplexobj(like) else np.real(values), np.asarray(like).dtype)
    return array if isinstance(like, np.ndarray) else type(like)(array[()])


def random_like(rng, like):
    if not is_inexact(like):
        return None
    return same_kind(rng.normal(size=np.shape(like)) + 1j * rng.normal(size=np.shape(like)), like)


def single_precision(value):
    return np.asarray(value).astype(np.complex64 if np.iscomplexobj(value) else np.float32)[()]


class Case:
    """A sample with its inputs drawn."""

    def __init__(self, sample, name, imaginary=False):
        self.sample, self.name = sample, name
        self.rng = np.random.default_rng(zlib.crc32(name.encode()))
        self.inputs = []
        map_inputs((sample.args, sample.kwargs), lambda x: self.inputs.append(x.draw(self.rng)))
        if imaginary:
            self.inputs = [x + 0.3j * random_like(self.rng, x) for x in self.inputs]

    def arguments(self, inputs=None):
        """The call's `(args, kwargs)`, in arrays of their own."""
        remaining = iter(self.inputs if inputs is None else inputs)
        filled = map_inputs((self.sample.args, self.sample.kwargs), lambda _: next(remaining))
        return _with_new_arrays(filled)

    def program(self):
        """The sample as a user would write it: a function of the inputs, with source.

        It returns a flat tuple: the results, then the arrays that the call wrote to.
        """
        function = self.sample.caller or self.sample.function
        args, kwargs = self.arguments()
        self.sample.reset()
        before = [array.copy() for array in arrays_in((args, kwargs))]
        result = as_called(function)(*args, **kwargs)
        written = [
            not np.array_equal(old, new, equal_nan=old.dtype.kind in "fc")
            for old, new in zip(before, arrays_in((args, kwargs)), strict=True)
        ]
        if result is None:  # it may have written the values that were there
            written[0] = True
        writer = _Writer(self.inputs, written)
        call = writer.call(function, self.sample.args, self.sample.kwargs)
        returned = [f"result{path}" for path, _ in leaves(result)] + writer.written
        lines = [*writer.copies, f"result = {call}", f"return ({', '.join(returned)},)"]
        return define(len(self.inputs), lines, writer.names)


def _with_new_arrays(value):
    if type(value) in (list, tuple):
        return type(value)(map(_with_new_arrays, value))
    if type(value) is dict:
        return {key: _with_new_arrays(item) for key, item in value.items()}
    return value.copy("K") if isinstance(value, np.ndarray) else value


def arrays_in(value):
    return [leaf for _, leaf in leaves(value) if isinstance(leaf, np.ndarray)]


class _Writer:
    """Spells a call: inputs as parameters, plain constants as literals, the rest as globals."""

    def __init__(self, inputs, written):
        self.inputs = enumerate(inputs)
        self.is_written = iter(written)
        self.names, self.copies, self.written = {}, [], []

    def call(self, function, args, kwargs):
        parts = [self.spell(arg) for arg in args]
        parts += [f"{name}={self.spell(arg)}" for name, arg in kwargs.items()]
        if getattr(function, "__objclass__", None) is not np.ndarray:
            return f"{self.spell(function)}({', '.join(parts)})"
        attribute = f"{parts[0]}.{function.__name__}"
        return f"{attribute}({', '.join(parts[1:])})" if callable(function) else attribute

    def spell(self, value):
        if type(value) in (list, tuple):
            items = "".join(f"{self.spell(item)}, " for item in value)
            return f"[{items}]" if type(value) is list else f"({items})"
        if type(value) is dict:
            return "{" + ", ".join(f"{k!r}: {self.spell(v)}" for k, v in value.items()) + "}"
        if value is None or type(value) in (bool, int, str):
            return repr(value)
        if type(value) is float and np.isfinite(value):
            return repr(value)
        if isinstance(value, Input):
            position, value = next(self.inputs)
            name = f"x{position}"
        else:
            name = f"c{len(self.names)}"
            self.names[name] = value
        if isinstance(value, np.ndarray) and next(self.is_written):
            self.copies.append(f"{name}_copy = {name}.copy()")
            self.written.append(name := f"{name}_copy")
        return name


def define(count, lines, names):
    """A function of `x0, x1, ...` whose source can be found."""
    text = f"def program({_parameters(count)}):\n" + "".join(f"    {line}\n" for line in lines)
    filename = f"<rule sample {next(_file_numbers)}>"
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    scope = dict(names)
    exec(compile(text, filename, "exec"), scope)
    return scope["program"]


def assert_close(found, expected, tolerance, what):
    """Close relative to the largest entry, with NaN and infinity in the same places."""
    assert np.shape(found) == np.shape(expected), f"{what} has shape {np.shape(found)}"
    expected = np.asarray(expected) * 1.0
    scale = np.max(np.abs(expected), initial=1.0, where=np.isfinite(expected))
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale, err_msg=what)


def assert_same_value(found, expected, what):
    dtype = np.asarray(expected).dtype
    assert np.asarray(found).dtype == dtype, f"{what} has dtype {np.asarray(found).dtype}"
    assert_close(found, expected, 1e4 * np.finfo(dtype).eps if dtype.kind in "fc" else 0, what)


def finite_difference(program, inputs, direction):
    """The slope of each inexact result along `direction`, to fourth order."""
    step = 2.0**-14

    def moved(steps):
        points = [x + steps * step * v for x, v in zip(inputs, direction, strict=True)]
        return program(*map(same_kind, points, inputs))

    slopes = []
    for far_left, left, right, far_right in zip(*map(moved, (-2, -1, 1, 2)), strict=True):
        if is_inexact(left):
            slope = (8 * (right - left) - (far_right - far_left)) / (12 * step)
            # An entry that stays NaN or infinite, as the data it came from, has no slope to check.
            slopes.append(np.where(np.isfinite(left), slope, np.nan))
        else:
            slopes.append(None)
    return slopes


class General:
    """Takes derivatives in the general form, one rule at a time."""

    def jvp(self, program, inputs, direction):
        return general_jvp(PLAIN, program, tuple(inputs), direction)

    def vjp(self, program, inputs, weights):
        results, pullback = general_vjp(PLAIN, program, *inputs)
        return results, pullback(weights)

    def gradient_program(self, program, count, weights):
        lines = [f"_, pullback = srcad.vjp(f, {_parameters(count)})", "return pullback(w)"]
        return define(count, lines, {"srcad": srcad, "f": program, "w": weights})


@dataclass(frozen=True)
class Compiled:
    """Takes derivatives as a user does, so in one compiled piece wherever that can be."""

    backend: str

    def jvp(self, program, inputs, direction):
        return srcad.jvp(program, tuple(inputs), direction, backend=self.backend)

    def vjp(self, program, inputs, weights):
        gradients, results = self.gradient(program, len(inputs), weights)(*inputs)
        return results, gradients

    def vjp_of_each(self, references):
        """The results and gradients of several programs, from one function that calls them all."""
        inputs = list(itertools.accumulate((len(r.inputs) for r in references), initial=0))
        outputs = list(itertools.accumulate((len(r.results) for r in references), initial=0))
        calls = [
            f"*f{k}({', '.join(f'x{j}' for j in range(*bounds))})"
            for k, bounds in enumerate(itertools.pairwise(inputs))
        ]
        names = {f"f{k}": reference.program for k, reference in enumerate(references)}
        program = define(inputs[-1], [f"return ({', '.join(calls)},)"], names)
        references[0].reset()
        results, gradients = self.vjp(
            program,
            [x for reference in references for x in reference.inputs],
            [w for reference in references for w in reference.weights],
        )
        return [
            (results[slice(*y)], gradients[slice(*x)])
            for y, x in zip(itertools.pairwise(outputs), itertools.pairwise(inputs), strict=True)
        ]

    def gradient(self, program, count, weights):
        """Of the results' inner product with the weights. It returns the results too."""
        names = {"np": np, "f": program} | {f"w{k}": w for k, w in enumerate(weights)}
        terms = [
            f"np.sum(np.real(np.conj(w{k}) * y[{k}]))"
            if np.iscomplexobj(w)
            else f"np.sum(w{k} * y[{k}])"
            for k, w in enumerate(weights)
            if w is not None
        ]
        lines = [f"y = f({_parameters(count)})", f"return {' + '.join(terms) or 0.0}, y"]
        loss = define(count, lines, names)
        return srcad.grad(loss, tuple(range(count)), has_aux=True, backend=self.backend)

    def gradient_program(self, program, count, weights):
        names = {"df": self.gradient(program, count, weights)}
        return define(count, [f"return df({_parameters(count)})[0]"], names)


def _parameters(count):
    return "".join(f"x{k}, " for k in range(count))


class Reference:
    """What plain calls say of a program: its results, and their slopes in one direction."""

    def __init__(self, program, inputs, rng, reset=lambda: None):
        self.program, self.inputs, self.reset = program, inputs, reset
        self.results = self._plain(*inputs)
        self.direction = tuple(random_like(rng, x) for x in inputs)
        self.slopes = finite_difference(self._plain, inputs, self.direction)
        self.weights = tuple(
            None if slope is None else same_kind(random_like(rng, y) * np.isfinite(y), y)
            for y, slope in zip(self.results, self.slopes, strict=True)
        )

    def _plain(self, *inputs):
        self.reset()
        return self.program(*inputs)

    def in_single_precision(self):
        """Keeps the slopes, which finite differences cannot give in float32."""
        self.inputs = [single_precision(x) for x in self.inputs]
        self.direction = tuple(map(same_kind, self.direction, self.inputs))
        self.results = self._plain(*self.inputs)
        self.weights = tuple(
            None if w is None else same_kind(w, y)
            for w, y in zip(self.weights, self.results, strict=True)
        )

    def _check_results(self, results):
        for k, (found, expected) in enumerate(zip(results, self.results, strict=True)):
            assert_same_value(found, expected, f"result {k}")

    def check_forward(self, route, tolerance):
        self.reset()
        results, tangents = route.jvp(self.program, self.inputs, self.direction)
        self._check_results(results)
        for k, (y, tangent, slope) in enumerate(zip(results, tangents, self.slopes, strict=True)):
            if slope is not None:
                assert np.asarray(tangent).dtype == np.asarray(y).dtype, f"dtype of tangent {k}"
                assert np.shape(tangent) == np.shape(y), f"shape of tangent {k}"
                checked = np.where(np.isfinite(y), tangent, np.nan)
                assert_close(checked, slope, tolerance, f"tangent {k}")

    def check_reverse(self, route, tolerance):
        self.reset()
        self.check_gradients(*route.vjp(self.program, self.inputs, self.weights), tolerance)

    def check_gradients(self, results, gradients, tolerance):
        self._check_results(results)
        for k, (x, gradient) in enumerate(zip(self.inputs, gradients, strict=True)):
            assert np.shape(gradient) == np.shape(x), f"shape of gradient {k}"
            assert np.asarray(gradient).dtype == np.asarray(x).dtype, f"dtype of gradient {k}"
        slopes = [
            None if slope is None else np.where(np.isfinite(y), slope, 0)
            for y, slope in zip(results, self.slopes, strict=True)
        ]
        expected, size = _inner_product(self.weights, slopes)
        found, _ = _inner_product(gradients, self.direction)
        assert abs(found - expected) <= tolerance * max(size, 1), f"gradients {gradients}"

    def gradient_program(self, route):
        return route.gradient_program(self.program, len(self.inputs), self.weights)

    def tangent_program(self):
        count = len(self.inputs)
        kept = "".join(f"t[{k}], " for k, slope in enumerate(self.slopes) if slope is not None)
        lines = [f"_, t = srcad.jvp(f, ({_parameters(count)}), v)", f"return ({kept})"]
        return define(count, lines, {"srcad": srcad, "f": self.program, "v": self.direction})


def _inner_product(left, right):
    """The real inner product of two tuples of arrays, and the size of its terms."""
    terms = [np.conj(a) * b for a, b in zip(left, right, strict=True) if a is not None]
    return sum(np.sum(t.real) for t in terms), sum(np.sum(np.abs(t)) for t in terms)
