"""Messages of the central subspace estimator and the sufficiency test."""

from sufdim.utils.errors import Templates

TEMPLATES: Templates = {
    "constant_predictors.central": "Every predictor is constant, so there is no direction to find.",
    "dimension_capped": (
        "The search stopped at its largest dimension, {dimension}, with signal left. Raise "
        "`max_components` or give `n_components`; the response may have no low-dimensional summary."
    ),
    "dimension_path_caption": (
        "Gain in log-likelihood per row over dimension 0. "
        "A direction needs evidence above 1, and a second test must confirm it."
    ),
    "elimination_with_curves": (
        "Backward elimination needs a fit without curves. Refit with `spline_transform=False`."
    ),
    "inference_needs_more_rows": (
        "Tests and intervals need more rows than predictors, and at most {limit:,} predictors. "
        "Select some predictors first."
    ),
    "no_direction_to_resample": (
        "No direction was found, so there is none to resample. Fit with `n_components=1` to see "
        "how far the best guess could move."
    ),
    "not_converged": (
        "The directions were still moving when the search ran out of steps, so their error has no "
        "bound. Try fewer directions with `n_components`."
    ),
    "response_varies_only_in_outliers": (
        "The response varies only in rows whose predictors are gross outliers. "
        "Correct those rows, or transform the predictors."
    ),
    "sufficiency.borderline": "There is weak evidence of dependence beyond the target.",
    "sufficiency.dependent": "The response depends on the predictors beyond the target.",
    "sufficiency.full_space": "The target fills the whole space, so there is nothing to test.",
    "sufficiency.negligible": "Whatever the target misses is too slight to matter.",
    "sufficiency.no_evidence": "There is no sign of dependence beyond the target.",
    "sufficiency.too_few_rows": "There are too few rows to notice a missing direction.",
    "sufficiency_summary": (
        "Sufficiency: {status} (p = {p_value:.2g}, effect {effect:.2g}). {reason}"
    ),
    "sufficiency_summary.untested": "Sufficiency: {status}. {reason}",
    "too_many_components.central": (
        "`n_components` is {n_components}, but the predictors span only {rank:count dimension}. "
        "Ask for fewer."
    ),
    "too_many_strata.central": (
        "`given` has {n_strata:,} levels; the limit is {limit}. "
        "Merge levels, or put a numeric variable among the predictors."
    ),
    "unfitted_components": "Only {limit} components are fitted; use a smaller `n_components`.",
}
