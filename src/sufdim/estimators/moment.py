"""The estimator that decomposes a registered operator, from rows, batches or pooled moments."""

from collections.abc import Iterable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from sufdim.checks import report_influential_rows
from sufdim.data import Sample, WeightType, detect_clusters, validate_sample
from sufdim.estimators.base import FittedSubspace, SubspaceEstimator, warn_findings
from sufdim.estimators.inference import InferenceMixin
from sufdim.estimators.inputs import ColumnSchema, fit_schema
from sufdim.estimators.pooled import PooledMoments, accumulate_pool
from sufdim.inference import (
    CoordinateTester,
    DimensionCurve,
    DimensionTest,
    DimensionTestMethod,
    Replicates,
    SliceSensitivity,
    check_same_moments,
    choose_components,
    compute_augmentation,
    compute_ladle,
    compute_slice_sensitivity,
    has_dependent_censoring,
    make_coordinate_tester,
    run_bootstrap,
    run_dimension_test,
)
from sufdim.moments import (
    RequiredMoments,
    ShrinkageAmount,
    Slicing,
    check_response_supported,
    compute_mean_and_covariance,
)
from sufdim.operators import OPERATORS, Operator, OperatorFit, fit_operator
from sufdim.streaming import (
    MomentPool,
    PoolRequest,
    Source,
    fit_source,
    is_dask_collection,
    summarize_pool,
)
from sufdim.utils.errors import Finding, InputError, Message
from sufdim.utils.parallel import limit_blas_threads_if_tall
from sufdim.utils.types import FloatArray
from sufdim.utils.validation import validate_random_state


class InsufficientBatchesError(InputError, NotFittedError):
    """The batches passed to `partial_fit` so far do not determine a fit."""


def _supports_batches(estimator: MomentEstimator) -> bool:
    return RequiredMoments.PRECISION not in estimator._get_operator().required_moments


class MomentEstimator(InferenceMixin, SubspaceEstimator):
    """An estimator whose directions are the leading eigenvectors of a registered operator."""

    _operator_name: ClassVar[str]
    _fit: OperatorFit
    _pool: MomentPool | None = None
    _batch_error: Message | None = None  # why the pool could not be fitted

    def __init__(
        self,
        n_components: int | Literal["auto"] = "auto",
        *,
        shrinkage: ShrinkageAmount | None = None,
        weight_type: WeightType = "sampling",
        random_state: int = 0,
    ) -> None:
        self.n_components = n_components
        self.shrinkage = shrinkage
        self.weight_type = weight_type
        self.random_state = random_state

    @property
    def operator_(self) -> FloatArray:
        """The p x p matrix in the coordinates Z = Σ^(-1/2) (X - μ)."""
        self._check_fitted()
        return self._fit.whitened_moments.whitening.to_symmetric_coordinates(self._fit.matrix)

    @available_if(_supports_batches)  # type: ignore[untyped-decorator]
    def partial_fit(
        self, X: Any, y: Any, sample_weight: ArrayLike | None = None, given: Any = None
    ) -> Self:
        """Add a batch of rows to those of earlier calls or of `fit_moments`, and refit.

        A batch may have any size, and lack any class or stratum. With classes or `slice_edges`,
        and always for PHD and IHT, the operator equals that of `fit` on all the rows. Otherwise
        the slices approximate those of `fit`, whatever the order of the batches. The rows are
        assumed to be independent. The first batch fixes the levels of categorical columns.

        Parameters
        ----------
        X, y, sample_weight, given
            As for `fit`.

        Returns
        -------
        self
            Fitted to all the batches. While they are too few for that, it only accumulates
            them, and `transform` raises an error that gives the reason.
        """
        parameters = self._validate_parameters()
        required, previous = self._get_operator().required_moments, self._pool
        if previous is None:
            slicing = self._get_slicing(parameters)
            request = PoolRequest.from_requirements(required, slicing, is_shareable=False)
            schema, findings = fit_schema(X)
        else:
            request, schema, findings = previous.layout.request, self._schema, []
        encoded = X
        if schema is not None and schema.encoding is not None:
            is_lazy = is_dask_collection(X)
            encoded = schema.encode_lazily(X) if is_lazy else schema.encode_training_rows(X)
        pool = accumulate_pool(request, parameters.weight_type, encoded, y, sample_weight, given)
        if pool is None:
            return self
        if previous is not None:
            self._check_columns(X)
            pool = previous + pool
        check_response_supported(pool.layout.example.response, required)
        if previous is None and self.__sklearn_is_fitted__():
            findings.append(Finding("partial_fit_restart"))
        if previous is None and self._needs_rows(parameters) and not is_dask_collection(X):
            options: dict[str, Any] = {"weight_type": parameters.weight_type, "is_batch": True}
            if detect_clusters(validate_sample(encoded, y, sample_weight, given, **options))[1]:
                findings.append(Finding("dependence_ignored.batches"))
        warn_findings(findings)
        reported = {f.code for f in getattr(self, "findings_", ())} if previous else set()
        fitted, reason = None, None
        try:
            fitted = self._fit_pool(pool, parameters)
        except InputError as error:
            reason = Message(error.key, **error.fields)
        schema = schema or ColumnSchema.from_predictors(pool.layout.example.predictors)
        self._set_fitted_attributes(parameters, schema, fitted, _pool=pool, _batch_error=reason)
        warn_findings(f for f in getattr(self, "findings_", ()) if f.code not in reported)
        return self

    @available_if(_supports_batches)  # type: ignore[untyped-decorator]
    def fit_moments(self, moments: PooledMoments) -> Self:
        """Fit to the rows that `moments` summarizes.

        Parameters
        ----------
        moments : PooledMoments
            From `compute_moments` or `load_moments`, or a sum of such.

        Returns
        -------
        self
        """
        if not isinstance(moments, PooledMoments):
            raise InputError("invalid_moments", type_name=type(moments).__name__)
        parameters = self._validate_parameters()
        pool = moments.pool
        schema = ColumnSchema.from_predictors(pool.layout.example.predictors)
        self._set_fitted_attributes(
            parameters, schema, self._fit_pool(pool, parameters), _pool=pool
        )
        warn_findings(self.findings_)
        return self

    def dimension_test(
        self,
        X: Any,
        y: Any,
        method: DimensionTestMethod = "general",
        *,
        groups: Any = None,
        max_dimension: int | None = None,
        n_permutations: int = 200,
        random_state: int = 0,
        sample_weight: ArrayLike | None = None,
        given: Any = None,
        event: Any = None,
    ) -> DimensionTest:
        """Test each dimension against a larger one. Entry k of the result tests d = k.

        Parameters
        ----------
        X, y, sample_weight, given, event
            As passed to `fit`.
        method : {"general", "normal", "permutation"}, default "general"
            "general" needs only the operator's conditions. "normal" is the textbook chi-square
            test for normal predictors. "permutation" needs the other directions to be
            independent of the active ones.
        groups : array-like of shape (n,), optional
            Labels of clusters of dependent rows. "normal" refuses them.
        max_dimension : int, optional
            The last dimension to test: by default 9, or 3 for permutations.
        n_permutations : int, default 200
        random_state : int, default 0

        References
        ----------
        Li, K.-C. (1991). Sliced inverse regression for dimension reduction. Journal of the
        American Statistical Association 86, 316-342.

        Bura, E. and Yang, J. (2011). Dimension estimation in sufficient dimension reduction: a
        unifying approach. Journal of Multivariate Analysis 102, 130-142.

        Examples
        --------
        >>> import numpy as np, sufdim
        >>> X = np.random.default_rng(0).exponential(size=(1000, 4))
        >>> y = (X[:, 0] - 1) ** 2
        >>> sufdim.SAVE().fit(X, y).dimension_test(X, y).estimate()
        1
        """
        seed = validate_random_state(random_state)
        sample = self._validate_training_data(X, y, sample_weight, given, groups, event)
        if method == "normal" and groups is None and sample.clusters is not None:
            warn_findings([Finding("dependence_ignored")])
            sample = replace(sample, clusters=None, is_serial=False)
        return run_dimension_test(self._fit, sample, method, max_dimension, n_permutations, seed)

    def ladle(
        self,
        X: Any,
        y: Any,
        *,
        groups: Any = None,
        n_resamples: int = 200,
        random_state: int = 0,
        sample_weight: ArrayLike | None = None,
        given: Any = None,
        event: Any = None,
    ) -> DimensionCurve:
        """Estimate the dimension from the eigenvalues and from how the eigenvectors resample.

        It cannot choose all p dimensions. The parameters are those of `stability`.

        References
        ----------
        Luo, W. and Li, B. (2016). Combining eigenvalues and variation of eigenvectors for order
        determination. Biometrika 103, 875-887.

        Examples
        --------
        >>> import numpy as np, sufdim
        >>> X = np.random.default_rng(0).normal(size=(1000, 5))
        >>> y = X[:, 0] * X[:, 1]
        >>> sufdim.PHD().fit(X, y).ladle(X, y).estimate()
        2
        """
        seed = validate_random_state(random_state)
        sample = self._validate_training_data(X, y, sample_weight, given, groups, event)
        return compute_ladle(self._fit, sample, n_resamples, random_state=seed)

    def augmentation(
        self,
        X: Any,
        y: Any,
        *,
        groups: Any = None,
        n_repeats: int = 10,
        random_state: int = 0,
        sample_weight: ArrayLike | None = None,
        given: Any = None,
        event: Any = None,
    ) -> DimensionCurve:
        """Estimate the dimension by adding predictors of pure noise.

        Parameters
        ----------
        X, y, sample_weight, given, event
            As passed to `fit`.
        groups : array-like of shape (n,), optional
            Labels of clusters of dependent rows.
        n_repeats : int, default 10
            The number of independent draws of the noise predictors.
        random_state : int, default 0

        References
        ----------
        Luo, W. and Li, B. (2021). On order determination by predictor augmentation. Biometrika
        108, 557-574.

        Examples
        --------
        >>> import numpy as np, sufdim
        >>> X = np.random.default_rng(1).normal(size=(1000, 5))
        >>> y = X[:, 0] * X[:, 1]
        >>> sufdim.PHD().fit(X, y).augmentation(X, y).estimate()
        2
        """
        seed = validate_random_state(random_state)
        sample = self._validate_training_data(X, y, sample_weight, given, groups, event)
        return compute_augmentation(self._fit, sample, self._refit_operator, n_repeats, seed)

    def slice_sensitivity(
        self,
        X: Any,
        y: Any,
        n_slices: Iterable[int] | None = None,
        *,
        groups: Any = None,
        sample_weight: ArrayLike | None = None,
        given: Any = None,
        event: Any = None,
    ) -> SliceSensitivity:
        """Refit with other numbers of slices, and compare the dimension and the subspace.

        Parameters
        ----------
        X, y, sample_weight, given, event
            As passed to `fit`.
        n_slices : list of int, optional
            By default six numbers from 3 to 20.
        groups : array-like of shape (n,), optional
            Labels of clusters of dependent rows.

        References
        ----------
        Li, K.-C. (1991). Sliced inverse regression for dimension reduction. Journal of the
        American Statistical Association 86, 316-342.

        Examples
        --------
        >>> import numpy as np, sufdim
        >>> X = np.random.default_rng(0).normal(size=(500, 4))
        >>> y = np.exp(X[:, 0] + X[:, 1])
        >>> sufdim.SIR().fit(X, y).slice_sensitivity(X, y, [5, 20]).dimension
        array([1, 1])
        """
        sample = self._validate_training_data(X, y, sample_weight, given, groups, event)
        required, seed = self._fit.operator.required_moments, self._parameters.random_state
        if not required.has_slices or RequiredMoments.ORDER in required:
            raise InputError("no_slice_count", title=self._fit.operator.title)
        return compute_slice_sensitivity(self._fit, sample, self.n_components_, n_slices, seed)

    def _get_operator(self) -> Operator:
        return OPERATORS[self._operator_name]

    def _get_slicing(self, parameters: SimpleNamespace) -> Slicing:
        values = vars(parameters)
        slicing = Slicing(values.get("n_slices", "auto"), values.get("slice_edges"))
        return self._get_operator().resolve_slicing(slicing)

    def _needs_rows(self, parameters: SimpleNamespace) -> bool:
        return parameters.n_components is None

    def _fit_rows(
        self, sample: Sample, y: Any, given: Any, parameters: SimpleNamespace
    ) -> FittedSubspace:
        slicing = self._get_slicing(parameters)
        with limit_blas_threads_if_tall(sample.n_rows, sample.predictors.n_columns):
            fit = fit_operator(self._get_operator(), sample, slicing, parameters.shrinkage)
            fitted = _select_directions(fit, sample, parameters)
            fit, count = fitted.attributes["_fit"], len(fitted.components)
            finding = report_influential_rows(
                fit, sample, count, slicing, parameters.shrinkage, parameters.random_state
            )
        return fitted if finding is None else fitted.extend([finding])

    def _fit_source(
        self, source: Source, y: Any, given: Any, parameters: SimpleNamespace
    ) -> FittedSubspace:
        slicing = self._get_slicing(parameters)
        fit = fit_source(self._get_operator(), source, slicing, parameters.shrinkage)
        sample = source.sample if self._needs_rows(parameters) else None
        return _select_directions(fit, sample, parameters)

    def _fit_pool(self, pool: MomentPool, parameters: SimpleNamespace) -> FittedSubspace:
        operator, slicing = self._get_operator(), self._get_slicing(parameters)
        moments = summarize_pool(pool, operator.required_moments, slicing, parameters.shrinkage)
        return _select_directions(OperatorFit(operator, moments), None, parameters)

    def _refit_operator(self, sample: Sample) -> OperatorFit:
        slicing = self._get_slicing(self._parameters)
        return fit_operator(self._fit.operator, sample, slicing, self._parameters.shrinkage)

    def _check_fitted(self) -> None:
        if self._batch_error is not None:
            raise InsufficientBatchesError("insufficient_batches", reason=self._batch_error)
        super()._check_fitted()

    def _check_training_data(self, sample: Sample) -> None:
        check_same_moments(self._fit.whitened_moments, sample)

    def _resolve_dependence(self, sample: Sample) -> tuple[Sample, list[Finding]]:
        # Copies stay separate rows, as they are in the fitted moments.
        return detect_clusters(sample)

    def _reconstruct_predictors(self, scores: FloatArray) -> FloatArray:
        moments = self._fit.whitened_moments
        loadings = moments.whitening.loadings
        covariance = compute_mean_and_covariance(moments.moments.products)[1]
        score_loadings = self.components_ @ loadings.T @ covariance @ loadings
        return np.asarray(self.mean_ + scores @ score_loadings)

    def _make_coordinate_tester(
        self, sample: Sample, dimension: int | None, is_refit: bool = False
    ) -> CoordinateTester:
        fit = self._refit_operator(sample) if is_refit else self._fit
        return make_coordinate_tester(fit, sample, dimension, self._parameters.random_state)

    def _draw_replicates(self, sample: Sample, n_resamples: int, random_state: int) -> Replicates:
        return run_bootstrap(
            self._fit, sample, self.n_components_, n_resamples, random_state=random_state
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        required = self._get_operator().required_moments
        tags.target_tags.multi_output = required.has_slices
        return tags


class SlicedEstimator(MomentEstimator):
    """A `MomentEstimator` with the parameters of the slices."""

    def __init__(
        self,
        n_components: int | Literal["auto"] = "auto",
        n_slices: int | Literal["auto"] = "auto",
        *,
        slice_edges: ArrayLike | None = None,
        shrinkage: ShrinkageAmount | None = None,
        weight_type: WeightType = "sampling",
        random_state: int = 0,
    ) -> None:
        super().__init__(
            n_components, shrinkage=shrinkage, weight_type=weight_type, random_state=random_state
        )
        self.n_slices = n_slices
        self.slice_edges = slice_edges


def _select_directions(
    fit: OperatorFit, sample: Sample | None, parameters: SimpleNamespace
) -> FittedSubspace:
    """Keep the leading directions. Without a sample, the moments alone determine their number."""
    dimension, findings = parameters.n_components, list[Finding]()
    if dimension is None:
        if sample is not None:
            sample, findings = detect_clusters(sample)
        dimension, notes = choose_components(fit, sample, parameters.random_state)
        findings += notes
        if dimension and sample is not None and has_dependent_censoring(fit, sample):
            findings.append(Finding("dependent_censoring.dimension", title=fit.operator.title))
    if fit.weighting is not None:
        fit = replace(fit, dimension=max(dimension, 1))
    components, moments = fit.compute_components(max(dimension, 1)), fit.whitened_moments
    attributes = {
        "_fit": fit,
        "eigenvalues_": fit.get_padded_eigenvalues(),
        "shrinkage_": 0.0 if moments.shrinkage is None else moments.shrinkage.amount,
    }
    if moments.n_slices:
        attributes["n_slices_"] = moments.n_slices
    return FittedSubspace(
        moments.whitening.mean, components, dimension, [*moments.findings, *findings], attributes
    )
