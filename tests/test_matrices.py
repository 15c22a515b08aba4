"""However the rows are stored, a linear model is the same problem, and the user's arrays stay as they were."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from support import error

import mpidec as md

RNG = np.random.default_rng(0)
COUNTS = RNG.integers(0, 4, (30, 6)) * (RNG.random((30, 6)) < 0.6)
TARGETS = RNG.standard_normal(30)
FORMATS = ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"]


def untidy(dtype, duplicates, kind=sparse.csr_matrix):
    """Each row's entries in random order, zeros among them, and perhaps some places twice."""
    rng = np.random.default_rng(1)
    columns = np.array([rng.permutation(6) for _ in COUNTS])
    columns = np.hstack([columns, columns[:, :2]]) if duplicates else columns
    values = np.take_along_axis(COUNTS, columns, axis=1).astype(dtype)
    return kind((values.ravel(), columns.ravel(), np.arange(31) * columns.shape[1]), shape=COUNTS.shape)


def assert_is_least_squares(X, dense, y=TARGETS):
    before, A, x = pickle.dumps((X, y)), np.array(dense, float), np.linspace(-1, 2, 6)
    f, gradient = md.LeastSquares(X, y, batch=5), np.empty(6)
    f.grad(x, gradient)
    np.testing.assert_allclose(gradient, A.T @ (A @ x - TARGETS) / 30)
    np.testing.assert_allclose(f.value(x), np.mean((A @ x - TARGETS) ** 2) / 2)
    np.testing.assert_allclose(f.scores(x)[:, 0], A @ x)
    np.testing.assert_allclose(f.diagonal(), np.mean(A**2, axis=0))
    assert f.sampling_L == md.LeastSquares(A, TARGETS, batch=5).sampling_L and f.digest
    assert pickle.dumps((X, y)) == before


@pytest.mark.parametrize("duplicates", [False, True])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int64, np.float32, np.float64, np.longdouble])
def test_sparse_matrices(dtype, duplicates):
    for kind in (sparse.csr_matrix, sparse.csr_array):
        for form in FORMATS:
            X = untidy(dtype, duplicates, kind).asformat(form)
            assert_is_least_squares(X, untidy(dtype, duplicates).toarray())


def test_word_counts_reach_the_closed_form():
    from sklearn.feature_extraction.text import CountVectorizer

    words = np.array(["pear", "fig", "apple", "quince", "lime", "date"])
    X = CountVectorizer().fit_transform([" ".join(RNG.permutation(words.repeat(row))) for row in COUNTS])
    result = md.solve(lambda i: md.LeastSquares(X, TARGETS), np.zeros(6), agents=1, tol=1e-10)
    assert error(result.x, np.linalg.lstsq(X.toarray(), TARGETS)[0]) < 1e-8


def test_a_sparse_matrix_over_strided_arrays():
    X = untidy(float, False)
    X.data, X.indices = X.data.repeat(2)[::2], X.indices.repeat(2)[::2]
    assert_is_least_squares(X, COUNTS)


class Frame:
    """What NumPy sees of a data frame whose columns differ in type."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return np.asfortranarray(self.values, object)


def test_dense_rows():
    wide = COUNTS.astype(float).repeat(2, axis=1)
    for X in (COUNTS.tolist(), np.asfortranarray(COUNTS), wide[:, ::2], COUNTS.astype(">f4"), Frame(COUNTS)):
        assert_is_least_squares(X, COUNTS, Frame(TARGETS))


def out_of_range():
    X = untidy(float, False)
    X.indices[3] = 6
    return X


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (COUNTS * 1j, "complex"),
        (sparse.csr_array(COUNTS * 1j), "complex"),
        (np.ma.masked_equal(COUNTS, 3), "masked"),
        (Frame(np.full((30, 6), "red")), "real numbers.*red"),
        (out_of_range(), "not a valid sparse matrix"),
    ],
)
def test_rows_that_are_no_real_matrix(X, message):
    with pytest.raises(md.InputError, match=message):
        md.LeastSquares(X, TARGETS)


@pytest.mark.parametrize("dtype", [bool, np.int64, np.float64])
@pytest.mark.parametrize("form", FORMATS[:5])
def test_sparse_matrices_in_npz_files(form, dtype):
    sparse.save_npz("X.npz", untidy(dtype, True).asformat(form))
    np.savez("rows.npz", y=TARGETS, **np.load("X.npz"))
    result = md.run(data="rows.npz", problem="least-squares", agents=2, tol=1e-10)
    assert error(result.x, np.linalg.lstsq(untidy(dtype, True).toarray().astype(float), TARGETS)[0]) < 1e-7
