"""Variable importance and the patterns of directions, where the population values are known."""

import numpy as np
import pytest

from sufdim.central import fit_link, split_folds
from sufdim.data import validate_sample
from sufdim.evaluation import (
    Split,
    compute_variable_importance,
    describe_directions,
    encode_binary_response,
    find_rotation,
)

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    return rng.normal(size=(1500, 5)), rng.normal(size=1500)


def compute_importance(X, y, directions, variables=None):
    sample = encode_binary_response(validate_sample(X, y))
    splits = [Split(*map(sample.take, indices)) for indices in split_folds(sample).indices]
    directions = np.array(directions, dtype=float)
    directions /= (X @ directions.T).std(axis=0)[:, None]
    models = [fit_link(split.train, directions) for split in splits]
    variables = variables or {name: [j] for j, name in enumerate("abcde")}
    rows = compute_variable_importance(splits, models, variables)
    return {"".join(row.variables): row for row in rows}


def test_importance_is_the_r2_that_others_cannot_replace(data):
    X, e = data
    X[:, 2] = 0.8 * X[:, 0] + 0.6 * X[:, 2]
    actual = compute_importance(X, 2 * X[:, 0] - X[:, 1] + e, [[2, -1, 0, 0, 0]])
    assert list(actual)[:2] == ["a", "b"]
    for name, expected in {"a": 4 * 0.36 / 6, "b": 1 / 6}.items():
        assert actual[name].low < expected < actual[name].high < actual[name].low + 0.1
    assert (actual["a"].trend, actual["b"].trend) == ("up", "down")
    assert max(abs(actual[name].importance) for name in "cde") < 0.005


def test_near_duplicates_are_judged_together(data):
    X, e = data
    X[:, 2] = np.exp(X[:, 0] + 0.01 * X[:, 2])
    first = next(iter(compute_importance(X, X[:, 0] + e, np.eye(1, 5)).values()))
    assert first.variables == ("a", "c")
    assert first.importance == pytest.approx(0.5, abs=0.05)


def test_a_total_is_judged_with_its_parts(data):
    X, e = data
    X[:, 2] = X[:, 0] + X[:, 1]
    assert next(iter(compute_importance(X, X[:, 0] + e, np.eye(1, 5)))) == "abc"


def test_a_categorical_column_is_one_variable(data):
    X, e = data
    X[:, 2:] = np.arange(1500)[:, None] % 4 == [1, 2, 3]
    variables = {"a": [0], "b": [1], "g": [2, 3, 4]}
    actual = compute_importance(X, 2 * (X[:, 2] + X[:, 3]) + e, [[0, 0, 1, 1, 0]], variables)
    assert actual["g"].importance == pytest.approx(0.5, abs=0.05)
    assert actual["g"].trend is None


def test_effects_on_spread_and_interactions(data):
    X, e = data
    spread = compute_importance(X, np.exp(X[:, 0] / 2) * e, np.eye(1, 5))["a"]
    assert (spread.effect, spread.trend, spread.low > 0.1) == ("spread", "up", True)
    product = compute_importance(X, X[:, 0] * X[:, 1] + 0.3 * e, np.eye(2, 5))
    assert min(product["a"].low, product["b"].low) > 0.6
    assert product["a"].trend == "mixed"


def test_a_falling_class_probability(data):
    X, e = data
    assert compute_importance(X, X[:, 0] + e < 0, np.eye(1, 5))["a"].trend == "down"


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (lambda a, b, e: np.exp(a) - b + e, [("mean", "up"), ("mean", "down")]),
        (lambda a, b, e: a**2 - np.abs(b) + e, [("mean", "u"), ("mean", "peak")]),
        (lambda a, b, e: a + np.exp(-b / 2) * e, [("mean", "up"), ("spread", "down")]),
        (lambda a, b, e: a * b + e, [("mean", "mixed"), ("mean", "mixed")]),
        (lambda a, b, e: a + np.sign(b) * (e**2 - 1), [("mean", "up"), ("shape", "mixed")]),
        (lambda a, b, e: a + e, [("mean", "up"), ("faint", "mixed")]),
    ],
)
def test_patterns(data, formula, expected):
    X, e = data
    patterns = describe_directions(validate_sample(X, formula(X[:, 0], X[:, 1], e)), X[:, :2])
    assert [(pattern.effect, pattern.trend) for pattern in patterns] == expected


def test_only_directions_of_comparable_strength_are_rotated(data):
    X, e = data
    loadings = np.array([[0.8, 0.6, 0, 0, 0], [-0.6, 0.8, 0, 0, 0]])
    scores = X @ loadings.T
    equal = describe_directions(validate_sample(X, X[:, 0] ** 2 + X[:, 1] ** 2 + e), scores)
    rotated = np.abs(find_rotation(loadings, equal).T @ loadings)
    np.testing.assert_allclose(np.sort(rotated.max(axis=1)), 1, atol=1e-6)
    unequal = describe_directions(
        validate_sample(X, 4 * scores[:, 0] + scores[:, 1] ** 2 + e), scores
    )
    assert find_rotation(loadings, unequal) is None
