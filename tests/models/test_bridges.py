"""A NumPy simulator as a layer in PyTorch and in JAX, against the same formula in each."""

import numpy as np
import pytest

import srcad
from srcad import interop
from tests.reference import BACKENDS

X, K = np.array([0.3, -0.8, 1.1]), 0.7


def simulate(x, params, steps=3):
    for _ in range(steps):
        for i in range(len(x)):
            x[i] = x[i] + params["k"] * np.sin(x[i])
    return {"state": x, "energy": np.sum(x * x), "peak": np.argmax(x)}


def formula(library, x, params, steps=3):
    for _ in range(steps):
        x = x + params["k"] * library.sin(x)
    return {"state": x, "energy": (x * x).sum(), "peak": x.argmax()}


def loss_of(f):
    def loss(x, k):
        out = f(2 * x, {"k": k}, steps=2)
        return (out["state"] ** 3).sum() + out["energy"] * (1 + out["peak"])

    return loss


def assert_same(actual, expected):
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_allclose(actual.tolist(), expected.tolist(), rtol=1e-10)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    with jax.enable_x64(True):
        yield jax


@pytest.mark.parametrize("backend", BACKENDS)
def test_torch_gradients(torch, backend):
    ours = loss_of(interop.as_torch(simulate, backend=backend))
    theirs = loss_of(lambda *args, **kwargs: formula(torch, *args, **kwargs))
    given = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in (X, K)]
    assert_same(ours(*given), theirs(*given))
    assert_same(*(torch.autograd.grad(f(*given), given) for f in (ours, theirs)))
    assert given[0].tolist() == X.tolist()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torch_transforms(torch):
    ours = loss_of(interop.as_torch(simulate))
    theirs = loss_of(lambda *args, **kwargs: formula(torch, *args, **kwargs))
    x, k = torch.tensor(X), torch.tensor(K, dtype=torch.float64)
    func = torch.func
    for transform in (
        lambda f: torch.autograd.functional.hessian(f, (x, k)),
        lambda f: func.jacfwd(f, (0, 1))(x, k),
        lambda f: func.vmap(func.grad(f), (0, None))(torch.stack([x, x / 2]), k),
    ):
        assert_same(transform(ours), transform(theirs))


def test_torch_runs_the_function_once_and_only_differentiates_what_it_must(torch):
    calls = []

    def noisy(x, data):
        calls.append(np.random.default_rng(len(calls)).normal())
        return x * calls[-1] * float(str(data))

    x = torch.ones(2, requires_grad=True)
    out = interop.as_torch(noisy)(x, torch.tensor(2.0))
    out.sum().backward()
    assert len(calls) == 1 and x.grad.dtype == torch.float32
    assert x.grad.tolist() == pytest.approx([2 * calls[0]] * 2)


@pytest.mark.parametrize("backend", BACKENDS)
def test_jax_gradients(jax, backend):
    ours = loss_of(interop.as_jax(simulate, backend=backend))
    theirs = loss_of(lambda *args, **kwargs: formula(jax.numpy, *args, **kwargs))
    given = jax.numpy.asarray(X), jax.numpy.asarray(K)
    assert_same(*(jax.value_and_grad(f, (0, 1))(*given) for f in (ours, theirs)))


def test_jax_transforms(jax):
    # Callbacks run in other threads, which do not see the fixture's setting.
    with jax.enable_x64(False):
        ours = loss_of(interop.as_jax(simulate))
        theirs = loss_of(lambda *args, **kwargs: formula(jax.numpy, *args, **kwargs))
        x = jax.numpy.asarray(X)
        for transform in (
            lambda f: jax.jit(jax.grad(f))(x, K),
            lambda f: jax.grad(jax.jit(f), 1)(x, K),
            lambda f: jax.hessian(f)(x, K),
            lambda f: jax.vmap(jax.grad(f), (0, None))(jax.numpy.stack([x, x / 2]), K),
        ):
            np.testing.assert_allclose(transform(ours), transform(theirs), rtol=1e-4)


def test_complex_numbers_follow_each_convention(torch, jax):
    z = np.array([1 + 2j, -0.5j])

    def f(z):
        return z * z * (1 + 1j)

    tensor = torch.tensor(z, requires_grad=True)
    pair = (interop.as_torch(f), f)
    assert_same(*(torch.autograd.grad(g(tensor).imag.sum(), tensor) for g in pair))
    pair = (interop.as_jax(f), f)
    assert_same(*(jax.grad(lambda z, g=g: g(z).imag.sum())(jax.numpy.asarray(z)) for g in pair))


def test_jax_asks_for_shapes_that_it_cannot_find(jax):
    with jax.enable_x64(False):
        a = jax.numpy.eye(2) * 2
        with pytest.raises(srcad.SrcadError, match="result_shape"):
            jax.jit(interop.as_jax(np.linalg.inv))(a)
        inverse = interop.as_jax(np.linalg.inv, result_shape=jax.ShapeDtypeStruct((2, 2), "f"))
        assert jax.jit(jax.grad(lambda a: inverse(a).sum()))(a).tolist() == [[-0.25] * 2] * 2


def test_tensors_among_the_parameters_are_refused_if_read(torch, jax):
    for array in (torch.ones(2), jax.numpy.ones(2)):
        given = {"w": array, "x": X}
        assert srcad.grad(lambda p: p["x"].sum())(given)["w"] is None
        for read in (lambda p: np.asarray(p["w"]).sum(), lambda p: float((p["w"] * 2).sum())):
            with pytest.raises(srcad.SrcadError, match=r"`p\['w'\]`.*cannot follow"):
                srcad.grad(read)(given)


def test_unknown_options():
    with pytest.raises(TypeError, match="as_torch has no option 'wrt'"):
        interop.as_torch(simulate, wrt=1)
