"""Messages of samples, moments, operators and streaming."""

from collections.abc import Callable
from typing import Any

from sufdim.utils.errors import Templates


def _name_input(template: str) -> Callable[..., str]:
    """Replace INPUT with the parameter's name, or with its column if the fields have one."""

    def choose_template(column: str | None = None, **_: Any) -> str:
        subject = "`{name}`" if column is None else "Column '{column}' of {name}"
        return template.replace("INPUT", subject)

    return choose_template


_SAMPLE: Templates = {
    "missing_value": _name_input(
        "INPUT has NaN in row {row} (counting from 0). Drop or fill in such rows."
    ),
    "infinite_value": _name_input(
        "INPUT has infinity in row {row} (counting from 0). Drop or fill in such rows."
    ),
    "missing_value.label": (
        "`{name}` is missing (NaN or None) in row {row} (counting from 0). Drop such rows."
    ),
    "missing_value.masked": (
        "`{name}` is masked or null (NaN) in row {row} (counting from 0). Drop such rows."
    ),
    "not_numeric": _name_input(
        "INPUT must hold numbers ({reason}). Encode categories as indicators, "
        "or use sufdim.analyze, which does so."
    ),
    "not_numeric.complex": _name_input("Complex data not supported: INPUT must hold real numbers."),
    "not_numeric.temporal": _name_input("INPUT holds dates or durations. Convert them to numbers."),
    "sparse_input": "X is sparse, and sparse input is not supported. Pass X.toarray().",
    "invalid_shape": "`{name}` needs one value per row, but has shape {shape}.",
    "invalid_shape.predictors": (
        "X must be two-dimensional, but has shape {shape}. "
        "Reshape your data to one row per case and one column per predictor."
    ),
    "empty_predictors": lambda shape, **_: (
        f"X has 0 {'feature(s)' if shape[0] else 'sample(s)'} "
        "(shape={shape}) while a minimum of 1 is required."
    ),
    "length_mismatch": (
        "X has {n_rows:count row} but `{name}` has {length:,}. They must have the same length."
    ),
    "length_mismatch.event": (
        "y has {n_rows:count row} but `event` has {length:,}. They must have the same length."
    ),
    "index_order_mismatch": (
        "The pandas indexes of {other_name} and {name} hold the same labels in different orders, "
        "and rows are paired by position. Pass {name}.loc[{other_name}.index] to pair them by "
        "label, or {name}.to_numpy() if the positions are correct."
    ),
    "too_few_rows": lambda n_rows, **_: (
        f"There {'is' if n_rows == 1 else 'are'} "
        "{n_rows:count sample} for {n_predictors:count predictor}; this needs more rows than "
        "predictors. Use fewer predictors, shrinkage='auto' or SparseSIR."
    ),
    "missing_response": "This requires y to be passed, but the target y is None.",
    "constant_response": "The response is constant, so no direction can carry information on it.",
    "negative_weight": (
        "`sample_weight` is negative ({value:g}) in row {row} (counting from 0). "
        "Weights must be zero or more."
    ),
    "zero_weights": "Every weight is zero. At least some of `sample_weight` must be positive.",
    "invalid_frequency_weight": (
        "`weight_type='frequency'` needs integer weights up to 2**53, but `sample_weight` is "
        "{value:g} in row {row} (counting from 0). Use `weight_type='sampling'` for other weights."
    ),
    "extreme_weights": (
        "The weights in `sample_weight` sum to {total:g}; in batches and streams the sum must be "
        "within a factor of {limit:g} of 1. Divide all weights by one constant, which changes no "
        "result."
    ),
    "dominant_weights": (
        "A few rows hold nearly all of `sample_weight`: the effective sample size is "
        "{effective_size:.3g}, too small for {n_predictors:count predictor}. Check or trim the "
        "largest weights, or pass `weight_type='frequency'` if they count independent rows."
    ),
    "too_many_repeated_rows": (
        "The frequency weights sum to {total_weight:,.0f} rows, too many for a method that "
        "handles each of them. Use dimension_test(method='general')."
    ),
    "invalid_event": (
        "`event` must be 1 or True for an observed event, and 0 or False for a censored time; "
        "got the values {labels:list}."
    ),
    "invalid_event.response": "With `event`, the response must be one numeric column of times.",
    "invalid_event.duplicate": "y is a structured array that holds the events, so omit `event`.",
    "invalid_event.fields": (
        "A structured y needs one boolean field (the event) and one numeric field (the time); "
        "got {dtype}."
    ),
    "no_events": "`event` is 0 or False in every row: all times are censored.",
}

_OVERRIDE_CLUSTERS = (
    " Pass `groups` to define the clusters yourself; a different label in every row declares "
    "the rows independent."
)
_CLUSTERS: Templates = {
    "copied_rows.clustered": (
        "Some rows are exact copies of others, so the {n_rows:,} rows are treated as "
        "{n_clusters:,} independent clusters. Copies count in the estimates, but add no evidence."
        + _OVERRIDE_CLUSTERS
    ),
    "dependent_rows.serial": (
        "Consecutive rows resemble each other, as in a time series or repeated measurements, so "
        "the {n_rows:,} rows are treated as {n_clusters:,} independent blocks." + _OVERRIDE_CLUSTERS
    ),
    "dependent_rows.subjects": (
        "Some rows share several predictors, as the visits of one subject do, so the {n_rows:,} "
        "rows are treated as {n_clusters:,} independent clusters." + _OVERRIDE_CLUSTERS
    ),
    "dependent_rows.replicates": (
        "Some rows share all their predictors, as repeated measurements do, so the {n_rows:,} rows "
        "are treated as {n_clusters:,} independent clusters." + _OVERRIDE_CLUSTERS
    ),
}

_SLICES: Templates = {
    "invalid_n_slices": (
        "`n_slices` must be 'auto' or an integer from 2 to {maximum:,}; got {value!r}. "
        "To choose the cut points, pass `slice_edges`."
    ),
    "invalid_slice_edges": "`slice_edges` must be a list of strictly increasing cut points.",
    "invalid_slice_edges.classes": (
        "`slice_edges` needs a numeric response, but y holds class labels."
    ),
    "too_many_classes": (
        "y has {count:,} classes, and the limit is {maximum:,}. "
        "If it holds numbers as text, convert them."
    ),
    "too_many_slices": (
        "`n_slices={n_slices}` is too many for {n_rows:count row} (counting copies once, and "
        "weights by their effective size): each slice needs at least {min_rows}. "
        "Use fewer, or `n_slices='auto'`."
    ),
    "too_many_slices.total": (
        "The strata and responses have {count:,} slices or classes in all, some of them nearly "
        "empty. The limit then is {maximum:,}. Use fewer levels of `given`, or fewer slices."
    ),
    "too_few_slices": lambda is_stratified, **_: (
        "The response gives fewer than two slices or classes of {min_rows} rows or more"
        + " in each level of `given`" * is_stratified
        + ", so there is nothing to compare. Check y and any `slice_edges`."
    ),
    "too_many_strata.given": (
        "`given` has at least {count:,} levels, and the limit is {maximum:,}. It is for "
        "categories; put a numeric variable among the predictors."
    ),
    "too_many_responses": (
        "y has {count:,} columns, and the limit is {maximum:,}. "
        "Pass one row per case, and reduce the responses first."
    ),
    "strata_mismatch": "These rows need the same levels of `given` as the fit had.",
    "missing_event": "The fit had a censored response, so these rows need `event` too.",
    "thin_groups": (
        "Levels of `given`, or classes within them, of fewer than {min_rows} rows are left out."
    ),
    "thin_classes": (
        "Classes with fewer than {min_rows} rows are left out of the slices: {labels:list}."
    ),
    "censoring_assumption": (
        "Events and censored times are sliced separately (double slicing). That estimates the "
        "directions of the failure time only if censoring depends on no other direction of X; "
        "otherwise it includes those of the censoring. CentralSubspace does not assume this."
    ),
}

_OPERATORS: Templates = {
    "unsupported_response.multiple": (
        "The response has {count} columns, but this operator takes one. "
        "Use a sliced one, such as SIR, SAVE or DirectionalRegression."
    ),
    "unsupported_response.unordered": (
        "The response has {count} unordered classes, but this operator needs a numeric or ordered "
        "one. Use SIR or SAVE, or code the classes as numbers if they have an order."
    ),
    "unsupported_response.censored": (
        "The response is censored (`event`), and PHD, IHT and CUME need every value of it. "
        "Use CentralSubspace, or SIR, SAVE, DirectionalRegression or IRE."
    ),
    "values_too_large": "Some values are too large to square. Rescale the largest columns.",
    "constant_predictors": "Every predictor is constant, so there is no direction to find.",
    "constant_predictors.strata": (
        "Every predictor is constant within the levels of `given`, so there is no direction to "
        "find. `given` is for categories that hold many rows each."
    ),
    "constant_columns": lambda is_stratified, **_: (
        f"Constant{' within the levels of `given`' * is_stratified}, "
        "so given no weight: {columns:list}."
    ),
    "collinear_columns": (
        "{columns:list} are exactly collinear. The fit uses what they span, and their separate "
        "coefficients are one choice of many."
    ),
    "invalid_target": (
        "The target must be a finite (d, {n_predictors}) array with one direction per row, "
        "like components_; got shape {shape}."
    ),
    "invalid_target.dependent": (
        "The target's directions are not independent on these data: one is zero, constant or a "
        "combination of the others. Leave it out."
    ),
    "invalid_shrinkage": (
        "`shrinkage` must be None, 'auto' or a number from 0 to 1; got {value!r}."
    ),
    "exact_linear_response": (
        "y is an exact linear function of X, so its residuals are only rounding noise and have "
        "no direction. Use SIR, or PHD(response='y')."
    ),
    "too_many_slopes": (
        "IRE would weight {count:,} slopes (predictors times slices), and the limit is "
        "{maximum:,}. Use fewer slices or predictors, or SIR."
    ),
    "ire_needs_rows": "IRE needs the rows in memory. Use SIR, which works on any source.",
    "invalid_operator": "There is no operator {value!r}. Choose among {choices:list}, or all.",
    "invalid_operator.empty": "`operators` must name at least one operator: {choices:list}.",
    "too_many_directions": (
        "`n_components={count}` is too many: {title} has at most {max_rank} here "
        "(the predictors span {max_rank:count dimension})."
    ),
    "too_many_directions.slices": lambda is_plain, **_: (
        "`n_components={count}` is too many: {title} has at most {max_rank} here (one fewer than "
        "its {n_slices} slices or classes"
        + (")." if is_plain else ", for each level of `given` and each response).")
    ),
}

_STREAMS: Templates = {
    "no_rows_to_fit": "There are no rows to fit: X is empty, or every weight is zero.",
    "write_failed.spool": (
        "Cannot store the response in a temporary file: {reason}. It takes 8 bytes a row; "
        "set TMPDIR to a directory with free space."
    ),
    "scheduler_unreachable": (
        "Cannot reach a Dask scheduler at '{address}' ({reason}). "
        "Check `scheduler`, which is an address such as tcp://127.0.0.1:8786."
    ),
    "unpaired_rows": (
        "X and {name} cannot be paired by position: a Dask shuffle, merge, set_index or "
        "sort_values orders rows differently in each computation, and they do not come from the "
        "same one. Pass columns of one Dask frame, without converting them to arrays, or "
        "persist() that frame before selecting them."
    ),
    "invalid_partition": "In partition {index} (counting from 0): {cause}",
    "mixed_response_types": (
        "y holds numbers in some partitions and text in others. Give it one type."
    ),
    "undefined_transform": (
        "'{name}' is undefined in row {row_number}. Correct or drop the row, or leave the "
        "predictors untransformed."
    ),
    "constant_response.sample": (
        "The response differs from its usual value too rarely to show in a uniform sample of "
        "{n_rows:,} rows. Keep the rare rows and a part of the others, or fit SIR or SAVE with an "
        "integer `n_components`, which needs no sample."
    ),
}


def _describe_mismatch(difference: str) -> str:
    return (
        f"These rows cannot be pooled, because {difference}. "
        "Prepare every batch or site in the same way."
    )


_ALLOW_DISCLOSURE = " Pass `min_rows=1` if the rows are not confidential."
_POOLS: Templates = {
    "ire_needs_rows.pooled": (
        "IRE weights its moments in a second pass over the rows, so it cannot be fitted from "
        "batches or pooled moments. Use fit, which takes Dask input too, or SIR."
    ),
    "unsupported_response.pooled": (
        "partial_fit and compute_moments do not support a censored response (`event`). "
        "Use fit, which takes Dask input too."
    ),
    "too_many_predictors.pooled": (
        "partial_fit and compute_moments keep p x p matrices, and their limit is {maximum:,} "
        "predictors; X has {count:,}. Use fit with `shrinkage='auto'`, or SparseSIR."
    ),
    "too_many_predictors.residuals": (
        "Residuals from batches need third moments, whose limit is {maximum} predictors; "
        "X has {count:,}. Use fit, or PHD(response='y')."
    ),
    "pool_too_large": (
        "These moments could take {size:.1f} GB, and the limit is {limit:g} GB. Use fewer "
        "predictors, slices or levels of `given`, a few `slice_edges`, or only SIR."
    ),
    "pool_mismatch.predictors": _describe_mismatch(
        "their predictors differ: {first:count column}, against {second}"
    ),
    "pool_mismatch.names": _describe_mismatch(
        "their columns or their order differ: {first}, against {second}"
    ),
    "pool_mismatch.response_type": _describe_mismatch(
        "one response holds class labels and the other numbers"
    ),
    "pool_mismatch.responses": _describe_mismatch(
        "their responses differ: {first:count column}, against {second}"
    ),
    "pool_mismatch.levels": _describe_mismatch(
        "their orders of classes differ: {first}, against {second}"
    ),
    "pool_mismatch.slice_edges": _describe_mismatch(
        "their `slice_edges` differ: {first}, against {second}"
    ),
    "pool_mismatch.operators": _describe_mismatch("their `operators` need different moments"),
    "pool_mismatch.given": _describe_mismatch("they differ in the columns of `given`"),
    "missing_moments": (
        "These moments do not include what this operator needs. Compute them again, and name it "
        "in `operators`."
    ),
    "unsupported_slices": (
        "`n_slices={n_slices}` exceeds the maximum of {maximum} for moments computed without "
        "`slice_edges`. Use up to {maximum} slices, or pass `slice_edges` to compute_moments."
    ),
    "unsupported_slices.edges": (
        "These moments were computed without `slice_edges`, so they support none. "
        "Pass the same `slice_edges` to compute_moments."
    ),
    "unsupported_slices.fixed": (
        "These moments were computed in fixed slices. Leave `n_slices` and `slice_edges` at their "
        "defaults, or pass the same `slice_edges`."
    ),
    "unsupported_label": "Only text and numbers can be saved as labels, not {value!r}.",
    "reveals_rows": (
        "These moments could reveal rows, because a rare value of {columns:list} singles out "
        "fewer than {min_rows} rows, whose sums the products then hold. Merge rare categories or "
        "drop the column." + _ALLOW_DISCLOSURE
    ),
    "reveals_rows.within_slice": (
        "These moments could reveal rows, because within a slice or class a rare value of "
        "{columns:list} singles out fewer than {min_rows} rows. Use a few wide `slice_edges`, or "
        "`operators` that need no covariance matrix per slice, such as ['sir', 'phd']."
        + _ALLOW_DISCLOSURE
    ),
    "reveals_rows.slice": (
        "These moments could reveal rows, because a slice or class has only {n_rows:count row}. "
        "Use more rows or wider slices." + _ALLOW_DISCLOSURE
    ),
    "reveals_rows.total": (
        "These moments could reveal rows, because the data, or a level of `given`, has only "
        "{n_rows:count row}. Use more rows." + _ALLOW_DISCLOSURE
    ),
    "reveals_rows.unchecked": (
        "Sums from partial_fit cannot be checked for rare values; use compute_moments."
        + _ALLOW_DISCLOSURE
    ),
    "damaged_moments": "'{key}' holds values that no data can give",
    "damaged_moments.sums": "the sums in '{key}' do not add up",
}

TEMPLATES: Templates = {**_SAMPLE, **_CLUSTERS, **_SLICES, **_OPERATORS, **_STREAMS, **_POOLS}
