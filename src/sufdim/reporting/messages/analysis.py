"""Messages of the analysis pipeline, saved models and the command line."""

from typing import Any

from sufdim.utils.errors import Templates
from sufdim.utils.formatting import format_list

SHAPE = "{row_count:count row} for {column_count:count predictor}"
SCORE_NAMES = {"r2": "R²", "brier_skill": "Brier skill", "concordance": "concordance"}
OPERATOR_NAMES = {
    "SIR": "sliced inverse regression",
    "SAVE": "sliced average variance estimation",
    "PHD": "principal Hessian directions",
    "ResidualPHD": "principal Hessian directions of the residuals",
    "DR": "directional regression",
    "CUME": "cumulative mean estimation",
    "IHT": "iterative Hessian transformation",
    "IRE": "inverse regression estimator",
}
COMPARE_DIMENSION = (
    "so the dimension could be {dimension}. To compare, use `n_components={dimension}`."
)


def _escape_braces(text: str) -> str:
    """Keep users' text inert within a template."""
    return text.replace("{", "{{").replace("}", "}}").replace("`", "'")


def _describe_influential_rows(
    rows: list[int], names: list[str], angles: dict[str, float], excluded_rows: list[int]
) -> str:
    noun, ending, pronoun = ("Row", "s", "it") if len(rows) == 1 else ("Rows", "", "them")
    text = f"{noun} {format_list(rows, 20)} stand{ending} apart in "
    text += _escape_braces(format_list(names, 4))
    if angles:
        rotations = (f"{title} by {angle:.0f}°" for title, angle in angles.items())
        text += f", and turn{ending} {format_list(rotations)}"
    text += f". Check {pronoun} (rows count from 1)."
    if excluded_rows:
        excluded = pronoun if len(excluded_rows) == len(rows) else format_list(excluded_rows, 20)
        text += f" The directions, the model and their checks leave {excluded} out."
    return text


def _describe_leak(names: list[str], **_: Any) -> str:
    verb, pronoun = ("tells", "it") if len(names) == 1 else ("each tell", "one")
    return (
        f"{{names:list}} alone {verb} {{response}} almost exactly. If {pronoun} was computed from "
        "the response, leave it out with the `exclude` option."
    )


def _describe_dominated_score(rows: list[int], **_: Any) -> str:
    noun, ending = ("Row", "s") if len(rows) == 1 else ("Rows", "")
    return (
        f"{noun} {{rows:list}} hold{ending} {{share:.0%}} of the held-out variance of the "
        "response, so R² is less certain than its interval says. On the other rows, the model's "
        "R² is {score:.2f}."
    )


def _describe_powers(effect: str, reduced_dimension: int | None) -> str:
    if reduced_dimension is not None:
        effect += ", and {reduced_dimension:count direction} would then be enough"
    return f"Using {{names:list}} would {effect}. To apply this, use `power_transform=True`."


def spell_operator(title: str) -> str:
    """Follow an operator's abbreviation with its name."""
    return f"{title} ({OPERATOR_NAMES[title]})" if title in OPERATOR_NAMES else title


def _advise_operator(title: str, **_: Any) -> str:
    return f"Use {spell_operator(title)} with {{dimension:count component}}."


TEMPLATES: Templates = {
    # Errors
    "target_with_n_components": (
        "`target` sets the dimension, so give either `target` or `n_components`."
    ),
    "empty_target": "`target` is empty. Give a direction, or omit it to have it estimated.",
    "target_without_predictors": "`target`: no predictor is computed from {names:list} alone.",
    "target_on_wide_data": f"`target` cannot be checked with {SHAPE}. Select fewer `predictors`.",
    "too_few_rows_to_analyze": (
        f"There are too few rows: {SHAPE}. Use at least {{min_rows}} rows, or twice as many rows "
        "as predictors (select them with the `predictors` option)."
    ),
    "dask_needs_named_response": (
        "With Dask, `{name}` needs one data frame and the column name of the response."
    ),
    "data_without_formula": "With data=, the first argument must be a formula, or be omitted.",
    "data_or_example": "Give either the data or an example, such as `example='diabetes'`.",
    "unknown_method": "This report has no directions from {method!r}. It has {methods:list}.",
    "unknown_plot": "This report has no plot {name!r}. It has {names:list}.",
    "kept_column_collision": "`keep` cannot include '{name}', the name of an output column.",
    "save_needs_estimator": "save takes a fitted sufdim estimator. For a report, call its save.",
    "target_with_splines": (
        "`spline_transform` fits curves together with the directions, so it cannot be combined "
        "with `target`."
    ),
    "unknown_frame": "This report has no table {name!r}. It has {names:list}.",
    "invalid_color_by": (
        "color_by must be a predictor's name, or one value for each row of the analyzed table; "
        "got shape {shape}."
    ),
    "invalid_axes": "ax must be matplotlib axes, or a sequence of them; got {type_name}.",
    "color_by_unsupported": "color_by applies to the plots 'response' and 'plane', not {name!r}.",
    "no_predictor": (
        "The directions of {method!r} have no predictive model. Save the target of an analysis, a "
        "SubspaceRegressor or a SubspaceClassifier instead."
    ),
    "no_predictor.unnamed_strata": (
        "This model cannot find the levels of `given` in new rows. Refit it on one data frame, "
        "with `given` as column names."
    ),
    "no_predictor.version_1": (
        "This model was saved in format version 1, which can transform but not predict. Refit it "
        "and save it again."
    ),
    "probabilities_need_classes": (
        "predict_proba needs a response of classes. Use predict_quantiles, or name the response "
        "in the `categorical` option and refit."
    ),
    "quantiles_need_numbers": (
        "Quantiles and intervals need a numeric response. This model predicts classes, and gives "
        "their probabilities."
    ),
    "invalid_quantile_levels": "quantiles must be numbers between 0 and 1; got {value!r}.",
    # Findings
    "power_transform": "Transformed the predictors: {names:list}.",
    "power_transform.none": "No predictor needed a power.",
    "sampled": (
        "The operators' eigenvalues and directions use every row. The target, checks, intervals "
        "and prediction use a uniform sample of {row_count:count row}."
    ),
    "clustered_rows": (
        "The dimension, tests, intervals and held-out scores treat the {cluster_count:,} levels of "
        "`groups` as the independent units."
    ),
    "heavy_tails": "Heavy tails in {names:list} make the moments behind {titles:list} unreliable.",
    "rare_categories": (
        "Categories with fewer than {min_rows} rows can dominate {titles:list}: {levels:list}. "
        "Merge them, or condition on their column with the `given` option."
    ),
    "reference_level": "the baseline of {column}",
    "possible_leak": _describe_leak,
    "dominated_score": _describe_dominated_score,
    "numbered_response": (
        "{response} takes only the values {low} to {high}, which are read as amounts. "
        "If they label classes, name it in the `categorical` option."
    ),
    "influential_rows.analysis": _describe_influential_rows,
    "categories_at_fault": (
        "Categories seldom meet the conditions. To reduce the other predictors within their "
        "levels, name {columns:list} in the `given` option."
    ),
    "powers_do_not_help": "Power transformations of the predictors would not mend the conditions.",
    "powers_help": lambda reduced_dimension, **_: _describe_powers(
        "ease, but not mend, the conditions", reduced_dimension
    ),
    "powers_mend": lambda both_pass, reduced_dimension, **_: _describe_powers(
        "mend the conditions" if both_pass else "leave no condition failing", reduced_dimension
    ),
    "close_call.higher": f"One more direction has some support, {COMPARE_DIMENSION}",
    "close_call.lower": f"The last direction is faint, {COMPARE_DIMENSION}",
    "wide_data": (
        f"With {SHAPE}, the directions are regularized, and are judged by held-out prediction "
        "alone. Their error, sufficiency, constant variance and the operators could not be "
        "checked, and linearity can only be refuted."
    ),
    "responses_sampled": (
        "The directions are fitted to every response. Held-out scores and importance are averages "
        "over {count} evenly spaced ones."
    ),
    "unchecked_wide": "There are too many predictors for the rows to compute this.",
    "splines_help.score": lambda score_name, **_: (
        f"Letting each predictor act through a curve raises the held-out {SCORE_NAMES[score_name]} "
        "from {before:z.2f} to {after:z.2f}, with {dimension:count direction}. "
        "To apply this, use `spline_transform=True`."
    ),
    "splines_help.dimension": lambda score_name, **_: (
        "If each predictor may act through a curve, {dimension:count direction} would be enough: "
        f"the held-out {SCORE_NAMES[score_name]} is then {{after:z.2f}}, against {{before:z.2f}} "
        "now. To apply this, use `spline_transform=True`."
    ),
    "zero_dimension.scores": "This model has dimension 0, so its one score is noise.",
    "zero_dimension.predictions": "This model has dimension 0, so it ignores the predictors.",
    # Recommendations
    "advice.do_not_rely": "Do not rely on these directions; try fewer with `max_components`.",
    "advice.flexible": "Use a flexible model on all predictors, not a reduction.",
    "advice.none": "Do not reduce these data.",
    "advice.more_rows": "Use more rows or fewer predictors.",
    "advice.keep_all": "Keep all the predictors.",
    "advice.tentative": "Treat the directions as tentative, and use more rows or fewer predictors.",
    "advice.predict_only": "Use the model to predict, but treat its directions as tentative.",
    "advice.widen_target": "Add to your directions, or let them be estimated.",
    "advice.summary_only": (
        "Use the directions as a summary of the predictors, not as a substitute for them."
    ),
    "advice.describe_only": "Use the directions to describe the data, not to predict.",
    "advice.operator": _advise_operator,
    "advice.differences": (
        "Analyze the differences of consecutive rows, or pass `groups` if the rows are no series."
    ),
    "advice.given": "Use your directions.",
    "advice.estimated": (
        "Use this report's model (CentralSubspace) with {dimension:count direction}."
    ),
    "because.not_converged": "The fit did not converge.",
    "because.no_direction": "It predicts where no single direction was found.",
    "because.few_blocks": (
        "Series that drift this slowly often predict each other on held-out rows, even if they are "
        "unrelated."
    ),
    "because.imprecise": "It predicts clearly better, and the directions are uncertain.",
    "because.noise": "Any direction fitted to these rows would be mostly noise.",
    "because.low_power": "These rows cannot tell a direction from noise.",
    "because.unconfirmed": "Held-out rows do not confirm the directions.",
    "because.no_skill": "They are detectable, but held-out rows show no clear gain from them.",
    "because.full_space": "No fewer directions than predictors would do.",
    "because.wide": "Held-out rows confirm the predictions, but the error cannot be bounded.",
    "because.wide_bound": "They could be off by {angle}°.",
    "because.no_bound": "These rows cannot bound their error.",
    "because.insufficient": "The missing direction is made mostly of {names:list}.",
    "because.flexible_better": "A flexible model on all predictors does clearly better.",
    "because.guaranteed": "It finds the same directions, and its conditions hold.",
    "because.adequate": lambda is_guaranteed, **_: (
        "It keeps at least 95% of this model's skill, is far cheaper and can stream large files. "
        + (
            "Its conditions hold, so theory backs it."
            if is_guaranteed
            else "That is measured on held-out rows; theory does not guarantee it."
        )
    ),
    "because.none_adequate": "None of the cheaper methods is shown to do as well reliably.",
    "because.none_guaranteed": "None of the cheaper methods is sure to find the same here.",
}
