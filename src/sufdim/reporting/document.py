"""The report's content, which the terminal and the page both lay out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sufdim.analysis.results import AnalysisResult, IntervalEstimates, OperatorAssessment
from sufdim.central import Sufficiency
from sufdim.checks import ConditionCheck
from sufdim.evaluation import DirectionPattern, VariableImportance
from sufdim.reporting.messages.analysis import SCORE_NAMES, spell_operator
from sufdim.reporting.summary import (
    describe_pattern,
    find_effect,
    name_variables,
    write_summary,
    write_title,
)
from sufdim.reporting.tables import list_model_scores
from sufdim.utils.formatting import format_list, format_value
from sufdim.utils.results import Verdict
from sufdim.utils.types import FloatArray

MAX_EIGENVALUES = 4
MAX_OPERATOR_COLUMNS = 6
# Problems with the data come before anything that is concluded from them.
URGENT_CODES = (
    "incomplete_rows",
    "imputed_values",
    "missing_levels",
    "nearly_empty_columns",
    "possible_leak",
    "influential_rows",
    "dominated_score",
    "dependent_rows",
)
TREND_LABELS = {"up": "up", "down": "down", "u": "U", "peak": "inverted U", "mixed": "mixed"}
# The singular and the plural predicate of each verdict.
VERDICT_PREDICATES: dict[Verdict, tuple[str, str]] = {
    "recovers": ("recovers the target subspace", "recover the target subspace"),
    "partial": ("finds part of the target subspace", "find part of the target subspace"),
    "outside": ("reaches outside the target subspace", "reach outside the target subspace"),
    "blind": ("gets a signal too faint to use", "get a signal too faint to use"),
    "undetermined": ("cannot be judged", "cannot be judged"),
}


@dataclass(frozen=True)
class Table:
    """A header and rows."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class BulletList:
    """A list of remarks."""

    items: Sequence[str]


@dataclass(frozen=True)
class PlotGroup:
    """The names of plots that appear together."""

    names: Sequence[str]


class Caveat(str):
    """A paragraph on the data, which the page sets apart from the answer."""

    __slots__ = ()


type Element = str | Table | BulletList | PlotGroup


@dataclass(frozen=True)
class Section:
    """A heading with its paragraphs, tables, lists and plots."""

    heading: str
    elements: Sequence[Element]


def build_document(analysis: AnalysisResult, max_rows: int) -> list[Section]:
    """Arrange the analysis with the answer first, and at most `max_rows` predictors per table."""
    indices, advice = analysis.rank_predictors()[:max_rows], analysis.recommendation
    urgent = [Caveat(f.message) for f in analysis.findings if f.code in URGENT_CODES]
    notes = [finding.message for finding in analysis.findings if finding.code not in URGENT_CODES]
    recommendation = f"Recommendation: {advice.action} {advice.reason}"
    sections = [
        Section(write_title(analysis), [*urgent, *write_summary(analysis), recommendation]),
        Section("The response", [PlotGroup(["response"])]),
        Section("Which variables matter", [*_describe_importance(analysis, max_rows)]),
        Section("Held-out prediction", [*_describe_scores(analysis)]),
        Section("Directions", [*_describe_directions(analysis, indices)]),
        Section("Checks", [*_describe_checks(analysis)]),
        Section("Operators", [*_describe_operators(analysis, indices)]),
        Section("Notes", [BulletList(notes)] if notes else []),
    ]
    return [section for section in sections if section.elements]


def _describe_importance(analysis: AnalysisResult, max_rows: int) -> Iterator[Element]:
    rows, prediction = analysis.variable_importance, analysis.prediction
    if prediction is None or not (analysis.dimension or prediction.falls_short):
        return
    labels = [_label_trend(analysis, row) for row in rows[:max_rows]]
    yield Table(
        ["variable", "importance", "95% interval", "effect"],
        [
            [
                name_variables(analysis, row),
                f"{row.importance:z6.3f}",
                f"{row.low:z6.3f} to {row.high:z6.3f}",
                label,
            ]
            for row, label in zip(rows, labels, strict=False)
        ],
    )
    listed_count = sum(len(row.variables) for row in rows[:max_rows])
    sentences = [
        f"Importance is the held-out {SCORE_NAMES[prediction.score_name]} that is lost without the "
        "variable, when the others stand in for it as far as they can."
    ]
    exceeds_score = bool(rows) and rows[0].importance > prediction.model.score.value
    has_spread = any(row.effect == "spread" and row.low > 0 for row in rows)
    if prediction.score_name == "r2" and (exceeds_score or has_spread):
        sentences.append("It includes the spread and clips extreme responses, so it can exceed R².")
    if any(" > " in label for label in labels):
        sentences.append(
            "An effect a > b names the levels with the highest and the lowest response."
        )
    if analysis.classes is not None and any(": " in label for label in labels):
        sentences.append("Each effect is on the chance of the class before its colon.")
    if any(len(row.variables) > 1 for row in rows[:max_rows]):
        sentences.append("Variables that nearly duplicate each other are judged together.")
    if listed_count < len(analysis.variables):
        sentences.append(
            f"The table lists {listed_count} of {len(analysis.variables):,} variables."
        )
    yield " ".join([*sentences, "All this describes association, not causes."])
    yield PlotGroup(["importance"])


def _label_trend(analysis: AnalysisResult, row: VariableImportance) -> str:
    if not row.low > 0:
        return "-"
    name, effect = find_effect(analysis, row)
    label = TREND_LABELS.get(effect.trend or "", "")
    predictor = analysis.predictors[analysis.variables[name][0]]
    if effect.levels is not None:
        label = " > ".join(map(str, effect.levels))
    elif effect.trend in ("up", "down") and predictor.startswith(f"{name}="):
        label += f" for {predictor.removeprefix(f'{name}=')}"
    if analysis.classes is not None and effect.outcome_index >= 0:
        label = f"{analysis.classes[effect.outcome_index]}: {label}"
    return f"spread {label}" if row.effect == "spread" else label


def _describe_scores(analysis: AnalysisResult) -> Iterator[Element]:
    prediction = analysis.prediction
    if prediction is None:
        return
    labels, scores = zip(*list_model_scores(prediction), strict=True)
    columns = {
        SCORE_NAMES[prediction.score_name]: [each.score.value for each in scores],
        "standard error": [each.score.error for each in scores],
    }
    if analysis.classes is not None:
        columns["AUC"] = [each.auc for each in scores]
        columns[prediction.metric.replace("_", " ")] = [each.metric for each in scores]
    has_spread = not np.isnan(prediction.model.spread)
    if has_spread:
        columns["spread"] = [each.spread for each in scores]
    cells = {name: list(map(_format_fixed, values)) for name, values in columns.items()}
    if prediction.has_skill and analysis.dimension > 1:
        cells["kept"] = [_format_percent(each.kept) for each in scores]
    yield Table(["model", *cells], list(zip(labels, *cells.values(), strict=True)))
    fixed = "" if prediction.refitted else ", though on your directions"
    sentences = [
        f"Each of {prediction.n_held_out:,} rows is predicted by models fitted without it{fixed}."
    ]
    if analysis.classes is not None:
        sentences.append("Brier skill is 0 for a constant forecast and 1 for a perfect one.")
    if has_spread:
        sentences.append(
            "Spread is the further skill from predicting how much the response varies."
        )
    if "kept" in cells:
        sentences.append("Kept is the skill relative to that of the best number of directions.")
    yield " ".join(sentences)
    yield PlotGroup(["scores"] if analysis.dimension else [])


def _describe_directions(analysis: AnalysisResult, indices: Sequence[int]) -> Iterator[Element]:
    target, dimension = analysis.target, analysis.dimension
    if not dimension:
        yield PlotGroup(["path"])
        return
    yield BulletList(
        [
            f"Direction {number}. {describe_pattern(analysis, pattern)}"
            for number, pattern in enumerate(target.patterns, 1)
        ]
    )
    is_compact = dimension > 2
    yield Table(
        ["predictor", *(f"direction {k + 1}" for k in range(dimension))],
        [
            [
                analysis.predictors[j],
                *(_format_loading(target.loadings, (k, j), is_compact) for k in range(dimension)),
            ]
            for j in indices
        ],
    )
    sentences = [
        "A row's score on a direction is its standardized predictors times these loadings."
    ]
    if np.isfinite(target.loadings.lower).any():
        sentences.append(
            "* marks a 95% interval that excludes 0."
            if is_compact
            else "Brackets are 95% intervals."
        )
    if len(indices) < len(analysis.predictors):
        sentences.append(
            f"The table lists {len(indices)} of {len(analysis.predictors):,} predictors."
        )
    if analysis.practical_dimension < dimension and target.origin == "estimated":
        angle = target.round_angle_bound(dimension)
        bound = f"is under {angle}°" if angle else "cannot be bounded"
        sentences.append(f"The error of all the directions together {bound}.")
    if dimension > 1:
        sentences.append("Any rotation of them carries the same information.")
    if not analysis.is_wide:
        sentences.append("What they span is called the target subspace, or target, below.")
    yield " ".join(sentences)
    yield PlotGroup(["splines", "loadings", "path"])


def _describe_checks(analysis: AnalysisResult) -> Iterator[Element]:
    conditions = {
        "linearity": analysis.conditions.linearity,
        "constant variance": analysis.conditions.constant_variance,
    }
    if not analysis.dimension:
        conditions = {}
    checks: list[tuple[str, Sufficiency | ConditionCheck, str]] = [
        ("sufficiency", analysis.sufficiency, ""),
        *((name, check, format_list(check.predictors, 3)) for name, check in conditions.items()),
    ]
    header = ["check", "status", "p-value", "effect", "at fault"]
    rows = [
        [name, check.status, _format_p_value(check.p_value), _format_fixed(check.effect), names]
        for name, check, names in checks
    ]
    width = len(header) - (not any(names for *_, names in checks))
    yield Table(header[:width], [row[:width] for row in rows])
    reasons = defaultdict(list)
    for name, check in conditions.items():
        if check.status == "undetermined" or (check.status == "pass" and check.p_value < 0.05):
            reasons[check.reason].append(name)
    if reasons:
        yield BulletList([f"{format_list(n).capitalize()}: {r}" for r, n in reasons.items()])
    if conditions:
        yield (
            "Sufficiency asks whether the directions miss anything. Linearity and constant "
            "variance are conditions of operators such as SIR; the directions and the model above "
            "need neither."
        )
    yield PlotGroup(["conditions"])


def _describe_operators(analysis: AnalysisResult, indices: Sequence[int]) -> Iterator[Element]:
    if analysis.is_wide:
        return
    results = list(analysis.operators.values())
    fitted = [result for result in results if result.rank is not None]
    clauses = [
        f"{format_list(titles)} {predicates[len(titles) > 1]}"
        for verdict, predicates in VERDICT_PREDICATES.items()
        if (titles := [result.title for result in fitted if result.verdict == verdict])
    ]
    verdicts = f" {'; '.join(clauses)}." if clauses and analysis.dimension else ""
    recommended = analysis.operators.get(analysis.recommendation.method or "")
    if recommended is not None and recommended.verdict != "recovers":
        verdicts += f" Still, {recommended.title} predicts about as well; see the costs below."
    yield f"Operators are classical, much cheaper ways to find directions.{verdicts}"
    if fitted:
        header = ["operator", "verdict", "guaranteed", "rank", "gap", "eigenvalues"]
        yield Table(header, [_make_verdict_row(result) for result in fitted])
    yield BulletList([_describe_operator(analysis, result) for result in results])
    yield from _describe_costs(analysis, fitted)
    columns = {
        f"{result.title} {k + 1}": result.loadings[k]
        for result in fitted
        for k in range(min(result.rank or 0, max(MAX_OPERATOR_COLUMNS // len(fitted), 1)))
    }
    if columns:
        yield Table(
            ["leading directions", *columns],
            [
                [analysis.predictors[j], *(_format_fixed(each[j]) for each in columns.values())]
                for j in indices
            ],
        )
    yield PlotGroup(["eigenvalues", "slices"])


def _make_verdict_row(result: OperatorAssessment) -> list[object]:
    return [
        result.title,
        result.verdict,
        {True: "yes", False: "no", None: "unknown"}[result.guaranteed],
        f"{result.rank}{' (capped)' * result.rank_capped}",
        result.gap,
        _format_eigenvalues(result.eigenvalues),
    ]


def _describe_operator(analysis: AnalysisResult, result: OperatorAssessment) -> str:
    name = spell_operator(result.title)
    if result.rank is None:
        return f"{name} does not apply: {result.reason}"
    missed = [
        f"{_name_pattern(pattern)} along direction {number}"
        for number, (pattern, visibility) in enumerate(
            zip(analysis.target.patterns, result.visibility, strict=False), 1
        )
        if visibility == "faint" and pattern.effect != "faint"
    ]
    remark = f" It cannot use {format_list(missed, 3)}." if missed else ""
    return f"{name} sees {result.pattern}. {result.reason}{remark}"


def _name_pattern(pattern: DirectionPattern) -> str:
    if pattern.effect != "mean":
        return f"the change of {pattern.effect}"
    names = {"up": "rise", "down": "fall", "u": "U", "peak": "inverted U", "mixed": "pattern"}
    return f"the {names[pattern.trend]}"


def _describe_costs(
    analysis: AnalysisResult, results: Sequence[OperatorAssessment]
) -> Iterator[Element]:
    rows = [
        [
            result.title,
            cost.dimension,
            *map(_format_angle, result.angles[[0, -1]] if len(result.angles) else [np.nan] * 2),
            _format_fixed(cost.score),
            f"{_format_fixed(cost.loss.value)} ± {cost.loss.high - cost.loss.value:.2f}",
            _format_percent(cost.kept),
            "-"
            if np.isnan(cost.kept)
            else f"with {cost.adequate_dimension}"
            if cost.adequate_dimension
            else "no",
        ]
        for result in results
        if (cost := result.cost) is not None
    ]
    if rows and analysis.prediction is not None:
        score = SCORE_NAMES[analysis.prediction.score_name]
        header = ["operator", "directions", "first", "angle", score, "loss", "kept", "adequate"]
        yield Table(header, rows)
        yield (
            "This is the cost of using an operator's leading directions in place of the target: "
            "the angle to it of the first and of all of them, and the held-out score that they "
            "lose. Adequate means that they clearly keep about 95% of the skill or more."
        )


def _format_eigenvalues(eigenvalues: FloatArray) -> str:
    values = eigenvalues[:MAX_EIGENVALUES]
    values = np.where(np.abs(values) < 1e-12 * abs(values[0]), 0, values)
    return ", ".join(map(format_value, values)) + ", …" * (len(eigenvalues) > MAX_EIGENVALUES)


def _format_fixed(value: float) -> str:
    """Write two decimals, with room for a sign so that the points line up."""
    return "    -" if np.isnan(value) else f"{value:z5.2f}"


def _format_percent(value: float) -> str:
    return "   -" if np.isnan(value) else f"{value:z4.0%}"


def _format_angle(angle: float) -> str:
    return "-" if np.isnan(angle) else f"{angle:2.0f}°"


def _format_loading(loadings: IntervalEstimates, index: tuple[int, int], is_compact: bool) -> str:
    value, lower, upper = (
        _format_fixed(loadings.value[index]),
        loadings.lower[index],
        loadings.upper[index],
    )
    if np.isnan(lower):
        return value
    if is_compact:
        return value + " *" * bool(lower * upper > 0)
    return f"{value} [{_format_fixed(lower)}, {_format_fixed(upper)}]"


def _format_p_value(value: float) -> str:
    return "-" if np.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"
