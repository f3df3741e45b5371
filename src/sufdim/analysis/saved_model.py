"""A fitted reduction and its predictive model, which can be saved and applied to new tables."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sufdim.checks import PowerTransform
from sufdim.data import PredictorMatrix
from sufdim.io import EncodedBlock, PredictorEncoding, ReadOptions, check_not_input, describe_unseen
from sufdim.moments import project_rows
from sufdim.streaming import is_dask_collection
from sufdim.utils.errors import Finding, InputError, SufdimWarning
from sufdim.utils.files import PathLike
from sufdim.utils.serialization import FileFormat, read_stored_array
from sufdim.utils.types import AnyArray, FloatArray
from sufdim.utils.validation import validate_probability
lazy from sufdim.central import PredictiveModel, SplineTransform
lazy from sufdim.io import OutputColumns
lazy from sufdim.streaming import map_rows_lazily

FORMAT = FileFormat("sufdim model", 2)

type BlockFunction = Callable[[EncodedBlock], AnyArray]


@dataclass(frozen=True, eq=False, repr=False)
class Reduction:
    """The map from a table's columns to scores and predictions. It holds no training rows.

    Every method takes a path, a data frame, a dictionary or an array, and the keywords of
    `analyze` on how to read a file. Columns are matched by name, and those of an array by
    position. A Dask collection gives a lazy one. A row with an unseen category, or with a missing
    value that the model does not impute, gives NaN.

    Attributes
    ----------
    components_ : ndarray of shape (max(dimension_, 1), p)
        The directions, over the encoded and transformed `predictors`.
    mean_ : ndarray of shape (p,)
    dimension_ : int
        If it is 0, the one component did not stand out from noise.
    method : str
        Where the directions came from.
    classes_ : tuple or None
        The labels of the columns of `predict_proba`.

    Examples
    --------
    >>> import sufdim
    >>> table = {"a": [1, 2, 4, 3, 7, 5, 8, 6], "b": [2, 1, 1, 5, 3, 8, 4, 4], "y": range(8)}
    >>> model = sufdim.analyze(table, "y", target=["a"]).reduction()
    >>> model.transform({"b": 0, "a": 4.5}).round(6) + 0
    array([[0.]])
    >>> model.predict_quantiles(table, [0.1, 0.9]).shape
    (8, 2)
    """

    encoding: PredictorEncoding
    powers: PowerTransform
    mean_: FloatArray
    components_: FloatArray
    dimension_: int
    method: str
    spline: SplineTransform | None = None
    model: PredictiveModel | None = None
    response_names: tuple[str, ...] = ()
    classes_: tuple[Any, ...] | None = None
    input_paths: tuple[Path, ...] = ()  # what it was fitted to, which `save` must not overwrite
    format_version: int = FORMAT.version

    @property
    def predictors(self) -> tuple[str, ...]:
        """The names of the encoded and transformed predictors; s(x) is a spline of x."""
        curved = () if self.spline is None else self.spline.columns
        names = self.powers.get_labels(self.encoding.names)
        return tuple(f"s({name})" if j in curved else name for j, name in enumerate(names))

    def transform(self, data: Any, **reading: Any) -> Any:
        """Return the scores of new rows, of shape (n, max(dimension_, 1))."""
        return self._apply(self._compute_scores, data, reading, self._name_scores(), False)

    def predict(self, data: Any, **reading: Any) -> Any:
        """Return the conditional mean, of shape (n,) or (n, k), or the most probable class.

        For a censored response it is the mean time within the follow-up. A row without a
        prediction has NaN, or None among text labels.
        """
        self.get_model()
        names = list(self.response_names) if len(self.response_names) > 1 else None
        dtype = object if self._has_text_labels else float
        return self._apply(self._compute_predictions, data, reading, names, True, dtype)

    def predict_proba(self, data: Any, **reading: Any) -> Any:
        """Return the probability of each of `classes_`, of shape (n, classes)."""
        if not self.get_model().n_classes:
            raise InputError("probabilities_need_classes")
        names = [str(label) for label in self.classes_ or ()]
        return self._apply(self._compute_probabilities, data, reading, names, True)

    def predict_quantiles(self, data: Any, quantiles: ArrayLike, **reading: Any) -> Any:
        """Return conditional quantiles, of shape (n, q), or (n, k, q) for k responses.

        For several responses a lazy result has k * q columns, one response after another.
        """
        levels, count = self._validate_quantiles(quantiles), len(self.response_names)
        names = [f"{name}_{level:g}" for name in self.response_names for level in levels]
        result = self._apply(partial(self._compute_quantiles, levels), data, reading, names, True)
        return (
            result
            if count == 1 or is_dask_collection(result)
            else result.reshape(len(result), count, -1)
        )

    def save(self, path: PathLike) -> None:
        """Write the model atomically as versioned JSON."""
        check_not_input(path, self.input_paths)
        predictor = None
        if self.model is not None:
            predictor = {
                "response": self.response_names,
                "classes": self.classes_,
                "model": self.model.to_dict(),
            }
        content = {
            "method": self.method,
            "dimension": self.dimension_,
            "coding": self.encoding.to_dict(),
            "powers": self.powers.to_dict(),
            "spline": None if self.spline is None else self.spline.to_dict(),
            "mean": self.mean_,
            "components": self.components_,
            "predictor": predictor,
        }
        FORMAT.write(path, content)

    def get_model(self) -> PredictiveModel:
        """Return the predictive model, or raise an error that says how to get one."""
        if self.model is None:
            key = "no_predictor.unnamed_strata" if self.method == "target" else "no_predictor"
            key = "no_predictor.version_1" if self.format_version == 1 else key
            raise InputError(key, method=self.method)
        return self.model

    def project(self, predictors: FloatArray) -> FloatArray:
        """Return the scores of (n, p) predictors that are already encoded and power-transformed."""
        curved = predictors if self.spline is None else self.spline.transform(predictors)
        return project_rows(PredictorMatrix(curved), self.mean_, self.components_.T)

    def iterate_scores(
        self, data: Any, reading: ReadOptions, keep: Any, notify: Callable[[Finding], None]
    ) -> Iterator[OutputColumns]:
        """Yield the scores block by block as named columns, after the columns in `keep`."""
        for block in self._iterate_blocks(data, reading, keep, False, notify):
            scores = self._compute_scores(block).T
            yield _join_columns(block, dict(zip(self._name_scores(), scores, strict=True)))

    def iterate_predictions(
        self,
        data: Any,
        reading: ReadOptions,
        keep: Any,
        notify: Callable[[Finding], None],
        interval: float | None = None,
    ) -> Iterator[OutputColumns]:
        """Yield predictions likewise, with class probabilities or a central `interval`."""
        is_classifier = bool(self.get_model().n_classes)
        levels = None
        if interval is not None:
            validate_probability("interval", interval)
            levels = self._validate_quantiles([(1 - interval) / 2, (1 + interval) / 2])
        suffixes = [f"_{name}" * (len(self.response_names) > 1) for name in self.response_names]
        for block in self._iterate_blocks(data, reading, keep, True, notify):
            columns: dict[str, AnyArray] = {}
            if is_classifier:
                probabilities = self._compute_probabilities(block)
                labels = self._select_labels(probabilities)
                is_text = labels.dtype == object
                columns["prediction"] = (
                    np.where(np.isnan(probabilities[:, 0]), "", labels) if is_text else labels
                )
                names = [f"probability_{label}" for label in self.classes_ or ()]
                columns.update(zip(names, probabilities.T, strict=True))
            else:
                means = self._compute_predictions(block).reshape(len(block.values), -1)
                ends = None if levels is None else self._compute_quantiles(levels, block)
                for index, suffix in enumerate(suffixes):
                    columns[f"prediction{suffix}"] = means[:, index]
                    if ends is not None:
                        columns[f"lower{suffix}"] = ends[:, 2 * index]
                        columns[f"upper{suffix}"] = ends[:, 2 * index + 1]
            yield _join_columns(block, columns)

    def _apply(
        self,
        function: BlockFunction,
        data: Any,
        reading: dict[str, Any],
        names: list[str] | None,
        needs_strata: bool,
        dtype: type = float,
    ) -> Any:
        apply = partial(self._apply_eagerly, function, ReadOptions(**reading), needs_strata)
        if is_dask_collection(data):
            return map_rows_lazily(apply, data, names, dtype=dtype)
        return apply(data)

    def _apply_eagerly(
        self, function: BlockFunction, reading: ReadOptions, needs_strata: bool, data: Any
    ) -> AnyArray:
        blocks = self._iterate_blocks(data, reading, None, needs_strata, _emit_warning)
        parts = [function(block) for block in blocks]
        return np.concatenate(parts)

    def _iterate_blocks(
        self,
        data: Any,
        reading: ReadOptions,
        keep: Any,
        needs_strata: bool,
        notify: Callable[[Finding], None],
    ) -> Iterator[EncodedBlock]:
        """Yield encoded blocks, and then report all unseen categories at once."""
        unseen: Counter[tuple[str, str]] = Counter()
        row_count = 0
        for block in self.encoding.iterate_blocks(data, reading, keep, strata=needs_strata):
            unseen.update(block.unseen)
            row_count += block.unseen_count
            yield block
        if row_count:
            notify(describe_unseen(unseen, row_count))

    def _apply_powers(self, block: EncodedBlock) -> FloatArray:
        return self.powers.apply(block.values) if self.powers.powers else block.values

    def _name_scores(self) -> list[str]:
        return [f"score{number}" for number in range(1, len(self.components_) + 1)]

    def _compute_scores(self, block: EncodedBlock) -> FloatArray:
        return self.project(self._apply_powers(block))

    def _compute_predictions(self, block: EncodedBlock) -> AnyArray:
        if self.classes_ is not None:
            return self._select_labels(self._compute_probabilities(block))
        return self.get_model().predict(self._apply_powers(block), block.strata)

    def _compute_probabilities(self, block: EncodedBlock) -> FloatArray:
        return self.get_model().predict_proba(self._apply_powers(block), block.strata)

    def _compute_quantiles(self, levels: FloatArray, block: EncodedBlock) -> FloatArray:
        quantiles = self.get_model().predict_quantiles(
            self._apply_powers(block), levels, block.strata
        )
        return quantiles.reshape(len(quantiles), -1)

    @property
    def _has_text_labels(self) -> bool:
        return any(isinstance(label, str) for label in self.classes_ or ())

    def _select_labels(self, probabilities: FloatArray) -> AnyArray:
        missing, dtype = (None, object) if self._has_text_labels else (np.nan, float)
        labels = np.array([*(self.classes_ or ()), missing], dtype=dtype)
        codes = np.where(np.isnan(probabilities[:, 0]), -1, probabilities.argmax(axis=1))
        return np.asarray(labels[codes])

    def _validate_quantiles(self, quantiles: ArrayLike) -> FloatArray:
        if self.get_model().n_classes:
            raise InputError("quantiles_need_numbers")
        levels = np.atleast_1d(quantiles)
        is_valid = levels.dtype.kind == "f" and levels.ndim == 1 and levels.size > 0
        if not (is_valid and ((levels > 0) & (levels < 1)).all()):
            raise InputError("invalid_quantile_levels", value=quantiles)
        return levels.astype(float)

    def __repr__(self) -> str:
        return (
            f"<Reduction of {len(self.mean_)} predictors to {self.dimension_} by {self.method!r}>"
        )


def _emit_warning(finding: Finding) -> None:
    warnings.warn(
        finding.message, SufdimWarning, skip_file_prefixes=(str(Path(__file__).parents[1]),)
    )


def _join_columns(block: EncodedBlock, columns: dict[str, AnyArray]) -> OutputColumns:
    if collisions := columns.keys() & block.kept.keys():
        raise InputError("kept_column_collision", name=min(collisions))
    return {**block.kept, **columns}


def save(estimator: Any, path: PathLike) -> None:
    """Save a fitted estimator for `load`, ``sufdim transform`` and ``sufdim predict``.

    Parameters
    ----------
    estimator : a fitted sufdim estimator
        `SubspaceRegressor` and `SubspaceClassifier` are saved with their predictive model.
    path : str or path

    Examples
    --------
    See `load`.
    """
    if not hasattr(estimator, "n_features_in_") or not hasattr(estimator, "dimension_"):
        raise InputError("save_needs_estimator")
    encoding = getattr(estimator, "encoding_", None)
    if encoding is None:
        default_names = [f"x{index}" for index in range(estimator.n_features_in_)]
        names = getattr(estimator, "feature_names_in_", default_names)
        encoding = PredictorEncoding.from_numeric_names(list(names))
    model, classes = getattr(estimator, "model_", None), getattr(estimator, "classes_", None)
    if model is not None and (strata := estimator.strata_) is not None:
        default_names = [f"given{index or ''}" for index in range(len(strata[0]))]
        encoding = encoding.with_strata(estimator.strata_names_ or default_names, strata)
    response_count = 0 if model is None else len(model.links)
    Reduction(
        encoding,
        PowerTransform(len(encoding.names)),
        estimator.mean_,
        estimator.components_,
        estimator.dimension_,
        type(estimator).__name__,
        getattr(estimator, "spline_", None),
        model,
        ("y",) if response_count == 1 else tuple(f"y{index}" for index in range(response_count)),
        None if classes is None else tuple(classes.tolist()),
    ).save(path)


def load(path: PathLike) -> Reduction:
    """Load a saved model. The file is only ever read as data.

    Parameters
    ----------
    path : str or path
        A file from ``sufdim analyze --save``, `Report.save` or `save`.

    Returns
    -------
    Reduction

    Examples
    --------
    >>> import numpy as np, pathlib, sufdim, tempfile
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> sir = sufdim.SIR(1).fit(X, X[:, 0])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     sufdim.save(sir, pathlib.Path(directory, "sir.json"))
    ...     model = sufdim.load(pathlib.Path(directory, "sir.json"))
    >>> np.allclose(model.transform(X), sir.transform(X))
    True
    """
    return FORMAT.read(path, _build_reduction)


def _build_reduction(stored: dict[str, Any]) -> Reduction:
    encoding = PredictorEncoding.from_dict(stored["coding"])
    powers = PowerTransform.from_dict(stored["powers"])
    column_count, dimension, method = len(encoding.names), stored["dimension"], stored["method"]
    if type(dimension) is not int or dimension < 0 or not isinstance(method, str):
        raise ValueError("its dimension or method is malformed")
    if powers.n_columns != column_count:
        raise ValueError("its power transformation is for other columns")
    spline, predictor = (
        (None, None) if stored["version"] == 1 else (stored["spline"], stored["predictor"])
    )
    classes = None if predictor is None else predictor["classes"]
    reduction = Reduction(
        encoding,
        powers,
        read_stored_array(stored, "mean", (column_count,)),
        read_stored_array(stored, "components", (max(dimension, 1), column_count)),
        dimension,
        method,
        None if spline is None else SplineTransform.from_dict(spline),
        None if predictor is None else PredictiveModel.from_dict(predictor["model"]),
        () if predictor is None else tuple(map(str, predictor["response"])),
        None if classes is None else tuple(classes),
        format_version=stored["version"],
    )
    _check_consistency(reduction)
    return reduction


def _check_consistency(reduction: Reduction) -> None:
    """Apply a loaded model to its own mean, so that parts that do not fit fail when it is read."""
    row, model = reduction.mean_[None], reduction.model
    with np.errstate(all="ignore"):
        values = reduction.project(row)
        if model is not None:
            is_classifier = reduction.classes_ is not None
            strata = np.zeros(1, dtype=np.intp)
            values = (model.predict_proba if is_classifier else model.predict)(row, strata)
            if values.size != len(reduction.classes_ or reduction.response_names):
                raise ValueError("its predictor does not match its response or classes")
    if not np.isfinite(values).all():
        raise ValueError("it does not give finite results")
