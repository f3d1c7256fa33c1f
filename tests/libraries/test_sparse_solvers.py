"""The solvers of `scipy.sparse.linalg`, against finite differences and closed forms."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

import srcad
from tests.libraries.sparse_checks import check_along
from tests.reference import BACKENDS

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

N = 8
X = np.linspace(1, 2, N) + 0.1 * np.cos(np.arange(N))
WEIGHTS = np.sin(np.arange(N) + 1.0)
CHAIN = sparse.diags([-1.0, 2, -1], [-1, 0, 1], shape=(30, 30), format="csr")
SYMMETRIC = ("cg", "minres")
KRYLOV = (*SYMMETRIC, "bicg", "bicgstab", "cgs", "gcrotmk", "gmres", "lgmres", "qmr", "tfqmr")


def matrix(x, skew=0.0, layout="csr"):
    return sparse.diags([-x[1:], 3 * x, (skew - 1) * x[1:]], [-1, 0, 1], format=layout)


def score(u):
    return np.sum(np.sin(u.T + WEIGHTS[: len(u)]))


def stepped(x):
    A, u = matrix(x, 0.3, "csc"), np.ones(N)
    solve = linalg.factorized(A)
    A.data[:] = 0  # the factors are those of the matrix as it was
    for _ in range(3):
        u = linalg.spsolve(matrix(x), solve(u + x))
    return u


def unsorted(x):
    A = sparse.csr_array((x[:5] * 1, np.array([1, 0, 0, 1, 0]), np.array([0, 2, 5])))
    return linalg.spsolve(A, x[6:]) + A @ x[:2]


DIRECT = {
    **{
        name: lambda x, name=name: linalg.spsolve(matrix(x, 0.5, name), x**2)
        for name in ("csr", "csc", "dia", "lil")
    },
    "constant": lambda x: linalg.spsolve(CHAIN[:N, :N], np.c_[x, x**2]),
    "at zero": lambda x: linalg.spsolve(sparse.eye(N, format="csr") + (x[0] - X[0]) * matrix(x), x),
    "zero load": lambda x: linalg.spsolve(matrix(x), x - X),
    "column": lambda x: linalg.spsolve(matrix(x), x[:, None]),
    "sparse load": lambda x: linalg.spsolve(matrix(x), matrix(x**2)[:, :2]).toarray(),
    "inv": lambda x: linalg.inv(matrix(x, 0.4, "csc")) @ x,
    "complex": lambda x: linalg.spsolve(matrix(x * (1 + 1j * x), 0.5), x + 1j).imag,
    "splu": lambda x: linalg.splu(matrix(x, 0.5, "csc")).solve(np.c_[x, x**2], "T"),
    "adjoint": lambda x: linalg.splu(matrix(x + 1j, 0.5, "csc")).solve(x * 1j, trans="H").real,
    "lower": lambda x: linalg.spsolve_triangular(sparse.tril(matrix(x), format="csr"), x**2),
    "upper": lambda x: (
        linalg.spsolve_triangular(
            sparse.triu(matrix(x), format="csr"), x, lower=False, unit_diagonal=True
        )
        / 100
    ),
    "stepped": stepped,
    "unsorted": unsorted,
    "expm_multiply": lambda x: linalg.expm_multiply(-matrix(x, 0.5), x),
    "expm_multiply at zero": lambda x: linalg.expm_multiply(matrix(x - X), x),
    "expm_multiply in time": lambda x: linalg.expm_multiply(-matrix(x), x, 0.1, x[0], 3).T,
    "expm": lambda x: linalg.expm(np.outer(x, x) / 20) @ x,
    "matrix_power": lambda x: linalg.matrix_power(matrix(x), 3) @ x / 100,
}


@pytest.mark.parametrize("name", DIRECT)
def test_direct_solvers(name):
    check_along(lambda x: score(DIRECT[name](x)), X)


@pytest.mark.parametrize("name", KRYLOV)
def test_krylov_solvers(name):
    skew = 0.0 if name in SYMMETRIC else 0.5
    solver = getattr(linalg, name)
    check_along(lambda x: score(solver(matrix(x, skew), x**2, rtol=1e-13)[0]), X)


@pytest.mark.parametrize("name", [*KRYLOV, "lsqr", "lsmr"])
@pytest.mark.parametrize("load", [0.0, 1.0])
def test_a_solver_that_stops_early_has_the_whole_derivative(name, load):
    def entry(b):
        return getattr(linalg, name)(CHAIN, b)[0][3]

    row = np.linalg.inv(CHAIN.toarray())[3]
    np.testing.assert_allclose(srcad.grad(entry)(np.full(30, load)), row, rtol=1e-3)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_warm_start(backend):
    answer = linalg.spsolve(matrix(X), X)
    found = srcad.grad(lambda x: linalg.cg(matrix(x), X, x0=answer)[0].sum(), backend=backend)(X)
    assert found @ X == pytest.approx(-answer.sum(), rel=1e-5)


class Stencil(linalg.LinearOperator):
    def __init__(self, k):
        super().__init__(float, (N, N))
        self.k = k

    def _matvec(self, v):
        return 3 * self.k * v - np.roll(v, 1) * self.k[0]


def rebound(x):
    """The operator reads a variable that has changed by the time of the backward sweep."""
    u = np.ones(N)
    A = linalg.LinearOperator((N, N), lambda v: (2 + k) * v - np.roll(v, 1), dtype=float)
    for k in (x, x**2):  # noqa: B007
        u = linalg.bicgstab(A, u, rtol=1e-13)[0]
    return u


class Lazy(Stencil):
    """It works out its diagonal inside the solver's first product."""

    diagonal = None

    def _matvec(self, v):
        if self.diagonal is None:
            self.diagonal = 3 * self.k**2
        return self.diagonal * v - np.roll(v, 1)


def used_again(b):
    A = Lazy(b[:N])
    linalg.gmres(A, X)
    return (A @ X)[0]


def preconditioned(x):
    A = matrix(x, 0.5, "csc")
    incomplete = linalg.spilu(A, drop_tol=0.3)
    return linalg.gmres(A, x, M=linalg.LinearOperator((N, N), incomplete.solve), rtol=1e-13)[0]


def schur(x):
    lu, B = linalg.splu(matrix(x, layout="csc")), matrix(x**2)
    S = linalg.LinearOperator((N, N), matvec=lambda v: B.T @ lu.solve(B @ v))
    return linalg.cg(S, x, M=sparse.diags(1 / x), rtol=1e-13)[0]


TIGHT = {"atol": 1e-14, "btol": 1e-14}
ITERATIVE = {
    "lazy": lambda x: linalg.gmres(Lazy(x), x, rtol=1e-13)[0],
    "cached adjoint": lambda x: linalg.lsqr(
        linalg.aslinearoperator(matrix(x, 0.5)[:, 3:]) * 2, X, atol=1e-13, btol=1e-13
    )[0],
    "class": lambda x: linalg.gmres(Stencil(x), x, rtol=1e-13)[0],
    "rebound": rebound,
    "preconditioned": preconditioned,
    "schur": schur,
    "algebra": lambda x: linalg.cg(x[0] * linalg.aslinearoperator(matrix(x)) ** 2, x, rtol=1e-13)[
        0
    ],
    "dense": lambda x: linalg.cg(np.outer(x, x) + np.eye(N), x**2, rtol=1e-13)[0],
    "complex": lambda x: linalg.gmres(matrix(x + 1j, 0.5), x * 1j, rtol=1e-13)[0].real,
    "shift": lambda x: linalg.minres(matrix(x), x, shift=x[0] / 9, rtol=1e-14)[0],
    "tall": lambda x: linalg.lsqr(matrix(x)[:, :5], x, **TIGHT)[0],
    "wide": lambda x: linalg.lsqr(matrix(x)[:5], x[:5], **TIGHT)[0],
    "damped": lambda x: linalg.lsmr(matrix(x), x, damp=x[0], maxiter=99, **TIGHT)[0],
    "started": lambda x: linalg.lsqr(CHAIN[:5, :N], x[:5], damp=0.5, x0=x**2, **TIGHT)[0],
}


@pytest.mark.parametrize("name", ITERATIVE)
def test_operators_and_least_squares(name):
    check_along(lambda x: score(ITERATIVE[name](x)), X)


def modes(found):
    return np.sum(found[0] ** 2) + np.sum(WEIGHTS @ found[1] ** 2 * found[0])


def mass(x):
    return sparse.diags(x**2, format="csr")


def triplets(u, s, vh):
    return score(u * s @ vh)


VALUES_ONLY = {"return_singular_vectors": False}
SPECTRA = {
    "largest": lambda x: modes(linalg.eigsh(matrix(x), 2, v0=X)),
    "pencil": lambda x: modes(linalg.eigsh(matrix(x), 3, mass(x), sigma=0, v0=X)),
    "buckling": lambda x: modes(linalg.eigsh(matrix(x), 2, mass(x), 0.5, v0=X, mode="buckling")),
    "values": lambda x: score(
        linalg.eigsh(matrix(x), 3, which="SA", v0=X, return_eigenvectors=False)
    ),
    "operator": lambda x: modes(linalg.eigsh(linalg.aslinearoperator(matrix(x)) * 2, 2, v0=X)),
    "svds": lambda x: triplets(*linalg.svds(matrix(x, 0.5)[:, 2:], 2, v0=X[2:])),
    "singular values": lambda x: score(
        linalg.svds(linalg.aslinearoperator(matrix(x, 0.5)) * 2, 2, v0=X, **VALUES_ONLY)
    ),
    "lobpcg": lambda x: linalg.lobpcg(
        matrix(np.r_[x, x / 2]), np.r_[X, X][:, None], tol=1e-11, maxiter=200
    )[0][0],
}


@pytest.mark.parametrize("name", SPECTRA)
def test_eigenpairs(name):
    check_along(SPECTRA[name], X)


def hermitian(x):
    return matrix(x) + sparse.diags([1j * x[2:] ** 2, -1j * x[2:] ** 2], [2, -2])


def test_the_eigenvalues_of_a_hermitian_matrix():
    check_along(lambda x: np.sum(linalg.eigsh(hermitian(x), 2, v0=X)[0] ** 2), X, second=False)


def test_repeated_eigenvalues():
    def lowest(t, k):
        return linalg.eigsh(t * sparse.kronsum(CHAIN[:5, :5], CHAIN[:5, :5]).tocsc(), k, sigma=0)

    assert srcad.grad(lambda t: lowest(t, 3)[0].sum())(2.0) == pytest.approx(
        lowest(1.0, 3)[0].sum()
    )
    for k in (2, 3):
        with pytest.raises(srcad.SrcadError, match="repeated"):
            srcad.grad(lambda t, k=k: lowest(t, k)[1][0, 1])(2.0)


def watched(b):
    seen = []
    linalg.cg(CHAIN, b, callback=lambda x: seen.append(x[3]))
    return seen[-1]


SINGULAR = sparse.csr_array([[1.0, -1], [-1, 1]])


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda b: linalg.cg(CHAIN, b, maxiter=3)[0][3], "did not converge"),
        (lambda b: linalg.lsqr(CHAIN, b, iter_lim=3)[0][3], "did not converge"),
        (lambda b: linalg.lsqr(CHAIN, b)[5], "steps that the solver took"),
        (lambda b: linalg.cg(SINGULAR, b[0] * np.array([1, -1]))[0][0], "may be singular"),
        (used_again, "what a LinearOperator kept"),
        (watched, "shows its callback"),
        (lambda b: abs(linalg.eigsh(hermitian(b), 1)[1][0, 0]), "complex matrix"),
        (lambda b: linalg.eigs(b[0] * CHAIN, 1)[0][0].real, "eigsh"),
        (lambda b: linalg.splu(b[0] * CHAIN.tocsc()).U.diagonal()[0], "only their `solve`"),
        (lambda b: linalg.spilu(b[0] * CHAIN.tocsc()).solve(b)[0], "preconditioner"),
    ],
)
def test_refusals(f, message):
    b = np.ones(30)
    for derivative in (srcad.grad(f), lambda b: srcad.jvp(f, (b,), (b + np.arange(30),))):
        with pytest.raises(srcad.SrcadError, match=message) as caught:
            derivative(b)
        assert __file__ in str(caught.value)
        if message == "may be singular":
            break  # the tangent lies in the range of the matrix


def test_a_failed_solve_that_is_thrown_away():
    def f(b):
        x, info = linalg.cg(CHAIN, b, maxiter=2)
        return (linalg.spsolve(CHAIN, b) if info else x)[3]

    np.testing.assert_allclose(srcad.grad(f)(np.ones(30)), np.linalg.inv(CHAIN.toarray())[3])


def test_an_operator_s_side_effects_are_those_of_the_plain_call():
    def f(x, calls):
        work = np.empty(N)

        def product(v):
            calls.append("product")
            np.multiply(3 * x, v, out=work)
            return work - np.roll(v, 1)

        def scaling(v):
            calls.append("scaling")
            return v / x

        A, M = (linalg.LinearOperator((N, N), each, dtype=float) for each in (product, scaling))
        return score(linalg.gmres(A, x**2, M=M, rtol=1e-13)[0])

    plain, differentiated = [], []
    f(X, plain)
    srcad.grad(f)(X, differentiated)
    assert differentiated == plain
    check_along(lambda x: f(x, []), X)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_jacobian_is_the_inverse(mode):
    A = matrix(X, 0.5, "csc")
    for solve in (lambda b: linalg.spsolve(A, b), linalg.factorized(A)):
        found = srcad.jacobian(lambda b, solve=solve: solve(b), mode=mode)(X)
        np.testing.assert_allclose(found, np.linalg.inv(A.toarray()))


def test_single_precision():
    x = X.astype(np.float32)
    for solve in (linalg.spsolve, lambda A, b: linalg.cg(A, b)[0]):
        found = srcad.grad(lambda x, solve=solve: solve(matrix(x), x**2).sum())(x)
        assert found.dtype == np.float32
        assert found @ x == pytest.approx(solve(matrix(x), x**2).sum(), rel=1e-4)
