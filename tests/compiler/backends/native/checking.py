"""Checks that a program runs wholly as machine code, and gives what the plain function does."""

import contextlib
import dataclasses
import types
from unittest import mock

import numpy as np
import pytest

import srcad
from srcad.compiler.backends.native import NativeFunction, callsites
from srcad.compiler.backends.native import function as native
from srcad.compiler.backends.native.codegen import kernels, plans


@contextlib.contextmanager
def only_machine_code(callbacks=()):
    """Fails if nothing is compiled, a call is abandoned, or Python makes any other calls."""
    made, callback = [], callsites.CallSite.callback

    def noted(site):
        inner = callback(site)
        return lambda *args: made.append(site.call.entry.name) or inner(*args)

    def abandoned(function):
        pytest.fail(f"Python ran the call: {[v.obstacle for v in function._versions]}")

    with (
        mock.patch.object(callsites.CallSite, "callback", noted),
        mock.patch.object(NativeFunction, "_fallback", abandoned),
        mock.patch.object(native, "_Version", wraps=native._Version) as versions,
    ):
        yield
    assert versions.called
    assert set(made) <= set(callbacks), set(made)


def plan_for_vectors_of(size, monkeypatch):
    """Lays loops out as for vectors of `size` bytes. LLVM fits them to the real processor."""
    monkeypatch.setenv("SRCAD_CACHE", "0")
    processor = dataclasses.replace(plans.host(), vector_bytes=size)
    for module in (kernels, plans):
        monkeypatch.setattr(module, "host", lambda: processor)


def assert_slope(function, gradient, x, *rest, rtol=1e-5):
    rng = np.random.default_rng(1)
    move = rng.normal(size=np.shape(x)) + (
        1j * rng.normal(size=np.shape(x)) if np.iscomplexobj(x) else 0
    )
    difference = function(x + 1e-6 * move, *rest) - function(x - 1e-6 * move, *rest)
    np.testing.assert_allclose(np.vdot(gradient, move).real, difference / 2e-6, rtol)


def check(function, x, *rest, callbacks=()):
    derivative = srcad.value_and_grad(function, backend="native")
    with only_machine_code(callbacks):
        value, gradient = derivative(x, *rest)
    np.testing.assert_allclose(value, function(x, *rest), 1e-10)
    assert_slope(function, gradient, x, *rest)
    return derivative


def unseen(function):
    """A copy that shares no compiled code with it."""
    code = function.__code__.replace()
    return types.FunctionType(code, function.__globals__, closure=function.__closure__)


def computed(function, *args):
    """The result of a function that needs no derivative, from machine code."""

    def carrying(x, *args):
        return x, function(*args)

    # One function is compiled only so often before its calls go to the tape.
    return srcad.grad(unseen(carrying), has_aux=True, backend="native")(1.0, *args)[1]
