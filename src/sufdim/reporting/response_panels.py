"""Drawings of the rows themselves along the directions, one set of axes each."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from sufdim.analysis.results import AnalysisResult
from sufdim.reporting.panels import BLUE, GRAY, ORANGE, PALETTE, describe_direction, format_label
from sufdim.utils.types import AnyArray, FloatArray

# More points would make the page heavy, and overlap.
MAX_POINTS, MAX_LARGE_POINTS = 2_000, 300
QUARTILE_LABELS = ["lowest quarter", "second", "third", "highest quarter"]
QUARTILE_COLORS = [BLUE, "#56b4e9", "#e69f00", ORANGE]


class Colors(NamedTuple):
    """A value for each plotted row: numbers, or labels. `levels` orders and names codes."""

    values: AnyArray
    label: str
    levels: tuple[object, ...] | None = None


def draw_response(
    axes: Axes, analysis: AnalysisResult, direction: int, colors: Colors | None
) -> None:
    """Draw the response against one direction, with the fitted curve."""
    data = analysis.plot_data
    if colors is None and data.stratum_labels:
        colors = Colors(data.strata, "", data.stratum_labels)
    if analysis.event_count is not None:
        _draw_survival(axes, analysis, direction)
        return
    if analysis.classes is not None:
        _draw_probabilities(axes, analysis, direction, colors)
    else:
        sample = data.adjust_response(direction)
        _draw_points(axes, analysis, data.scores[:, direction], sample.response.values, colors)
        for curve in data.compute_curves(sample, direction):
            color = PALETTE[curve.stratum] if data.stratum_labels else _get_curve_color(colors)
            axes.plot(curve.scores, curve.values, color=color, linewidth=2)
            if curve.band is not None:
                axes.fill_between(curve.scores, *curve.band.T, color=color, alpha=0.15, linewidth=0)
        remark = "\nbeyond earlier directions" if direction else ""
        axes.set(ylabel=format_label(analysis.response[0], 34) + remark)
    axes.set(xlabel=describe_direction(analysis, direction))


def draw_plane(axes: Axes, analysis: AnalysisResult, colors: Colors | None) -> None:
    """Draw the first two directions against each other, by default colored by the response."""
    data = analysis.plot_data
    colors = colors or Colors(data.sample.response.values, analysis.response[0], analysis.classes)
    _draw_points(axes, analysis, data.scores[:, 0], data.scores[:, 1], colors)
    axes.set(xlabel="direction 1", ylabel="direction 2")


def _get_curve_color(colors: Colors | None) -> str:
    """Return a color that no point has."""
    return ORANGE if colors is None else "black"


def _draw_probabilities(
    axes: Axes, analysis: AnalysisResult, direction: int, colors: Colors | None
) -> None:
    data, classes = analysis.plot_data, analysis.classes or ()
    codes, scores = data.sample.response.values.astype(np.intp), data.scores[:, direction]
    jitter = np.random.default_rng(data.random_state).uniform(-0.5, 0.5, len(codes))
    if len(classes) == 2:
        _draw_points(axes, analysis, scores, 1.14 * codes - 0.07 + 0.08 * jitter, colors)
        for curve in data.compute_curves(data.sample, direction):
            color = PALETTE[curve.stratum] if data.stratum_labels else _get_curve_color(colors)
            axes.plot(curve.scores, curve.values[:, 1], color=color, linewidth=2)
        label = f"{format_label(analysis.response[0], 18)} = {format_label(classes[1], 14)}"
        axes.set(ylabel=f"probability that\n{label}")
    else:
        # The most frequent classes get a curve, and a strip of their rows below it.
        shown = np.sort(np.argsort(-np.bincount(codes), kind="stable")[: len(PALETTE)])
        strips = np.full(len(classes), np.nan)
        strips[shown] = np.arange(len(shown))
        height = 0.3 / len(shown)
        levels = tuple(classes[code] for code in shown)
        by_class = Colors(np.nan_to_num(strips[codes]), analysis.response[0], levels)
        heights = -height * (strips[codes] + 0.8 + 0.7 * jitter)
        _draw_points(
            axes, analysis, scores, heights, by_class if colors is None or colors.levels else colors
        )
        for curve in data.compute_curves(data.sample, direction):
            for color, code in zip(PALETTE, shown, strict=False):
                axes.plot(curve.scores, curve.values[:, code], color=color, linewidth=2)
        axes.set(ylabel="probability")
    axes.set_yticks([0, 0.25, 0.5, 0.75, 1])


def _draw_survival(axes: Axes, analysis: AnalysisResult, direction: int) -> None:
    for index, times, survival in analysis.plot_data.compute_survival_curves(direction):
        label, color = QUARTILE_LABELS[index], QUARTILE_COLORS[index]
        axes.step(times, survival, where="post", color=color, label=label)
    axes.set(xlabel=format_label(analysis.response[0], 34), ylabel="share without the event")
    axes.set(ylim=(0, 1.02))
    axes.legend(title=describe_direction(analysis, direction), fontsize=8, title_fontsize=8)


def _draw_points(
    axes: Axes, analysis: AnalysisResult, x: FloatArray, y: FloatArray, colors: Colors | None
) -> None:
    rows = np.random.default_rng(analysis.plot_data.random_state).permutation(len(x))[:MAX_POINTS]
    x, y = x[rows], y[rows]
    size = 3 if len(x) > MAX_LARGE_POINTS else 4.5
    style: dict[str, Any] = {"markersize": size, "alpha": 0.5, "markeredgewidth": 0}
    if colors is None:
        axes.plot(x, y, "o", color=BLUE, **style)
        return
    values, levels = colors.values[rows], colors.levels
    if levels is None and values.dtype.kind in "iuf" and len(np.unique(values)) > len(PALETTE):
        points = axes.scatter(x, y, c=values, s=size**2, linewidths=0)
        points.set_clim(*np.nanquantile(values, [0.01, 0.99]))
        bar = axes.figure.colorbar(points, ax=axes, label=format_label(colors.label, 34))
        bar.solids.set(rasterized=False, edgecolor="face")  # type: ignore[union-attr]
        return
    if levels is None:
        is_number = values.dtype.kind in "iuf"
        distinct, values = np.unique(
            values if is_number else values.astype(str), return_inverse=True
        )
        levels = tuple(f"{value:g}" if is_number else value for value in distinct)
    codes = values.astype(np.intp)
    shown = np.sort(
        np.argsort(-np.bincount(codes, minlength=len(levels)), kind="stable")[: len(PALETTE)]
    )
    others = ~np.isin(codes, shown)
    axes.plot(x[others], y[others], ".", color=GRAY, **style)
    for color, code in zip(PALETTE, shown, strict=False):
        axes.plot(x[codes == code], y[codes == code], "o", color=color, **style)
    axes.legend(
        [Line2D([], [], marker="o", linestyle="", color=color) for color in PALETTE[: len(shown)]],
        [format_label(levels[code], 18) for code in shown],
        title=format_label(colors.label, 18),
        fontsize=8,
        title_fontsize=8,
        handletextpad=0,
    )
