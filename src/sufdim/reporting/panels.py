"""Drawings of estimates and checks, one set of axes each."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from sufdim.analysis.results import AnalysisResult, OperatorAssessment
from sufdim.central import DimensionPath
from sufdim.checks import ConditionProfile
from sufdim.evaluation import Prediction, VariableImportance
from sufdim.reporting.messages.analysis import SCORE_NAMES
from sufdim.reporting.summary import name_linear_model, order_variables
from sufdim.utils.formatting import escape_text, format_value

BLUE, ORANGE, GRAY = "#0072b2", "#d55e00", "#8a8f98"
# Okabe and Ito's colors, which color-blind readers can tell apart.
PALETTE = [BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#999933"]
MAX_PREDICTORS, MAX_EIGENVALUES, MAX_TICKS = 15, 10, 12
# An axis label names this many predictors at most, each with this fraction of the largest loading.
MAX_LABEL_TERMS, MIN_RELATIVE_LOADING = 3, 1 / 3
# An interval is cut at this multiple of the largest eigenvalue, to keep the rest legible.
MAX_INTERVAL_RATIO = 2.5


def format_label(text: object, max_length: int = 28) -> str:
    """Shorten users' text, and keep matplotlib from parsing it as mathematics."""
    safe = escape_text(text)
    return (safe if len(safe) <= max_length else safe[: max_length - 1] + "…").replace("$", r"\$")


def name_direction(analysis: AnalysisResult, direction: int) -> str:
    """Return the axis label of a score."""
    return f"direction {direction + 1}" if analysis.dimension else "best guess (noise)"


def describe_direction(analysis: AnalysisResult, direction: int) -> str:
    """Return the axis label of a score, with the signs of its largest loadings."""
    name = name_direction(analysis, direction)
    if not analysis.dimension:
        return name
    loadings = analysis.target.loadings.value[direction]
    sizes = np.abs(loadings)
    indices = [j for j in np.argsort(-sizes) if sizes[j] > MIN_RELATIVE_LOADING * sizes.max()]
    terms = [
        ("+" if loadings[j] > 0 else "\N{MINUS SIGN}") + format_label(analysis.predictors[j], 12)
        for j in indices[:MAX_LABEL_TERMS]
    ]
    remainder = len(indices) - len(terms)
    return f"{name}\n({' '.join(terms)}{f', {remainder} more' * bool(remainder)})"


def _label_variables(analysis: AnalysisResult, row: VariableImportance) -> str:
    first, *others = order_variables(analysis, row)
    return format_label(first, 18) + f" +{len(others)}" * bool(others)


def draw_importance(axes: Axes, analysis: AnalysisResult) -> None:
    """Draw each variable's importance with its interval, the largest on top."""
    rows = analysis.variable_importance[:MAX_PREDICTORS][::-1]
    positions, colors = np.arange(len(rows)), [BLUE if row.low > 0 else GRAY for row in rows]
    axes.axvline(0, color=GRAY, linewidth=1)
    axes.hlines(positions, [row.low for row in rows], [row.high for row in rows], colors)
    axes.scatter([row.importance for row in rows], positions, c=colors, s=18, zorder=3)
    axes.set_yticks(positions, [_label_variables(analysis, row) for row in rows])
    name = SCORE_NAMES[analysis.prediction.score_name] if analysis.prediction else ""
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.set(xlabel=f"{name} lost", ylim=(-0.6, len(rows) - 0.4))


def draw_scores(axes: Axes, prediction: Prediction) -> None:
    """Draw the held-out score at each dimension, beside the two baselines."""
    values, errors = np.array([each.score for each in prediction.by_dimension]).T
    axes.axhline(prediction.flexible.score.value, color=ORANGE, label="flexible model")
    label = name_linear_model(prediction)
    axes.axhline(prediction.linear.score.value, color=GRAY, linestyle="--", label=label)
    axes.errorbar(range(len(values)), values, 2 * errors, fmt="o-", color=BLUE, label="reduction")
    axes.set_xticks(range(len(values)))
    axes.set(xlabel="number of directions", ylabel=f"held-out {SCORE_NAMES[prediction.score_name]}")
    axes.legend(frameon=False, fontsize=8, loc="lower right")


def draw_spline(axes: Axes, analysis: AnalysisResult, column: int) -> None:
    """Draw one predictor's curve with its band."""
    reduction = analysis.plot_data.reduction
    assert reduction.spline is not None
    curve = reduction.spline.compute_curve(column)
    name = reduction.powers.get_labels(reduction.encoding.names)[column]
    axes.fill_between(curve.x, curve.low, curve.high, color=BLUE, alpha=0.2, linewidth=0)
    axes.plot(curve.x, curve.value, color=BLUE)
    axes.plot(curve.x, curve.x, "--", color=GRAY, linewidth=1, scaley=False)
    axes.set(xlabel=format_label(name), ylabel=format_label(analysis.predictors[column]))


def draw_loadings(axes: Axes, analysis: AnalysisResult, direction: int) -> None:
    """Draw one direction's loadings with their intervals, the most important predictor on top."""
    loadings, indices = analysis.target.loadings, analysis.rank_predictors()[:MAX_PREDICTORS][::-1]
    positions = np.arange(len(indices))
    axes.axvline(0, color=GRAY, linewidth=1)
    axes.hlines(
        positions, loadings.lower[direction, indices], loadings.upper[direction, indices], BLUE
    )
    axes.plot(loadings.value[direction, indices], positions, "o", color=BLUE, markersize=4)
    axes.set_yticks(positions, [format_label(analysis.predictors[j], 22) for j in indices])
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.set(xlabel=f"loading on direction {direction + 1}", ylim=(-0.6, len(indices) - 0.4))


def draw_eigenvalues(axes: Axes, result: OperatorAssessment) -> None:
    """Draw an operator's eigenvalues with their intervals, those within its rank in color."""
    values = result.eigenvalues[:MAX_EIGENVALUES]
    positions = np.arange(1, len(values) + 1)
    colors = [BLUE if position <= (result.rank or 0) else GRAY for position in positions]
    lower, upper = result.eigenvalue_lower[: len(values)], result.eigenvalue_upper[: len(values)]
    axes.axhline(0, color=GRAY, linewidth=1)
    limit, bounded = MAX_INTERVAL_RATIO * np.abs(values).max(), positions[: len(lower)]
    axes.vlines(bounded, lower.clip(-limit, limit), upper.clip(-limit, limit), colors)
    for is_cut, end, marker in ((lower < -limit, -limit, "v"), (upper > limit, limit, "^")):
        for index in np.flatnonzero(is_cut):
            axes.plot(bounded[index], end, marker, color=colors[index], markersize=5)
    axes.scatter(positions, values, c=colors, s=22, zorder=3)
    axes.set(title=f"{result.title}: {result.verdict}", xlabel="direction", ylabel="eigenvalue")
    axes.set(xticks=positions, xlim=(0.5, len(values) + 0.5))


def draw_slices(axes: Axes, analysis: AnalysisResult, direction: int) -> None:
    """Draw the mean and the spread of one direction's scores in each slice."""
    labels, means, spreads = analysis.plot_data.summarize_slices()
    axes.axhspan(-1, 1, color=GRAY, alpha=0.15, linewidth=0)
    axes.axhline(0, color=GRAY, linewidth=1)
    axes.errorbar(
        range(len(labels)), means[:, direction], spreads[:, direction], fmt="o", color=BLUE
    )
    ticks, names = _thin_ticks(labels)
    axes.set_xticks(ticks, names, rotation=45 * (sum(map(len, names)) > 30))
    axes.set(xlabel=f"slice of {format_label(analysis.response[0], 34)}")
    axes.set(
        xlim=(-0.6, len(labels) - 0.4), ylabel=f"{name_direction(analysis, direction)}: mean ± SD"
    )


def draw_condition(axes: Axes, title: str, profile: ConditionProfile) -> None:
    """Draw the worst predictor's residual, or its square, along the target."""
    axes.axhline(profile.reference, color=GRAY, linewidth=1)
    axes.errorbar(profile.scores, profile.values, 2 * profile.errors, fmt="o", color=BLUE)
    axes.update_datalim([(0, profile.reference + side) for side in (-0.5, 0.5)], updatex=False)
    axes.autoscale_view()
    quantity = "residual variance" if profile.reference else "mean residual"
    axes.set(title=title, xlabel=f"direction {profile.direction + 1}")
    axes.set(ylabel=f"{quantity} of\n{format_label(profile.predictor)}")


def draw_path(axes: Axes, path: DimensionPath, dimension: int) -> None:
    """Draw the gain in log-likelihood at each dimension that the search tried."""
    axes.axvline(dimension, color=ORANGE, linewidth=1, label="chosen")
    axes.plot(path.dimension, path.fit, "o--", color=GRAY, label="fitted")
    axes.plot(path.dimension, path.held_out, "o-", color=BLUE, label="leave-one-out")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="dimension", ylabel="gain in log-likelihood per row")
    axes.legend(frameon=False, fontsize=8, loc="lower right")


def _thin_ticks(labels: Sequence[object]) -> tuple[range, list[str]]:
    step = -(-len(labels) // MAX_TICKS)
    return range(0, len(labels), step), [format_label(format_value(x), 14) for x in labels[::step]]
