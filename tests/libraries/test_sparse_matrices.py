"""Sparse matrices whose entries have derivatives."""

import copy
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import csgraph, linalg

import srcad
from tests.libraries.sparse_checks import check_along
from tests.reference import differences

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

ROWS, COLUMNS = np.array([0, 0, 1, 2, 2, 3, 3, 0]), np.array([0, 2, 1, 3, 0, 3, 1, 2])
X = np.array([1.5, -0.7, 2.0, 0.4, 1.1, 3.0, -1.3, 0.9])
# Entries that are 0, and two duplicates that cancel: SciPy drops them, but they have derivatives.
ZEROS = np.array([0.0, -0.7, 2.0, 0.0, 1.1, 3.0, 0.0, 0.7])
DENSE = np.arange(1.0, 17).reshape(4, 4) / 7
CONSTANT = sparse.csr_array(np.triu(DENSE))
FORMATS = ("csr", "csc", "coo", "lil", "dok", "dia", "bsr")


def built(x, layout="csr", flavour=sparse.coo_array):
    return flavour((x, (ROWS, COLUMNS)), shape=(4, 4)).asformat(layout)


def score(result):
    values = np.asarray(result.toarray() if sparse.issparse(result) else result).ravel()
    return np.sum(np.sin(0.1 * values + np.arange(values.size)))


def assigned(A, x):
    A[0, 1] = x[0]
    A[0, 2] += x[3]
    A[2, :] = 0
    A[[1, 3], [0, 2]] = x[:2]
    A[np.ix_([1, 3], [1, 3])] += x[6] * DENSE[:2, :2]
    A[:2, 3] = x[2:4, None]
    A[3, 3] = 1.0
    return A


def with_diagonal(A, x):
    A.setdiag(x[:4])
    A.setdiag(x[6], 1)
    return A


def in_place(A, x):
    A *= x[1]
    A /= x[2]
    A += CONSTANT
    A -= A.T
    return A


def tidied(A, x):
    A = A.tocoo()
    A.sum_duplicates()
    A = A.tocsr()
    A.eliminate_zeros()
    A.resize(3, 5)
    return A


OPERATIONS = {
    "transpose": lambda A, x: A.T,
    "sum and difference": lambda A, x: (A + A.T) - x[1] * CONSTANT - (-A) / x[2],
    "sum with dense": lambda A, x: (DENSE - A) + (A + x[:4]),
    "product": lambda A, x: A @ A.T @ CONSTANT,
    "product with dense": lambda A, x: (
        x[:4] @ A + A @ x[4:] + (DENSE @ A).dot(x[:4]) + A.dot([1, 2, 3, 4])
    ),
    "multiply": lambda A, x: A.multiply(A.T) + A.multiply(x[:4]) + A.multiply(x[4:, None]),
    "star": lambda A, x: A * A,
    "power": lambda A, x: A**2 + A.power(3),
    "functions": lambda A, x: A.tocsr().sin() + np.tanh(A.tocsr()),
    "sums": lambda A, x: score(A.sum(0)) + score(A.mean(axis=1)) + A.sum() + np.sum(A) + A.mean(),
    "diagonal": lambda A, x: np.r_[A.diagonal(), A.diagonal(-2), A.trace()],
    "stacks": lambda A, x: sparse.bmat(
        [[A, None], [sparse.vstack([A, CONSTANT]), sparse.hstack([A, A]).T]]
    ),
    "block_diag": lambda A, x: sparse.block_diag((A, x.reshape(2, 4), CONSTANT), format="csc"),
    "triangles": lambda A, x: sparse.tril(A) + 2 * sparse.triu(A, 1),
    "kron": lambda A, x: (
        sparse.kron(A, A.T) + sparse.kronsum(A, CONSTANT) + sparse.kron(np.eye(4), A)
    ),
    "reshape": lambda A, x: A.reshape(2, 8).copy().astype(float),
    "todense": lambda A, x: A.todense(),
    "in place": in_place,
    "setdiag": with_diagonal,
    "tidying": tidied,
    "norm": lambda A, x: linalg.norm(A),
    "deepcopy": lambda A, x: copy.deepcopy(A.tocsr()),
}


@pytest.mark.parametrize("x", [X, ZEROS], ids=["nonzero", "zeros"])
@pytest.mark.parametrize("name", OPERATIONS)
def test_operations(name, x):
    for k, (layout, flavour) in enumerate(
        zip(FORMATS, [sparse.coo_array, sparse.coo_matrix] * 4, strict=False)
    ):
        if (name, layout) not in (("in place", "dok"), ("setdiag", "bsr")):
            check_along(
                lambda x, layout=layout, flavour=flavour: score(
                    OPERATIONS[name](built(x, layout, flavour), x)
                ),
                x,
                second=k < 2,
                value_rtol=1e-14,
            )


SLICES = {
    "entry": lambda A, x: A[0, 2] * A[-1, 3] + A[0, 0] + A[1, 0],
    "block": lambda A, x: A[1:, ::2],
    "free": lambda A, x: A[[3, 0, 2], :][:, np.array([True, False, True, True])],
    "ix_": lambda A, x: A[np.ix_([0, 3], [2, 3, 0])],
    "pairs": lambda A, x: A[[0, 2, 3], [2, 3, 1]],
    "rows": lambda A, x: sum(score(row) for row in A),
    "assignments": assigned,
}


@pytest.mark.parametrize("x", [X, ZEROS], ids=["nonzero", "zeros"])
@pytest.mark.parametrize("layout", ["csr", "csc", "lil", "dok"])
@pytest.mark.parametrize("name", SLICES)
def test_indexing(name, layout, x):
    flavour = sparse.coo_matrix if name in ("rows", "pairs", "assignments") else sparse.coo_array
    check_along(lambda x: score(SLICES[name](built(x, layout, flavour), x)), x)


def scaled_data(x):
    A = CONSTANT.copy()
    A.data[:8] *= x
    A.data = A.data**2
    return A


def assembled(x, cls):
    K = cls((5, 5))
    for e in range(4):
        for i in range(2):
            for j in range(2):
                K[e + i, e + j] += x[e] * (1 if i == j else -1)
        K[e : e + 2, e : e + 2] += x[e + 4] * DENSE[:2, :2]
    return K.tocsr()


def sorted_behind_its_back(x):
    data = x[:5] * 1
    A = sparse.csr_array((data, np.array([2, 0, 1, 2, 1]), np.array([0, 3, 5])))
    before = A @ x[5:]
    return score(abs(A)) + score(data) + score(before) + score(A.data)


def laplacian(x):
    W = built(x, flavour=sparse.coo_matrix)
    degrees = W.sum(axis=1)
    return sparse.diags(np.asarray(degrees).ravel() + degrees.A1 + np.array(degrees.T * 2)[0]) - W


BUILDERS = {
    "triplets": lambda x: sparse.csc_matrix((x, (ROWS, COLUMNS))),
    "lists": lambda x: sparse.csr_array(([x[0], 2.0, x[3] * x[1]], ([0, 1, 1], [1, 0, 2]))),
    "compressed": lambda x: sparse.csr_array((x, COLUMNS, [0, 2, 3, 5, 8])),
    "dense": lambda x: sparse.csr_array(x.reshape(2, 4)) @ sparse.lil_array(x.reshape(4, 2)),
    "diags": lambda x: sparse.diags([x[:3], x[3:7], x[:3] ** 2], [-1, 0, 1], format="csr"),
    "scalar diags": lambda x: sparse.diags([x[0], -2.0, x[1]], [-1, 0, 1], shape=(5, 5)),
    "diags_array": lambda x: sparse.diags_array(x) @ sparse.diags_array([x[1:]], offsets=[1]),
    "spdiags": lambda x: sparse.spdiags(x.reshape(2, 4), [0, -1], 4, 4),
    "dia": lambda x: sparse.dia_array((x.reshape(2, 4), [1, -2]), shape=(4, 4)).tocsc(),
    "bsr": lambda x: sparse.bsr_array((x.reshape(2, 2, 2), [1, 0], [0, 1, 2])).T,
    "identity": lambda x: sparse.eye(4) - x[0] * CONSTANT + sparse.identity(4) * x[3],
    "complex": lambda x: (built(x * (1 + 2j)).conj().T @ built(x + 1j)).imag,
    "data": scaled_data,
    "lil assembly": lambda x: assembled(x, sparse.lil_matrix),
    "dok assembly": lambda x: assembled(x, sparse.dok_array),
    "laplacian": laplacian,
}


@pytest.mark.parametrize("x", [X, ZEROS], ids=["nonzero", "zeros"])
@pytest.mark.parametrize("name", BUILDERS)
def test_building(name, x):
    check_along(lambda x: score(BUILDERS[name](x)), x)


@pytest.mark.parametrize(
    "f",
    [
        sorted_behind_its_back,
        lambda x: score(built(x).data) + score(sparse.find(built(x))[2]),
        lambda x: abs(built(x)).max() + built(x).min() + score(built(x).maximum(CONSTANT)),
        lambda x: score(csgraph.laplacian(built(x))),
        lambda x: score(linalg.norm(built(x), axis=0)) + linalg.norm(built(x), 1),
        lambda x: score(built(x).multiply(built(x) > 1)) * built(x).nnz,
    ],
)
def test_away_from_zero(f):
    check_along(f, X)


def test_the_matrix_is_that_of_the_plain_call():
    def f(t):
        A = CONSTANT + t * built(X)
        return A.sum(), A

    gradient, A = srcad.grad(f, has_aux=True)(0.0)
    assert gradient == pytest.approx(X.sum())
    assert type(A) is sparse.csr_array and A.nnz == CONSTANT.nnz and (A != CONSTANT).nnz == 0


def test_data_is_refused_where_scipy_dropped_an_entry_that_varies():
    with pytest.raises(srcad.SrcadError, match="exactly 0 here"):
        srcad.grad(lambda t: (CONSTANT + t * built(X)).data.sum())(0.0)

    def only_looks(t):
        A = CONSTANT + t * built(X)
        assert np.isfinite(A.data).all()
        return A.sum()

    assert srcad.grad(only_looks)(0.0) == pytest.approx(X.sum())


def test_an_operation_without_a_rule_is_refused():
    with pytest.raises(srcad.SrcadError, match="toarray"):
        srcad.grad(lambda x: built(x).nanmax())(X)


def test_nothing_is_made_dense():
    def f(k):
        A = sparse.diags([-k[1:], 3 * k, -k[1:]], [-1, 0, 1], format="csr")
        B = (A @ A.T + A.multiply(A))[1:, 1:]
        return linalg.spsolve(B, np.ones(len(k) - 1)).sum()

    gradient = srcad.grad(f)
    gradient(np.ones(5))
    tracemalloc.start()
    found = gradient(np.ones(20_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # one dense matrix would take 3.2e9
    assert found.sum() == pytest.approx(-2 * f(np.ones(20_000)))


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "dia"])
def test_a_loop_of_products_is_machine_code(layout):
    A = sparse.csr_array(np.tril(DENSE, 1)[:3]).asformat(layout)

    def f(x):
        columns = np.outer(x, [1.0, 2.0])
        for _ in range(40):
            x = x - 0.01 * ((A @ x) @ A)
            columns[:3] -= 0.01 * (A @ columns)
        return x @ columns[:, 1]

    df = srcad.grad(f, backend="native")
    np.testing.assert_allclose(df(X[:4]), differences(f, (X[:4],)), rtol=1e-6)
    report = str(srcad.explain(df))
    assert "compiled in one piece" in report and "runs in Python" not in report


def test_a_loop_sees_the_entries_that_scipy_dropped():
    def f(t):
        A, u = CONSTANT + t[0] * sparse.eye_array(4, k=-1), X[:4]
        for _ in range(3):
            u = u - 0.1 * (A.T @ (A @ u))
        return u @ u

    check_along(f, np.zeros(1))
