"""Held-out scores, against population values and independent implementations."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from sufdim.central import fit_link, split_folds
from sufdim.data import validate_sample
from sufdim.evaluation import HeldOutEvaluator, Split, encode_binary_response
from sufdim.evaluation.baselines import predict_baselines, predict_linear
from sufdim.evaluation.losses import HeldOutLoss

E1, E12 = np.eye(1, 5), np.eye(2, 5)
pytestmark = pytest.mark.filterwarnings("error")


def draw_data(n=400, p=5):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, p)), rng.normal(size=n)


def score_directions(sample, directions):
    sample = encode_binary_response(sample)
    splits = [Split(*map(sample.take, indices)) for indices in split_folds(sample).indices]
    models = [
        [fit_link(split.train, directions[:count]) for split in splits]
        for count in range(len(directions) + 1)
    ]
    baselines = [predict_baselines(split, 0) for split in splits]
    return HeldOutEvaluator(splits, models).summarize(models[-1], baselines, False)


def test_scores_approach_the_population_r2_and_show_a_lost_direction():
    X, e = draw_data(700)
    sample = validate_sample(X, X[:, 0] ** 2 + X[:, 1] + e)  # variances 2, 1 and 1
    whole, part = score_directions(sample, E12), score_directions(sample, E1)
    actual = [whole.reduced, whole.full, part.reduced, whole.linear.metric]
    assert actual == pytest.approx([0.75, 0.75, 0.5, 0.25], abs=0.06)
    assert part.full - part.reduced > 5 * part.difference_error
    assert (part.falls_short, whole.falls_short, whole.practical_dimension) == (True, False, 2)


def test_a_faint_direction_is_not_practical_but_one_of_spread_is():
    X, e = draw_data(700)
    faint = score_directions(validate_sample(X, X[:, 0] + 0.1 * X[:, 1] + 0.1 * e), E12)
    assert faint.practical_dimension == 1
    assert faint.by_dimension[1].kept == pytest.approx(0.99, abs=0.005)
    spread = score_directions(validate_sample(X, X[:, 0] + 2 * e * (X[:, 1] > 0)), E12)
    assert spread.practical_dimension == 2


def test_copies_and_clusters_stay_in_one_fold():
    X, e = draw_data(80)
    X, e, clusters = X.repeat(5, axis=0), e.repeat(5), np.arange(400) // 5
    assert score_directions(validate_sample(X, e), E1).full < 0.1
    X = X + 0.01 * draw_data()[0]
    assert score_directions(validate_sample(X, e, groups=clusters), E1).full < 0.1
    assert score_directions(validate_sample(X, e), E1).full > 0.8


def test_classes_are_scored_by_accuracy():
    X, _ = draw_data()
    labels = np.array(list("abc"))[np.digitize(X[:, 0], [-0.5, 0.9])]
    actual = score_directions(validate_sample(X, labels), E1)
    assert (actual.metric, actual.score_name) == ("accuracy", "brier_skill")
    assert min(actual.reduced, actual.full) > 0.93
    assert actual.baseline == pytest.approx(np.mean(labels == "b"))


def test_a_rare_class_counts_as_much_as_a_common_one():
    X, e = draw_data(3000)
    sample = validate_sample(X, X[:, 0] + e > 2.4)  # 4% of the rows
    right, wrong = score_directions(sample, E1), score_directions(sample, np.eye(5)[[1]])
    assert (right.metric, right.baseline) == ("balanced_accuracy", 0.5)
    assert wrong.reduced < 0.6 < 0.78 < right.reduced
    assert (right.has_skill, wrong.has_skill) == (True, False)


def test_several_responses_count_equally():
    X, e = draw_data()
    actual = score_directions(validate_sample(X, np.column_stack([X[:, 0], 1e6 * e])), E1)
    assert actual.reduced == pytest.approx(0.5, abs=0.03)


def test_weights_select_the_rows_that_count():
    X, e = draw_data()
    is_heavy = np.arange(400) % 2 == 0
    sample = validate_sample(X, np.where(is_heavy, X[:, 0], e), np.where(is_heavy, 1, 1e-4))
    actual = score_directions(sample, E1)
    assert min(actual.reduced, actual.full, actual.linear.metric) > 0.98


def test_strata_enter_both_models():
    X, e = draw_data()
    level = np.arange(400) % 2
    actual = score_directions(
        validate_sample(X, (2 * level - 1) * X[:, 0] + 0.1 * e, given=level), E1
    )
    assert min(actual.reduced, actual.full) > 0.9


def test_row_order_and_units_change_nothing():
    X, e = draw_data(150)
    y, units = X[:, 0] * X[:, 1] + e, np.array([1e-5, 1, 1e6, 3, 3])
    first = score_directions(validate_sample(X, y), E12)
    second = score_directions(validate_sample(X[::-1] * units + 7, 9 * y[::-1]), E12 / units)
    assert [second.reduced, second.full] == pytest.approx([first.reduced, first.full], abs=1e-5)


def test_the_baselines_never_see_the_held_out_response():
    X, e = draw_data(200)
    first, second = (validate_sample(X, np.r_[X[:150, 0], tail[:50]]) for tail in (e, 9 * e))
    splits = [Split(each.take(slice(150)), each.take(slice(150, 200))) for each in (first, second)]
    np.testing.assert_array_equal(*(predict_baselines(split, 0) for split in splits))


def test_auc_and_logistic_regression_match_scikit_learn():
    X, e = draw_data(2000)
    sample = encode_binary_response(validate_sample(X, X[:, 0] + e > 1, np.exp(X[:, 1] / 4)))
    y, weights = sample.response.values, sample.weights
    actual = predict_linear(X, sample)
    expected = LogisticRegression(alpha=1e-6).fit(X, y, weights).predict_proba(X)
    np.testing.assert_allclose(actual, expected, atol=0.02)
    auc = roc_auc_score(y, actual[:, 1].round(1), sample_weight=weights)
    assert HeldOutLoss([sample]).compute_auc([actual.round(1)]) == pytest.approx(auc)


def test_cox_regression_and_concordance():
    X, _ = draw_data(1000)
    rng = np.random.default_rng(1)
    failure, censoring = rng.exponential(np.exp(-X[:, 0])), rng.exponential(np.exp(-X[:, 1]))
    time, event = np.minimum(failure, censoring).round(2), failure < censoring
    sample = validate_sample(X, time, event=event)
    link = predict_linear(X, sample)
    np.testing.assert_allclose(np.linalg.lstsq(X - X.mean(0), link[:, 0])[0], -E1[0], atol=0.12)
    precedes = event[:, None] & ((time[:, None] < time) | ((time[:, None] == time) & ~event))
    loss = HeldOutLoss([sample])
    skill = loss.estimate_gain(loss.null_losses, loss.compute_losses([link])).value
    assert (1 + skill) / 2 == pytest.approx((link < link.T)[precedes].mean())


def test_logistic_regression_converges_if_a_rare_level_predicts_a_rare_class():
    X, e = draw_data(2000)
    X[:, 0] = X[:, 0] > 2
    y = 4 * X[:, 0] + X[:, 1] / 2 + e > 3
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    actual = predict_linear(Z, encode_binary_response(validate_sample(X, y)))
    expected = LogisticRegression(alpha=1e-6).fit(Z, y).predict_proba(Z)
    assert log_loss(y, actual) == pytest.approx(log_loss(y, expected), rel=0.02)
