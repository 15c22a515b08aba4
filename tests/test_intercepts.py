"""APAPC with an intercept, which the ridge does not hold, against scikit-learn."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from support import error

import mpidec as md


def solve(problem, X, y, l2):
    np.savez("rows.npz", X=X, y=y)
    return md.run(data="rows.npz", problem=f"{problem}:l2={l2},intercept=true", algorithm="apapc", agents=4)


@pytest.mark.parametrize(("l2", "shift"), [(1e-3, 0), (1e-2, 5), (10, 0)])
@pytest.mark.parametrize(("problem", "classes"), [("logistic", 2), ("softmax", 3)])
def test_classifiers(problem, classes, l2, shift):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 8))
    y = (X[:, :classes] + rng.standard_normal((200, classes)) + np.arange(classes)).argmax(axis=1)
    model = LogisticRegression(C=1 / l2 / 200, solver="newton-cg", tol=1e-12).fit(X + shift, y)
    result = solve(problem, X + shift, y, l2)
    assert result.status == "converged"
    assert error(result.x, np.append(model.coef_, model.intercept_)) < 1e-4


def test_least_squares_too_wide_for_its_curvature_to_be_measured():
    X = np.random.default_rng(1).random((80, 5000)) < 0.01
    y = np.random.default_rng(0).standard_normal(80) + 3
    model, result = Ridge(alpha=0.01 * 80).fit(1.0 * X, y), solve("least-squares", X, y, 0.01)
    assert result.status == "converged"
    assert error(result.x, np.append(model.coef_, model.intercept_)) < 1e-4


def test_no_ridge_is_named_as_the_cause():
    with pytest.raises(md.InputError, match="set l2 above 0"):
        solve("logistic", np.eye(8), np.arange(8) % 2, 0)
