"""The baseline levels of categorical predictors, which indicator coding leaves without a column.

Under a prior on the coefficients, an effect of the baseline alone would need all other levels to
move together. The fit would then treat the rows of that level as outliers.
"""

import numpy as np

from sufdim.utils.types import BoolArray, FloatArray


def find_baseline_contrasts(z: FloatArray, is_binary: BoolArray) -> FloatArray:
    """Return the (q, k) combinations of centered predictors that indicate a baseline level.

    A factor is a run of adjacent binary predictors that mark disjoint sets of rows. A baseline that
    holds most rows is left out, since it fixes the intercept.
    """
    contrasts, stop = [], 0
    for start in np.flatnonzero(is_binary).tolist():
        if start < stop:
            continue
        runs = (_scan_levels(z[start:], is_binary[start:], sign) for sign in (1, -1))
        signs, baseline_count = max(runs, key=lambda run: (len(run[0]), run[1]))
        stop = start + len(signs)
        if len(signs) > 1 and 0 < 2 * baseline_count < z.shape[1]:
            contrasts.append(np.pad(np.negative(signs), (start, len(z) - stop)))
    return np.reshape(contrasts, (-1, len(z))).T


def _scan_levels(z: FloatArray, is_binary: BoolArray, first_sign: int) -> tuple[list[int], int]:
    """Return the sign that marks a level in each leading predictor, and the rows left unmarked."""
    signs: list[int] = []
    is_marked = np.zeros(z.shape[1], dtype=bool)
    for values, flag in zip(z, is_binary, strict=True):
        # A level has no row in common with earlier ones, so all of those lie on its other side.
        sign = (-1 if values[is_marked.argmax()] > 0 else 1) if signs else first_sign
        if not flag or (is_marked & (is_level := (values > 0) == (sign > 0))).any():
            break
        is_marked |= is_level
        signs.append(sign)
    return signs, int(np.count_nonzero(~is_marked))
