"""A regressor and a classifier that predict from the central subspace."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import column_or_1d

from sufdim.central import FitOptions, PredictiveModel, build_model, fit_central_subspace
from sufdim.data import (
    PredictorMatrix,
    Response,
    Sample,
    WeightType,
    check_lengths,
    encode_labels,
    validate_sample,
)
from sufdim.estimators.base import FittedSubspace, Strata, SubspaceEstimator, warn_findings
from sufdim.estimators.inputs import encode_strata, get_column_names, list_strata
from sufdim.streaming import is_dask_collection
from sufdim.utils.errors import Finding, InputError
from sufdim.utils.types import AnyArray, FloatArray
from sufdim.utils.validation import validate_probability
lazy from sufdim.evaluation import HeldOutLoss


class SubspacePredictor(SubspaceEstimator):
    """The central subspace, with a model of the response given the scores."""

    model_: PredictiveModel
    strata_: tuple[tuple[Any, ...], ...] | None
    strata_names_: tuple[str, ...] | None

    def __init__(
        self,
        n_components: int | Literal["auto"] = "auto",
        *,
        max_components: int = 5,
        shrinkage: float | Literal["auto"] = "auto",
        spline_transform: bool | Literal["auto"] = "auto",
        weight_type: WeightType = "sampling",
        random_state: int = 0,
    ) -> None:
        self.n_components = n_components
        self.max_components = max_components
        self.shrinkage = shrinkage
        self.spline_transform = spline_transform
        self.weight_type = weight_type
        self.random_state = random_state

    def _prepare_sample(self, sample: Sample, y: Any, given: Any) -> tuple[Sample, dict[str, Any]]:
        if given is None or sample.strata is None:
            return sample, {"strata_": None, "strata_names_": None}
        # A stratum without weight, or absent from a Dask sample, has no model.
        labels, (present, codes) = list_strata(given), np.unique(sample.strata, return_inverse=True)
        strata = tuple(labels[code] for code in present)
        attributes = {"strata_": strata, "strata_names_": get_column_names(given)}
        return replace(sample, strata=codes), attributes

    def _fit_sample(self, sample: Sample, parameters: SimpleNamespace) -> FittedSubspace:
        options = FitOptions(
            n_components=parameters.n_components,
            max_components=parameters.max_components,
            shrinkage=parameters.shrinkage,
            spline_transform=parameters.spline_transform,
            random_state=parameters.random_state,
        )
        fit = fit_central_subspace(sample, options)
        attributes = {"model_": build_model(fit, sample), "spline_": fit.spline, "path_": fit.path}
        return FittedSubspace(fit.mean, fit.directions, fit.dimension, fit.findings, attributes)

    def _check_given(self, given: Any) -> None:
        self._check_fitted()
        if (given is None) != (self.strata_ is None):
            raise InputError("given_mismatch.missing" if given is None else "given_mismatch.extra")
        names = get_column_names(given)
        if names and self.strata_names_ and names != self.strata_names_:
            raise InputError("given_mismatch.names", actual=names, expected=self.strata_names_)

    def _encode_strata(self, given: Any, X: Any) -> Strata:
        if self.strata_ is None:
            return None
        codes = encode_strata(given, self.strata_)
        check_lengths(X.n_rows if isinstance(X, PredictorMatrix) else len(X), {"given": codes})
        if n_unseen := int(np.count_nonzero(codes < 0)):
            warn_findings([Finding("unseen_levels.strata", n_rows=n_unseen)])
        return codes

    def _apply_model(
        self, predict: Callable[..., FloatArray], predictors: PredictorMatrix, strata: Strata
    ) -> FloatArray:
        """Call a method of the model. A row of an unseen stratum gets NaN."""
        if self.encoding_ is None:
            predictors.check_finite()
        if strata is None:
            return predict(predictors)
        predictions = np.array(predict(predictors, strata=np.maximum(strata, 0)))
        predictions[strata < 0] = np.nan
        return predictions


class SubspaceRegressor(RegressorMixin, SubspacePredictor):
    """Predict the mean and the quantiles of a numeric response from a few scores per row.

    It fits the directions as `CentralSubspace` does, together with the distribution of y given
    the scores. At dimension 0 it predicts the marginal distribution.

    Parameters
    ----------
    n_components : int or "auto", default "auto"
        Directions to keep. "auto" estimates the dimension.
    max_components : int, default 5
        The largest dimension that "auto" may select.
    shrinkage : float or "auto", default "auto"
        As for `CentralSubspace`.
    spline_transform : bool or "auto", default "auto"
        Fit a smooth transformation of each continuous predictor together with the directions.
        "auto" keeps the predictors linear unless the transformations fit better.
    weight_type : {"sampling", "frequency"}, default "sampling"
        As for `SIR`.
    random_state : int, default 0
        Seeds the subsample on which large data are searched.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, p)
        The directions, over the encoded predictors after `spline_`.
    dimension_ : int
        The number of scores that the predictions use, which may be 0.
    spline_ : SplineTransform or None
        The transformations of the predictors; None if all are linear.
    model_ : PredictiveModel
        The distribution of y given the scores.
    strata_ : tuple or None
        The labels of each stratum of `given`.
    findings_ : tuple
        Each warning of the fit, with a code and a message.

    References
    ----------
    Xia, Y., Tong, H., Li, W. K. and Zhu (2002). Adaptive estimation of dimension reduction space.
    Journal of the Royal Statistical Society B 64, 363. It also fits directions and link jointly.

    Examples
    --------
    >>> import numpy as np, sufdim
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 4))
    >>> y = (X[:, 0] + X[:, 1]) ** 2 + 0.3 * rng.normal(size=500)
    >>> model = sufdim.SubspaceRegressor().fit(X, y)
    >>> model.dimension_, model.predict([[1, 1, 0, 0]]).round()
    (1, array([4.]))
    >>> model.predict_quantiles(X, [0.05, 0.95]).shape
    (500, 2)
    """

    def predict(self, X: Any, given: Any = None) -> Any:
        """Predict the conditional mean, on the scale of y.

        For a censored response it is the mean restricted to the follow-up period.

        Parameters
        ----------
        X : array-like or data frame of shape (n, p)
            In memory, or on Dask for a lazy result.
        given : array-like of shape (n,) or (n, m), optional
            The strata, if `fit` had them.

        Returns
        -------
        ndarray of shape (n,) or (n, k)
            NaN for a row with an unseen category or stratum.
        """
        self._check_given(given)
        count = len(self.model_.links)
        names = None if count == 1 else [f"y{index}" for index in range(count)]
        return self._map_rows(SubspaceRegressor._predict_mean, X, names, given)

    def predict_quantiles(self, X: Any, quantiles: ArrayLike, given: Any = None) -> Any:
        """Predict conditional quantiles, which never cross.

        For a censored response, a quantile beyond the follow-up is infinite.

        Parameters
        ----------
        X, given
            As for `predict`.
        quantiles : float or array-like of shape (q,)
            Levels between 0 and 1.

        Returns
        -------
        ndarray of shape (n, q), or (n, k, q) for k responses
            For a Dask frame, k q columns.
        """
        self._check_given(given)
        levels = [validate_probability("quantiles", q) for q in np.ravel(quantiles).tolist()]
        if not levels:
            raise InputError("invalid_probability", name="quantiles", value=quantiles)
        count = len(self.model_.links)
        prefixes = [""] if count == 1 else [f"y{index}_" for index in range(count)]
        names = [f"{prefix}q{level:g}" for prefix in prefixes for level in levels]
        predict = partial(SubspaceRegressor._predict_quantiles, levels=levels)
        result = self._map_rows(predict, X, names, given)
        if count == 1 or hasattr(result, "columns"):
            return result
        return np.stack(
            [result[:, k * len(levels) : (k + 1) * len(levels)] for k in range(count)], axis=1
        )

    def score(
        self, X: Any, y: Any, sample_weight: ArrayLike | None = None, given: Any = None
    ) -> float:
        """Return the R² of `predict`, or Harrell's concordance for a structured survival array."""
        predictions = self.predict(X, given)
        if not (isinstance(y, np.ndarray) and y.dtype.names):
            return float(r2_score(y, predictions, sample_weight=sample_weight))
        sample = validate_sample(np.reshape(predictions, (-1, 1)), y, sample_weight)
        loss = HeldOutLoss([sample])
        losses = loss.compute_losses([sample.predictors.to_array()])
        return (1 + loss.estimate_gain(loss.null_losses, losses).value) / 2

    def _prepare_sample(self, sample: Sample, y: Any, given: Any) -> tuple[Sample, dict[str, Any]]:
        if sample.response.classes is not None:
            raise InputError("wrong_response_type.regressor")
        return super()._prepare_sample(sample, y, given)

    def _predict_mean(self, predictors: PredictorMatrix, strata: Strata) -> FloatArray:
        return self._apply_model(self.model_.predict, predictors, strata)

    def _predict_quantiles(
        self, predictors: PredictorMatrix, strata: Strata, levels: list[float]
    ) -> FloatArray:
        predict = partial(self.model_.predict_quantiles, levels=levels)
        quantiles = self._apply_model(predict, predictors, strata)
        return quantiles.reshape(len(quantiles), -1)


class SubspaceClassifier(ClassifierMixin, SubspacePredictor):
    """Predict class probabilities from a few scores per row.

    It fits the directions as `CentralSubspace` does, together with the probability of each class
    given the scores. At dimension 0 it predicts the class frequencies. The parameters and the
    other attributes are those of `SubspaceRegressor`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels, in the order of the columns of `predict_proba`.

    References
    ----------
    Xia, Y., Tong, H., Li, W. K. and Zhu (2002). Adaptive estimation of dimension reduction space.
    Journal of the Royal Statistical Society B 64, 363. It also fits directions and link jointly.

    Examples
    --------
    >>> import numpy as np, sufdim
    >>> X = np.random.default_rng(0).normal(size=(500, 4))
    >>> y = np.where(abs(X[:, 0] + X[:, 1]) < 1, "inner", "outer")
    >>> model = sufdim.SubspaceClassifier().fit(X, y)
    >>> model.predict([[0, 0, 0, 0], [1, 1, 0, 0]]).tolist()
    ['inner', 'outer']
    """

    classes_: AnyArray

    def predict_proba(self, X: Any, given: Any = None) -> Any:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array-like or data frame of shape (n, p)
            In memory, or on Dask for a lazy result.
        given : array-like of shape (n,) or (n, m), optional
            The strata, if `fit` had them.

        Returns
        -------
        ndarray of shape (n, n_classes)
            NaN for a row with an unseen category or stratum.
        """
        self._check_given(given)
        names = [str(label) for label in self.classes_]
        return self._map_rows(SubspaceClassifier._predict_probabilities, X, names, given)

    def predict(self, X: Any, given: Any = None) -> Any:
        """Predict the most probable class.

        Parameters
        ----------
        X, given
            As for `predict_proba`.

        Returns
        -------
        ndarray of shape (n,)
            None for a row with an unseen category or stratum, which makes the dtype object.
        """
        self._check_given(given)
        has_levels = self.encoding_ is not None or given is not None
        dtype = np.dtype(object) if has_levels else self.classes_.dtype
        return self._map_rows(SubspaceClassifier._predict_labels, X, None, given, dtype)

    def score(
        self, X: Any, y: Any, sample_weight: ArrayLike | None = None, given: Any = None
    ) -> float:
        """Return the accuracy of `predict`."""
        return float(accuracy_score(y, self.predict(X, given), sample_weight=sample_weight))

    def _prepare_sample(self, sample: Sample, y: Any, given: Any) -> tuple[Sample, dict[str, Any]]:
        response = sample.response
        if response.values.ndim > 1 or response.event is not None:
            raise InputError("wrong_response_type.columns")
        if response.classes is None and (response.values % 1).any():
            raise InputError("wrong_response_type.classifier")
        # The sample holds numeric labels as floats, which would round large integers.
        if not is_dask_collection(y):
            labels = column_or_1d(np.asarray(y), warn=True)[sample.get_row_numbers() - 1]
        elif response.classes is None:
            labels = response.values.astype(getattr(y, "dtype", float))
        else:
            labels = np.array(response.classes, dtype=object)[response.values.astype(np.intp)]
        codes = encode_labels(labels, "y")
        classes = labels[np.unique(codes, return_index=True)[1]]
        if len(classes) < 2 <= sample.n_rows:
            raise InputError("constant_response.one_class")
        response = Response(codes.astype(float), tuple(classes.tolist()), len(classes) == 2)
        sample, attributes = super()._prepare_sample(replace(sample, response=response), y, given)
        return sample, {**attributes, "classes_": classes}

    def _predict_probabilities(self, predictors: PredictorMatrix, strata: Strata) -> FloatArray:
        return self._apply_model(self.model_.predict_proba, predictors, strata)

    def _predict_labels(self, predictors: PredictorMatrix, strata: Strata) -> AnyArray:
        probabilities = self._predict_probabilities(predictors, strata)
        labels = self.classes_[probabilities.argmax(axis=1)]
        if (is_unseen := np.isnan(probabilities[:, 0])).any():
            labels = labels.astype(object)
            labels[is_unseen] = None
        return labels

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags
