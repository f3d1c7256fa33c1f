"""Second derivatives at kinks and at repeated eigenvalues, against closed forms."""

import math
import runpy
import warnings

import numpy as np
import pytest
import scipy.linalg

import srcad


def on_the_tape(f):
    return srcad.hessian(f).general


def compiled(f, backend="python"):
    def hessian(x):
        derivative = srcad.hessian(f, backend=backend)
        found = derivative(x)
        assert derivative.caller.last is None, "it ran on the tape"
        return found

    return hessian


def in_machine_code(f):
    return compiled(f, "native")


def reverse_twice(f):
    return srcad.jacobian(srcad.grad(f), mode="reverse")


def forward_twice_on_the_tape(f):
    return srcad.jacobian(srcad.jacobian(f, mode="forward"), mode="forward").general


def around_a_piece(f):
    def logged(x):
        calls.append(None)
        total = 0.0
        for _ in range(50):
            total = total + f(x) / 50
        return total

    calls = []
    return srcad.hessian(logged)


EYE = np.eye(3)
ROUTES = [on_the_tape, compiled, reverse_twice, forward_twice_on_the_tape]


def spring(x):
    r = np.linalg.norm(x)
    return 0.5 * 3.0 * r * r


def kernel(x):
    return np.exp(-((np.linalg.norm(x) / 2.0) ** 2))


SQUARES = {
    "norm": (lambda x: np.linalg.norm(x) ** 2, 2 * EYE),
    "spring": (spring, 3 * EYE),
    "kernel": (kernel, -EYE / 2),
    "rows": (lambda x: np.sum(np.square(np.linalg.norm(x[:, None], axis=1))), 2 * EYE),
    "spectrum": (lambda x: np.sum(np.abs(np.fft.fft(x + 1)) ** 2), 6 * EYE),
    "abs": (lambda x: abs(float(x[0])) ** 2.0 + np.sum(np.abs(x) ** 4), np.diag([2, 0, 0])),
    "root": (lambda x: np.sqrt(x @ x) ** 2, 2 * EYE),
    "hypot": (lambda x: np.hypot(x[0], x[1]) ** 2 + math.hypot(x[2], 0) ** 2, 2 * EYE),
    "deviation": (lambda x: np.std(x) ** 2, 2 / 3 * (EYE - 1 / 3)),
    "only compared": (lambda x: x @ x if np.linalg.norm(x) < 1 else 1.0, 2 * EYE),
}


@pytest.mark.filterwarnings("error::srcad.SrcadWarning")
@pytest.mark.parametrize(
    ("name", "route"),
    [(name, route) for name in SQUARES for route in ROUTES]
    + [("kernel", in_machine_code), ("spring", around_a_piece)],
)
def test_the_square_of_a_magnitude_keeps_its_curvature_at_zero(name, route):
    f, expected = SQUARES[name]
    np.testing.assert_allclose(route(f)(np.zeros(3)), expected, atol=1e-12)


def rescaled(x):
    sizes = np.abs(x)
    sizes[:] = sizes * 2
    return np.sum(sizes**2)


KINKS = {
    "quaternion": lambda x: np.cos(np.linalg.norm(x) / 2),
    "root": lambda x: np.cos(np.sqrt(np.sum(x * x))),
    "softplus": lambda x: np.sum(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))),
    "both sides": lambda x: max(x[0], 0.0) ** 2 + min(x[0], 0.0) ** 2,
    "relu": lambda x: np.sum(srcad.nn.relu(x) ** 2 + srcad.nn.relu(-x) ** 2),
    "written": rescaled,
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("name", "route"),
    [(name, route) for name in KINKS for route in ROUTES]
    + [("quaternion", in_machine_code), ("quaternion", around_a_piece)],
)
def test_any_other_higher_derivative_at_a_kink_warns(name, route):
    hessian = route(KINKS[name])
    with warnings.catch_warnings(action="error", category=srcad.SrcadWarning):
        hessian(np.array([0.3, -0.2, 0.1]))
        srcad.grad(KINKS[name])(np.zeros(3))
    with pytest.warns(srcad.SrcadWarning, match="kink") as caught:
        hessian(np.zeros(3))
    assert {w.filename for w in caught if w.category is srcad.SrcadWarning} == {__file__}


def test_a_kink_warns_once_for_each_function_and_line():
    hessian = srcad.hessian(KINKS["quaternion"])
    with pytest.warns(srcad.SrcadWarning) as caught:
        hessian(np.zeros(3))
        hessian(np.zeros(3))
    assert len(caught) == 1


def by_eigenvalues(f):
    stretches = np.linalg.eigvalsh(f.T @ f)
    return np.sum((stretches - 1) ** 2) + np.prod(stretches)


def by_eigh(f):
    stretches = np.linalg.eigh(f.T @ f).eigenvalues
    return np.sum((stretches - 1) ** 2) + np.prod(stretches)


def by_singular_values(f):
    stretches = np.linalg.svd(f, compute_uv=False) ** 2
    return np.sum((stretches - 1) ** 2) + np.prod(stretches)


def by_svd(f):
    stretches = scipy.linalg.svd(f, full_matrices=False)[1] ** 2
    return np.sum((stretches - 1) ** 2) + np.prod(stretches)


def by_invariants(f):
    c = f.T @ f
    return np.sum((c - EYE) ** 2) + c[0] @ np.cross(c[1], c[2])


TURN = scipy.linalg.expm(np.cross(EYE, [0.3, 0.1, 0.5]))
DEFORMATIONS = [
    EYE,
    TURN,
    TURN * [2, 1, 1] @ TURN,
    *(TURN * [1, 1 + gap, 2] @ TURN for gap in (1e-14, 1e-12, 1e-10, 1e-7)),
    TURN * [1, 2, 3],
    np.vstack([TURN, TURN]),
]
FLAT = [np.zeros((3, 3)), TURN * [1, 0, 0], TURN * [1, 2, 0], np.eye(4, 3) * [1, 1, 0]]


@pytest.mark.parametrize(
    ("energy", "route"),
    [(f, on_the_tape) for f in (by_eigenvalues, by_eigh, by_singular_values, by_svd)]
    + [(f, srcad.hessian) for f in (by_eigh, by_singular_values)],
)
def test_symmetric_functions_have_their_hessian_at_ties(energy, route):
    hessian, reference = route(energy), srcad.hessian(by_invariants)
    for f in DEFORMATIONS + FLAT * (energy is not by_svd):
        np.testing.assert_allclose(hessian(f), reference(f), atol=1e-4, err_msg=str(f))


def test_stiffness_at_rest_compiles():
    expected = srcad.hessian(by_invariants)(EYE)
    np.testing.assert_allclose(compiled(by_eigenvalues)(EYE), expected, atol=1e-12)


def test_a_stack_of_complex_matrices_of_which_some_tie():
    def by_values(z):
        return np.sum(np.linalg.svd(z, compute_uv=False) ** 4)

    def by_products(z):
        gram = z @ np.conj(np.swapaxes(z, -1, -2))
        return np.sum(np.real(gram * np.conj(gram)))

    z = np.stack([1j * TURN, TURN * [1, 2j, 3]])
    v = np.exp(1j * np.arange(18.0)).reshape(z.shape)
    found, expected = (srcad.hvp(f).general(z, v) for f in (by_values, by_products))
    np.testing.assert_allclose(found, expected, atol=1e-10)


def test_a_tie_does_not_stop_a_derivative_by_something_else():
    def stress(modulus):
        return srcad.grad(lambda f, k: k * by_eigenvalues(f))(EYE, modulus)[0, 0]

    assert srcad.grad(stress)(3.0) == pytest.approx(2.0)


@pytest.mark.parametrize(
    ("hessian", "reason"),
    [
        (srcad.hessian(lambda f: np.linalg.eigvalsh(f.T @ f)[-1]), "treats its copies differently"),
        (reverse_twice(by_eigenvalues), "srcad.hvp"),
        (forward_twice_on_the_tape(by_eigenvalues), "srcad.hvp"),
    ],
)
def test_what_cannot_be_had_at_a_tie_is_refused(hessian, reason):
    with pytest.raises(srcad.SrcadError, match=reason):
        hessian(EYE)


WEIGHTS = np.arange(9.0).reshape(3, 3) ** 1.5


def exponential_by_eigh(a):
    values, vectors = np.linalg.eigh((a + a.T) / 2)
    return np.sum(WEIGHTS * (vectors * np.exp(values) @ vectors.T))


def exponential_by_svd(a):
    u, s, _ = np.linalg.svd((a + a.T) / 2 + EYE)
    return np.sum(WEIGHTS * (u * np.exp(s - 1) @ u.T))


def exponential_by_eig(a):
    values, vectors = np.linalg.eig((a + a.T) / 2)
    return np.real(np.sum(WEIGHTS * (vectors * np.exp(values) @ np.linalg.inv(vectors))))


@pytest.mark.parametrize("f", [exponential_by_eigh, exponential_by_svd, exponential_by_eig])
@pytest.mark.parametrize("centre", [0.0, 1.0])
def test_nearly_equal_values_are_right_or_refused(f, centre):
    gradient = srcad.grad(f)
    for gap in 10.0 ** np.arange(-15, -7):
        a = TURN * [centre, centre + gap, 2] @ TURN.T
        expected = scipy.linalg.expm_frechet(a, (WEIGHTS + WEIGHTS.T) / 2)[1]
        try:
            np.testing.assert_allclose(gradient(a), expected, rtol=2e-4)
        except srcad.SrcadError:
            assert gap < 1e-10


def test_directions_keep_the_subscripts_after_an_ellipsis():
    jacobian = srcad.jacobian(lambda x: x[..., None, :] - x[..., None], mode="forward")
    np.testing.assert_array_equal(jacobian(np.zeros(3)), EYE[None] - EYE[:, None])


def test_an_exported_hessian_warns_at_a_kink(tmp_path):
    hessian, path = srcad.hessian(spring_and_turn), tmp_path / "exported.py"
    srcad.export(hessian, np.ones(3), path=path)
    with pytest.warns(UserWarning, match="kink"):
        found = runpy.run_path(str(path))[hessian.__name__](np.zeros(3))
    np.testing.assert_allclose(found, 3 * EYE)


def spring_and_turn(x):
    return spring(x) + np.linalg.norm(2 * x) ** 3


@pytest.mark.filterwarnings("error::srcad.SrcadWarning")
def test_finding_a_sparsity_pattern_meets_no_kink():
    hessian = srcad.hessian(lambda x: np.sum(np.maximum(x, 1.0) ** 2), sparse=True)
    np.testing.assert_allclose(hessian(np.array([0.0, 2.0])).toarray(), np.diag([0, 2]))
