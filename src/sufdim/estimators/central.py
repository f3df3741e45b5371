"""The estimator that needs neither the linearity nor the constant variance condition."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Literal

from sufdim.central import (
    MAX_DIMENSION,
    FitOptions,
    SubspaceFit,
    apply_spline,
    estimate_uncertainty,
    fit_central_subspace,
)
from sufdim.data import Sample, WeightType, check_sample_size
from sufdim.estimators.base import FittedSubspace, SubspaceEstimator
from sufdim.estimators.inference import InferenceMixin
from sufdim.estimators.parameters import CENTRAL_VALIDATORS
from sufdim.inference import CoordinateTester, Replicates
from sufdim.utils.errors import InputError
from sufdim.utils.types import FloatArray
from sufdim.utils.validation import validate_integer, validate_resample_count


class CentralSubspace(InferenceMixin, SubspaceEstimator):
    """The fewest directions of X that carry all its information on y, with nothing to tune.

    It finds effects on the mean, the spread and the shape of the response by penalized likelihood,
    and needs neither the linearity nor the constant variance condition. There may be more
    predictors than rows. Time is linear in the number of rows.

    Parameters
    ----------
    n_components : int or "auto", default "auto"
        Directions to keep. "auto" estimates the dimension from marginal likelihoods.
    max_components : int, default 5
        The largest dimension that "auto" may choose, at most 8. It warns if signal is left.
    shrinkage : float or "auto", default "auto"
        "auto" learns a prior on the standardized coefficients, which may be sparse or dense. A
        number from 0 to 1 gives a normal prior, isotropic after whitening by a covariance that is
        shrunk so far towards its diagonal. With 0 the fit is equivariant under affine maps of X.
    spline_transform : bool or "auto", default False
        Fit a smooth curve for each continuous predictor together with the directions. "auto"
        keeps the curves only if they fit clearly better.
    weight_type : {"sampling", "frequency"}, default "sampling"
        A frequency weight of k is k independent rows. Sampling weights have no scale.
    random_state : int, default 0
        Seeds the subsample on which more than 3,000 rows are searched. The fit ends on all rows.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, p)
        The directions, in the units of X, the most important first.
    dimension_ : int
        The estimated dimension under "auto", which may be 0; otherwise n_components.
    path_ : DimensionPath
        The fit, the evidence and the directions at each dimension that was tried.
    spline_ : SplineTransform or None
        The curves that `transform` applies before `components_`; None if all are linear.
    findings_ : tuple
        Each warning of the fit, with a code and a message.

    References
    ----------
    .. [1] T. Minka (2001). Expectation propagation for approximate Bayesian inference. The source
       of the approximation to the prior on the directions.

    Examples
    --------
    >>> import numpy as np, sufdim
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(400, 5))
    >>> y = X[:, 0] ** 2 + 0.2 * np.exp(X[:, 1]) * rng.normal(size=400)
    >>> fit = sufdim.CentralSubspace().fit(X, y)
    >>> fit.dimension_
    2
    >>> bool(sufdim.principal_angles(fit.components_, np.eye(5)[:2]).max() < 10)
    True
    """

    _fit: SubspaceFit
    _validators = CENTRAL_VALIDATORS

    def __init__(
        self,
        n_components: int | Literal["auto"] = "auto",
        *,
        max_components: int = 5,
        shrinkage: float | Literal["auto"] = "auto",
        spline_transform: bool | Literal["auto"] = False,
        weight_type: WeightType = "sampling",
        random_state: int = 0,
    ) -> None:
        self.n_components = n_components
        self.max_components = max_components
        self.shrinkage = shrinkage
        self.spline_transform = spline_transform
        self.weight_type = weight_type
        self.random_state = random_state

    def _fit_sample(self, sample: Sample, parameters: SimpleNamespace) -> FittedSubspace:
        options = FitOptions(
            parameters.n_components,
            parameters.max_components,
            parameters.shrinkage,
            parameters.spline_transform,
            parameters.random_state,
        )
        fit = fit_central_subspace(sample, options)
        attributes = {"_fit": fit, "path_": fit.path, "spline_": fit.spline}
        return FittedSubspace(fit.mean, fit.directions, fit.dimension, fit.findings, attributes)

    def _make_coordinate_tester(
        self, sample: Sample, dimension: int | None, is_refit: bool = False
    ) -> CoordinateTester:
        fit = self._fit
        check_sample_size(sample)
        if dimension is not None:
            validate_integer("dimension", dimension, 1, min(len(fit.basis), MAX_DIMENSION))
        if is_refit and fit.spline is not None:
            raise InputError("elimination_with_curves")
        count = dimension or min(fit.dimension, sample.predictors.n_columns) or None
        # Shrinkage would bias the tested coefficients towards zero.
        options = replace(fit.options, n_components=count, shrinkage=0, spline_transform=False)
        sample = apply_spline(sample, fit.spline)
        if is_refit or fit.options.dictionary_shrinkage != 0 or count != (fit.dimension or None):
            fit = fit_central_subspace(sample, options)
        uncertainty = estimate_uncertainty(fit, sample)

        def test_coordinates(tested: FloatArray) -> tuple[float, float]:
            if not fit.dimension:
                return 0.0, 1.0
            statistic, _, p_value = uncertainty.test_coordinates(tested)
            return statistic, p_value

        return CoordinateTester(
            sample.predictors.names, fit.get_whitening(), test_coordinates, dimension
        )

    def _draw_replicates(self, sample: Sample, n_resamples: int, random_state: int) -> Replicates:
        fit, count = self._fit, validate_resample_count("n_resamples", n_resamples)
        if not fit.dimension:
            raise InputError("no_direction_to_resample")
        bases = estimate_uncertainty(fit, sample).draw_bases(count, random_state)
        return Replicates(fit.get_whitening(), sample.predictors.names, fit.basis, bases)
