"""Messages of the checks of conditions, containment and influence."""

from collections.abc import Callable, Sized
from typing import Any

from sufdim.utils.errors import Templates


def _describe_influential_rows(rows: Sized, **_: Any) -> str:
    noun, ending, pronoun = ("Row", "s", "it") if len(rows) == 1 else ("Rows", "", "them")
    return (
        f"{noun} {{rows:list}} stand{ending} apart in {{sources:list}}, and turn{ending} "
        f"{{title}} by {{angle:.0f}}°. Check {pronoun} (rows count from 1)."
    )


def _describe_failure(failed: Sized) -> str:
    return "{failed:list} " + ("fails" if len(failed) == 1 else "fail")


def _describe_outside(rank: int, dimension: int, is_precise: bool, failed: Sized, **_: Any) -> str:
    text = "It has a direction outside the target"
    if is_precise and rank > dimension:
        text = "It leads {angle:.0f}° from the target, but has a further direction outside"
    elif is_precise:
        text = "It leads {angle:.0f}° from the target, and part of it lies outside"
    return f"{text}, as it can when {_describe_failure(failed)}." if failed else f"{text}."


def _describe_contained(sentence: str) -> Callable[..., str]:
    def describe(has_faint_excess: bool, failed: Sized, **_: Any) -> str:
        text = sentence + " Any further direction is too faint to use." * has_faint_excess
        return text + (f" It is not guaranteed: {_describe_failure(failed)}." if failed else "")

    return describe


RANK_CLAUSE = "It finds {rank} of the target's {dimension:count direction}"

TEMPLATES: Templates = {
    "range_is_target": _describe_contained("Its range is the target."),
    "range_is_target.empty": "Like the target, it has no direction.",
    "rank_limited": _describe_contained(f"{RANK_CLAUSE}, and the slices or classes allow no more."),
    "too_faint": "Its signal is too faint to use, and may be zero.",
    "too_faint.remainder": _describe_contained(
        f"{RANK_CLAUSE}, and along the rest is too faint to use."
    ),
    "range_outside": _describe_outside,
    "range_outside.insufficient_target": (
        "It has a direction outside the target. That may be what the target misses."
    ),
    "target_conflict": "It has a direction that the target lacks, and either could be wrong.",
    "dimension_uncertain": (
        "It finds the estimated target, but the sample cannot rule out a further direction that "
        "it misses."
    ),
    "target_uncertain": "The target is too uncertain to compare.",
    "containment_uncertain": "The sample cannot rule out a direction outside the target.",
    "containment_uncertain.suspect": (
        "There are signs of a direction outside the target, but chance could explain them."
    ),
    "signal_uncertain.estimate": (
        "It has a signal along the target, but needs more rows: its estimate is {angle:.0f}° off."
    ),
    "signal_uncertain.zero": "The sample cannot tell it from zero.",
    "signal_uncertain.remainder": (
        f"{RANK_CLAUSE}, and the sample cannot tell whether it sees the rest."
    ),
    "rank_unconfirmed": "It finds a direction, which the search for the target does not confirm.",
    "operator_rotated": "A few rows turn it, so check them and analyze again.",
    "operator_untestable": "It cannot be tested, because {reason}.",
    "conditions_caption": "The conditions relative to the target, on {n_rows:count row}.",
    "condition_name.linearity": "linearity",
    "condition_name.constant_variance": "constant variance",
    "condition_trivial": "It holds for any predictors when the target has no direction.",
    "condition_holds": "No departure shows, and a serious one would have.",
    "condition_holds.small_departure": "There is a departure, but a small one.",
    "condition_violated.linearity": "Outside the target, the predictors bend along it.",
    "condition_violated.constant_variance": (
        "Outside the target, the predictors change their spread along it."
    ),
    "condition_suspect": "There are signs of a departure, but chance could explain them.",
    "condition_low_power": "There are too few rows to rule out a serious departure.",
    "condition_needs_linearity": (
        "The spread varies little, but this condition also needs linearity."
    ),
    "condition_untestable.full_target": (
        "The target fills the whole space, so there is nothing outside it to check."
    ),
    "condition_untestable.full_target_in_strata": (
        "Within the given levels, there is nothing outside the target to check."
    ),
    "condition_untestable.few_clusters": (
        "There are too few independent rows for this many predictors."
    ),
    "condition_untestable.leverage": (
        "A few extreme rows hide what the others do outside the target."
    ),
    "condition_untestable.wide": "There are too many predictors for the rows to confirm it.",
    "invalid_wide_target": (
        "`target` must be a finite (d, {n_columns}) array with one direction per row; "
        "got shape {shape}."
    ),
    "source.predictors": "the predictors",
    "source.response": "the response",
    "influential_rows.estimator": _describe_influential_rows,
    "damaged_power_transform": (
        "The stored power transformation is damaged. Fit and save the model again."
    ),
}
