"""The named plots: their panels and their captions."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sufdim.analysis.results import AnalysisResult
from sufdim.reporting import panels, response_panels
from sufdim.utils.errors import InputError
from sufdim.utils.types import AnyArray

type Panel = Callable[[Axes], None]

PANEL_INCHES, LEAD_INCHES = (3.9, 3.0), (5.6, 3.7)
MAX_COLUMNS, MAX_SPLINE_PANELS, MAX_TICK_INTERVALS = 3, 12, 6


@dataclass(frozen=True)
class Plot:
    """Panels that belong together."""

    title: str
    caption: str
    panels: Sequence[Panel]


class NotebookFigure(Figure):
    """A figure that a notebook displays even if pyplot, which registers the display, is unused."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def list_plots(
    analysis: AnalysisResult, colors: response_panels.Colors | None = None
) -> dict[str, Plot]:
    """Describe every plot that this analysis has, without drawing any."""
    directions, conditions = range(analysis.plot_data.scores.shape[1]), analysis.conditions
    checks = {"Linearity": conditions.linearity, "Constant variance": conditions.constant_variance}
    path, spline = analysis.target.path, analysis.plot_data.reduction.spline

    def repeat_by_direction(draw: Callable[..., None], **options: Any) -> list[Panel]:
        return [partial(draw, analysis=analysis, direction=k, **options) for k in directions]

    along = repeat_by_direction(response_panels.draw_response, colors=colors)
    plane = [partial(response_panels.draw_plane, analysis=analysis, colors=colors)] * (
        len(along) > 1
    )
    curved = [j for j in analysis.rank_predictors() if spline is not None and j in spline.columns]
    has_intervals = bool(np.isfinite(analysis.target.loadings.lower).any())
    plots = {
        "response": Plot(
            "The response against the directions",
            _write_response_caption(analysis),
            [along[0], *plane, *along[1:]],
        ),
        "plane": Plot(
            "The first two directions",
            "Healthy: the color changes smoothly across the plane.",
            plane,
        ),
        "importance": Plot(
            "Variable importance with 95% intervals",
            "A gray variable, whose interval reaches 0, adds nothing clear to the others."
            + " +2 stands for two near-duplicates."
            * any(len(row.variables) > 1 for row in analysis.variable_importance),
            [partial(panels.draw_importance, analysis=analysis)]
            * bool(analysis.variable_importance),
        ),
        "scores": Plot(
            "Held-out score by dimension",
            "Healthy: the score levels off near the flexible model's.",
            [partial(panels.draw_scores, prediction=analysis.prediction)]
            if analysis.prediction
            else [],
        ),
        "splines": Plot(
            "The curve of each transformed predictor",
            "The directions act on these curves. Bands are 95% intervals; dashes mark no change.",
            [
                partial(panels.draw_spline, analysis=analysis, column=j)
                for j in curved[:MAX_SPLINE_PANELS]
            ],
        ),
        "loadings": Plot(
            "Loadings" + " with 95% intervals" * has_intervals,
            "Healthy: short intervals. One that crosses 0 leaves that predictor's part open."
            if has_intervals
            else "Each is the weight of a standardized predictor in the score.",
            repeat_by_direction(panels.draw_loadings) if analysis.dimension else [],
        ),
        "path": Plot(
            "The dimension path",
            "Healthy: the leave-one-out gain rises up to the chosen dimension, then levels off.",
            [partial(panels.draw_path, path=path, dimension=analysis.dimension)] if path else [],
        ),
        "conditions": Plot(
            "The conditions, for the worst predictor",
            "Healthy: points within their bars (two standard errors) of the gray line.",
            [
                partial(
                    panels.draw_condition, title=f"{name}: {check.status}", profile=check.profile
                )
                for name, check in checks.items()
                if check.profile is not None
            ],
        ),
        "eigenvalues": Plot(
            "Eigenvalues with 95% intervals",
            "Healthy: a clear gap between the blue ones, which the rank counts, and the gray rest. "
            "Noise inflates eigenvalues, so intervals can lie below them. An arrow means that one "
            "goes on.",
            [
                partial(panels.draw_eigenvalues, result=result)
                for result in analysis.operators.values()
                if result.rank is not None
            ],
        ),
        "slices": Plot(
            "Slice means and spreads",
            "SIR sees means that leave 0, and SAVE sees bars unlike the gray band.",
            repeat_by_direction(panels.draw_slices) if analysis.event_count is None else [],
        ),
    }
    return {name: plot for name, plot in plots.items() if plot.panels}


def get_plot(analysis: AnalysisResult, name: str, color_by: Any = None) -> Plot:
    """Return a plot by name, with its points colored by a predictor or by given values."""
    colors = None
    if color_by is not None:
        if name not in ("response", "plane"):
            raise InputError("color_by_unsupported", name=name)
        label = color_by if isinstance(color_by, str) else getattr(color_by, "name", None) or ""
        colors = response_panels.Colors(analysis.plot_data.resolve_colors(color_by), str(label))
    plots = list_plots(analysis, colors)
    if name not in plots:
        raise InputError("unknown_plot", name=name, names=list(plots))
    return plots[name]


def draw_plot(plot: Plot, ax: Axes | Sequence[Axes] | AnyArray | None = None) -> Figure:
    """Draw a plot in a new figure, or as many of its panels as there are axes in `ax`."""
    if ax is None:
        figure = draw_panels(plot.panels, LEAD_INCHES if len(plot.panels) == 1 else PANEL_INCHES)
        figure.suptitle(plot.title)
        return figure
    axes = np.ravel(np.asarray(ax, dtype=object)).tolist()
    if not axes or not all(isinstance(each, Axes) for each in axes):
        raise InputError("invalid_axes", type_name=type(ax).__name__)
    for panel, each in zip(plot.panels, axes, strict=False):
        panel(each)
    root: Figure = axes[0].get_figure(root=True)
    return root


def draw_panels(
    drawings: Sequence[Panel],
    inches: tuple[float, float],
    layout: Literal["constrained"] | None = "constrained",
) -> Figure:
    """Lay out panels of this size in rows."""
    row_count = -(-len(drawings) // MAX_COLUMNS)
    column_count = -(-len(drawings) // row_count)
    figure = NotebookFigure((inches[0] * column_count, inches[1] * row_count), layout=layout)
    for position, draw in enumerate(drawings, 1):
        axes = figure.add_subplot(row_count, column_count, position)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8.5)
        axes.locator_params(nbins=MAX_TICK_INTERVALS)
        draw(axes)
    return figure


def _write_response_caption(analysis: AnalysisResult) -> str:
    if analysis.event_count is not None:
        return (
            "Kaplan-Meier curves for each quarter of the rows, by their score. Healthy: curves "
            "that lie apart. They show the fitted rows, so they flatter the model a little."
        )
    if analysis.classes is not None:
        return (
            "Curves are the fitted probabilities, and marks are rows. Healthy: the observed "
            "classes follow the curves."
        )
    return (
        "The curve is the fitted mean, and the band should hold 90% of the rows. Healthy: a clear "
        "pattern in the level or the spread, not made by a few stray points."
    )
