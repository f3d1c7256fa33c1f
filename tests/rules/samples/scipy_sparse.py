import numpy as np
from scipy import sparse

from srcad.rules.scipy.sparse import compressed_product
from tests.rules.sampling import normal, sample

DENSE = np.array([[1.0, 0, 2], [0, 0, -3]])
ROWS = sparse.csr_array(DENSE)
OLD = sparse.csc_matrix(DENSE)

SAMPLES = [
    sample(sparse.csr_array.__matmul__, ROWS, normal(3)).also_complex(),
    sample(sparse.coo_array.dot, sparse.coo_array(DENSE), normal(3, 2)),
    sample(sparse.csr_array.__rmatmul__, ROWS, normal(3, 2)),
    sample(sparse.csc_matrix.__mul__, OLD, normal(3, 2)),
    sample(sparse.csc_matrix.__rmul__, OLD, normal(2)),
    sample(sparse.coo_array.__rmatmul__, sparse.coo_array(DENSE), normal(2)),
    sample(sparse.dia_array.__matmul__, sparse.dia_array(DENSE), normal(3, 2)),
    sample(sparse.dia_array.__rmatmul__, sparse.dia_array(DENSE), normal(2)),
    sample(sparse.csr_array.transpose, normal(2)).through(lambda x: ROWS.T @ x + OLD.T * x),
    sample(compressed_product, normal(3), normal(3), ROWS.indices, ROWS.indptr, (2, 3), True),
    sample(compressed_product, normal(3), normal(2, 2), ROWS.indices, ROWS.indptr, (3, 2), False),
]
