"""Messages of the estimators and the sparse algorithm."""

from sufdim.utils.errors import Templates

TEMPLATES: Templates = {
    "invalid_alpha": "`alpha` must be 'auto' or a number above 0 and below 1; got {value!r}.",
    "invalid_slice_edges.type": "`slice_edges` must be None or a list of numbers; got {value!r}.",
    "invalid_spline_transform": "`spline_transform` must be True, False or 'auto'; got {value!r}.",
    "invalid_moments": (
        "fit_moments needs the result of compute_moments or load_moments; got {type_name}."
    ),
    "dimension_zero": (
        "No direction is distinguishable from noise, so dimension_ is 0. One component is kept so "
        "that pipelines still run, but do not interpret it."
    ),
    "sampled_rows.estimator": (
        "{name} needs its rows in memory, so it was fitted to a uniform sample of "
        "{sample_size:,} of the {n_rows:,} rows."
    ),
    "partial_fit_restart": (
        "partial_fit starts afresh after fit, discarding that fit. Pass the first batch to "
        "partial_fit too."
    ),
    "insufficient_batches": "The batches passed to partial_fit so far cannot be fitted. {reason}",
    "groups_required": (
        "The estimator was fitted with `groups`, which it does not store. Pass the same `groups`."
    ),
    "other_columns": "These are not the columns that were fitted. {reason}",
    "no_slice_count": "{title} has no `n_slices` parameter to vary.",
    "score_count": (
        "inverse_transform needs {expected:count column}, one per component; got {actual}."
    ),
    "dependence_ignored.batches": (
        "The rows of the first batch repeat or resemble each other, but partial_fit assumes "
        "independent rows, so n_components='auto' may count noise as directions. Set "
        "n_components, or use fit."
    ),
    "noisy_directions": (
        "The test detects a dimension of {dimension}, but only {count} of {title}'s leading "
        "eigenvectors follow those directions; the next is mostly noise and is not counted. A "
        "trend is faint in second moments, so use DirectionalRegression or CentralSubspace."
    ),
    "dependent_censoring.dimension": (
        "The censoring time depends on the predictors, so the dimension and the directions of "
        "{title} include those of the censoring. Use CentralSubspace for the failure time alone."
    ),
    "dependence_ignored": (
        "`method='normal'` assumes independent rows, and these are not, so its p-values are too "
        "small. Use `method='general'`."
    ),
    "missing_predictor": (
        "Column '{name}' of X has a missing or infinite value in row {row} (counting from 0). "
        "Drop or impute such rows, or use sufdim.analyze, which does so."
    ),
    "missing_predictor.unlocated": (
        "X has missing values, or text such as 'NA' that stands for them. "
        "Drop or impute such rows, or rename the category."
    ),
    "unseen_levels.training": (
        "These rows have categories that the first batch or the fit did not have. {reason}"
    ),
    "unseen_levels.strata": (
        "`given` has a stratum that the fit did not have in {n_rows:count row}, for which the "
        "prediction is missing."
    ),
    "given_mismatch.missing": "The estimator was fitted with `given`, so predictions need it too.",
    "given_mismatch.extra": "The estimator was fitted without `given`, so it cannot use it.",
    "given_mismatch.names": (
        "`given` has the columns {actual:list}, but the fit had {expected:list}, in that order."
    ),
    "given_mismatch.width": "`given` has {actual:count column}, but the fit had {expected}.",
    "wrong_response_type.regressor": (
        "SubspaceRegressor needs a numeric y, but y holds class labels. Use SubspaceClassifier."
    ),
    "wrong_response_type.classifier": (
        "Unknown label type: y is continuous, but SubspaceClassifier needs class labels. Use "
        "SubspaceRegressor."
    ),
    "wrong_response_type.columns": (
        "SubspaceClassifier needs one column of class labels as y, and takes no `event`."
    ),
    "constant_response.one_class": "y has one class, and a classifier needs at least 2.",
    "single_cluster": "`groups` has one level, and cross-validation needs at least 2.",
    "too_many_slices.sparse": (
        "There are {n_slices:,} slices or classes in all, and SparseSIR's limit is {limit:,}. "
        "Use fewer slices, strata or responses."
    ),
    "too_few_slices.sparse": (
        "The response gives fewer than two slices or classes of {min_rows} rows or more, so there "
        "is nothing to compare. Check y and `slice_edges`."
    ),
    "too_many_components.sparse": (
        "`n_components={n_components}` is too many: SparseSIR has at most {limit} here (no more "
        "than the predictors, and one fewer than the slices or classes)."
    ),
    "too_many_components.rank": (
        "`n_components={n_components}` is too many: the slice means span only "
        "{rank:count direction}. Request fewer, or use an operator that detects symmetric patterns."
    ),
}
