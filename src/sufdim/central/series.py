"""Whether a response depends on the predictors, in a series with too few independent blocks.

Unrelated random walks often fit each other closely, so the evidence of a fit cannot decide. A
filter that whitens the response, applied to the predictors too, restores the size of the usual
tests however persistent the series are (prewhitening).
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import betainc

from sufdim.central import config
from sufdim.central.candidate import Candidate
from sufdim.data import MIN_CLUSTERS, Sample
from sufdim.utils.types import FloatArray


def has_few_blocks(sample: Sample) -> bool:
    """Tell whether an uncensored series has too few blocks for its number of predictors."""
    if not sample.is_serial or sample.clusters is None or sample.response.event is not None:
        return False
    return int(sample.clusters.max()) < MIN_CLUSTERS + sample.predictors.n_columns


def decide_dependence(sample: Sample, candidate: Candidate, is_selected: bool) -> bool:
    """Confirm a selected fit to `sample`, or select one that the evidence rejected."""
    view = candidate.view
    order = sample.get_row_numbers()[view.data.row_indices].argsort(kind="stable")
    order = order[: config.LARGE_SAMPLE_ROWS]
    lag_count = round(len(order) ** (1 / 3))
    windows = sliding_window_view(view.axes[:, 0] @ view.features[:, order], lag_count + 1)
    windows = windows - windows.mean(axis=0)
    weights = np.append(-np.linalg.lstsq(windows[:, :-1], windows[:, -1])[0], 1)

    def prewhiten(values: FloatArray) -> FloatArray:
        filtered = sliding_window_view(values, lag_count + 1, axis=1) @ weights
        return np.asarray(filtered - filtered.mean(axis=1, keepdims=True))

    response, lines = windows @ weights, prewhiten(view.data.z[:, order])
    df = len(response) - lag_count - 1
    if not is_selected:
        # This score test allows unequal variances: where series are joined, all jump at once.
        p_value = _compute_f_p_value(np.ones(len(response)), lines * response, df)
        return p_value < config.RESIDUAL_SIGNAL_LEVEL
    terms = np.vstack([lines, prewhiten(view.smoother.design[:, order])])
    if df - len(terms) < config.MIN_DEGREES_OF_FREEDOM:
        return True
    # Single predictors, also averaged over recent rows, allow for a sparse or a delayed effect.
    singles = prewhiten(candidate.fit.linearization.z[:, order])
    padded = np.pad(singles, [(0, 0), (lag_count, 0)])
    singles = np.vstack([singles, sliding_window_view(padded, lag_count + 1, axis=1).sum(axis=2)])
    strengths = np.abs(singles @ response) / (np.linalg.norm(singles, axis=1) + 1e-150)
    p_values = [
        _compute_f_p_value(response, lines, df),
        _compute_f_p_value(response, terms, df),
        _compute_f_p_value(response, singles[[strengths.argmax()]], df) * len(singles),
    ]
    return min(p_values) * len(p_values) < config.SUFFICIENCY_LEVEL


def _compute_f_p_value(response: FloatArray, terms: FloatArray, df: int) -> float:
    """Test the regression on the (k, n) `terms`, of a response with `df` degrees of freedom."""
    slopes, _, rank, _ = np.linalg.lstsq(terms.T, response, 1e-6)
    if not 0 < rank <= df - config.MIN_DEGREES_OF_FREEDOM:
        return 1.0
    unexplained = np.square(response - slopes @ terms).sum() / (response @ response)
    return float(betainc((df - rank) / 2, rank / 2, min(unexplained, 1)))
