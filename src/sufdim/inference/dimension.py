"""Sequential tests of the number of directions."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from scipy.special import chdtrc

from sufdim.data import Sample
from sufdim.inference.censoring import check_independent_censoring, is_censored
from sufdim.inference.hypotheses import DEFAULT_LEVEL, make_response_hypotheses, remove_shrinkage
from sufdim.inference.permutation import run_permutation_tests
from sufdim.inference.resampling import get_response_variance
from sufdim.moments import RequiredMoments
from sufdim.operators import OperatorFit
from sufdim.utils.errors import InputError, Message
from sufdim.utils.progress import track_progress
from sufdim.utils.results import ResultTable, to_json_value
from sufdim.utils.types import FloatArray, IntArray
from sufdim.utils.validation import (
    validate_choice,
    validate_integer,
    validate_probability,
    validate_random_state,
    validate_resample_count,
)
lazy from sufdim.operators import IREWeighting

DimensionTestMethod = Literal["general", "normal", "permutation"]

DEFAULT_MAX_DIMENSION = {"general": 9, "normal": 9, "permutation": 3}


@dataclass(frozen=True, repr=False, eq=False)
class DimensionTest(ResultTable):
    """Tests of the number of directions. Entry k tests d = k against d > k.

    Attributes
    ----------
    dimension, statistic, p_value : ndarray
    expected : ndarray
        The mean of the statistic if d = k; under normal theory, its degrees of freedom.
    operator, method : str
    cap : int or None
        The largest rank that the slices or classes allow, if the predictors allow a larger one.

    References
    ----------
    .. [1] Li, K.-C. (1991). Sliced inverse regression for dimension reduction. Journal of the
       American Statistical Association, 86, 316-342.
    .. [2] Li, K.-C. (1992). On principal Hessian directions for data visualization and dimension
       reduction: another application of Stein's lemma. Journal of the American Statistical
       Association, 87(420).
    .. [3] Shao, Y., Cook, R. D. and Weisberg, S. (2007). Marginal tests with sliced average
       variance estimation. Biometrika, 94, 285-296.
    """

    dimension: IntArray
    statistic: FloatArray
    expected: FloatArray
    p_value: FloatArray
    operator: str
    method: DimensionTestMethod
    cap: int | None

    def estimate(self, level: float = DEFAULT_LEVEL) -> int:
        """Return the first dimension that is not rejected at this `level`."""
        return int(np.cumprod(self.p_value <= validate_probability("level", level)).sum())

    @property
    def capped(self) -> bool:
        """Whether the slices or classes are too few to show a further direction."""
        return self.estimate() == self.cap

    def format_caption(self) -> str:
        message = Message(
            "dimension_test_caption",
            operator=self.operator,
            method=self.method,
            level=DEFAULT_LEVEL,
            dimension=self.estimate(),
            is_lower_bound=self.estimate() == len(self.dimension),
            is_capped=self.capped,
        )
        return str(message)

    def get_columns(self) -> dict[str, Any]:
        return {
            "dimension": self.dimension,
            "statistic": self.statistic,
            "df" if self.method == "normal" else "expected": self.expected,
            "p_value": self.p_value,
        }

    def to_dict(self) -> dict[str, Any]:
        fields = {
            "dimension": self.dimension,
            "statistic": self.statistic,
            "expected": self.expected,
            "p_value": self.p_value,
            "operator": self.operator,
            "method": self.method,
            "cap": self.cap,
        }
        return dict(to_json_value(fields))


def run_dimension_test(
    fit: OperatorFit,
    sample: Sample,
    method: DimensionTestMethod = "general",
    max_dimension: int | None = None,
    n_permutations: int = 200,
    random_state: int = 0,
) -> DimensionTest:
    """Test each dimension from 0 to `max_dimension`, or as far as the operator allows."""
    method = validate_choice("method", method, get_args(DimensionTestMethod))
    requested = DEFAULT_MAX_DIMENSION[method] if max_dimension is None else max_dimension
    count = min(validate_integer("max_dimension", requested, 0, 10_000) + 1, fit.max_rank)
    ranks, seed = np.arange(count), validate_random_state(random_state)
    description = (fit.operator.title, method, get_slice_rank_limit(fit))
    check_independent_censoring(fit, sample)
    if method == "normal":
        if sample.clusters is not None:
            raise InputError("no_normal_test.clusters")
        if is_censored(sample):
            raise InputError("no_normal_test.censored")
        statistics, df = _compute_normal_theory(fit, ranks)
        return DimensionTest(ranks, statistics, df * 1.0, chdtrc(df, statistics), *description)
    if method == "general":
        fit = remove_shrinkage(fit, sample)
        hypotheses = make_response_hypotheses(fit, sample, count, seed)
        steps = track_progress(ranks.tolist(), "Testing dimensions")
        tests = [hypotheses.test_rank(rank) for rank in steps]
    else:
        permutation_count = validate_resample_count("n_permutations", n_permutations)
        rng = np.random.default_rng(seed)
        tests = run_permutation_tests(fit, sample, ranks.tolist(), permutation_count, rng)
    statistics, expected, p_values, _ = np.array(tests).T
    return DimensionTest(ranks, statistics, expected, p_values, *description)


def get_slice_rank_limit(fit: OperatorFit) -> int | None:
    """Return the largest rank that the slices allow, if the predictors allow a larger one."""
    return fit.max_rank if fit.max_rank < fit.whitened_moments.whitening.rank else None


def _compute_normal_theory(fit: OperatorFit, ranks: IntArray) -> tuple[FloatArray, IntArray]:
    """Return the textbook chi-square statistic and its degrees of freedom for each rank."""
    whitened, required = fit.whitened_moments, fit.operator.required_moments
    if not fit.operator.has_normal_theory:
        raise InputError("no_normal_test", operator=fit.operator.title)
    if not whitened.is_plain:
        raise InputError("no_normal_test.options", operator=fit.operator.title)
    n, trailing = whitened.effective_size, whitened.whitening.rank - ranks
    symmetric_df = np.asarray(trailing * (trailing + 1) // 2)
    if RequiredMoments.SLICE_COVARIANCES in required:
        z, vectors = whitened.standardized, fit.eigenvectors
        differences = vectors.T @ (z.covariance - z.covariances) @ vectors
        squares = np.tensordot(z.proportions, differences**2, 1)
        sums = [squares[rank:, rank:].sum() for rank in ranks]
        return n / 2 * np.array(sums), whitened.n_contrasts * symmetric_df
    if (variance := get_response_variance(fit)) is not None:
        return (n - 1) / (2 * variance) * _sum_tails(fit.eigenvalues**2)[ranks], symmetric_df
    df = trailing * (whitened.n_contrasts - ranks)
    if RequiredMoments.PRECISION in required:
        # The minimum discrepancy needs no normality, but very many rows.
        discrepancy = IREWeighting(whitened).discrepancy
        minima = [discrepancy.minimize(rank)[1] for rank in ranks]
        return np.array(minima), df
    return n * _sum_tails(np.abs(fit.eigenvalues))[ranks], df


def _sum_tails(values: FloatArray) -> FloatArray:
    return values[::-1].cumsum()[::-1]
