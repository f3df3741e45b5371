"""Clustered rows are discounted for dependent noise, and not for a signal."""

import numpy as np

from sufdim.central.clusters import weigh_rows
from sufdim.central.preparation import prepare_data
from sufdim.data import validate_sample

GROUPS = np.arange(600) // 50


def draw_clustered(rng, n_columns):
    return rng.normal(size=(12, n_columns))[GROUPS] + rng.normal(size=(600, n_columns))


def estimate_design_effect(X, y):
    data = prepare_data(validate_sample(X, y, groups=GROUPS), "auto", 0)
    return data.size / weigh_rows(data).size


def test_a_signal_in_few_clusters_is_not_dependence():
    rng, effects = np.random.default_rng(0), []
    for _ in range(20):  # one estimate from 12 clusters has a relative error of about 40%
        X = draw_clustered(rng, 4)
        effects.append(estimate_design_effect(X, X[:, 0] + rng.logistic(size=600) > 0))
    assert np.mean(effects) < 2


def test_clustered_noise_is_discounted():
    columns = draw_clustered(np.random.default_rng(0), 5)
    # Intraclass correlations of 1/2 give 1 + 49 / 4.
    assert estimate_design_effect(columns[:, :4], columns[:, 4]) > 8
