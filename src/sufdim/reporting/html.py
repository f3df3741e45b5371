"""The report as one self-contained page."""

import io
import warnings
from html import escape
from importlib.resources import files

from matplotlib import rc_context
from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG
from matplotlib.figure import Figure

from sufdim.analysis.results import AnalysisResult
from sufdim.reporting.document import BulletList, Caveat, Element, PlotGroup, Table, build_document
from sufdim.reporting.plots import LEAD_INCHES, PANEL_INCHES, Panel, Plot, draw_panels, list_plots
from sufdim.reporting.summary import write_title
from sufdim.utils.formatting import escape_text, format_html_table

MAX_TABLE_ROWS = 40
POINTS_PER_INCH = 72
CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class _MeasuringCanvas(FigureCanvasSVG):
    """A canvas that lays out and draws with one renderer, which caches the sizes of texts."""

    def __init__(self, figure: Figure, output: io.StringIO) -> None:
        super().__init__(figure)
        figure.set_dpi(POINTS_PER_INCH)
        width, height = figure.get_size_inches() * POINTS_PER_INCH
        metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        self._renderer = RendererSVG(width, height, output, metadata=metadata)  # type: ignore[no-untyped-call]

    def get_renderer(self) -> RendererSVG:
        return self._renderer


def render_page(analysis: AnalysisResult) -> str:
    """Return a whole page, which loads nothing and runs nothing."""
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{CONTENT_SECURITY_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{_escape_html(write_title(analysis))}</title></head>"
        f"<body>{render_fragment(analysis)}</body></html>\n"
    )


def render_fragment(analysis: AnalysisResult) -> str:
    """Return the report with scoped styles, as a notebook needs."""
    plots, sections = list_plots(analysis), []
    for index, section in enumerate(build_document(analysis, MAX_TABLE_ROWS)):
        tag = "h2" if index else "h1"
        if body := "".join(_render_element(element, plots) for element in section.elements):
            heading = f"<{tag}>{_escape_html(section.heading)}</{tag}>"
            sections.append(f"<section>{heading}\n{body}</section>")
    style = files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    return f'<div class="sufdim"><style>{style}</style>{"".join(sections)}</div>'


def _render_element(element: Element, plots: dict[str, Plot]) -> str:
    if isinstance(element, Table):
        return f'<div class="scroll">{format_html_table(element.header, element.rows)}</div>\n'
    if isinstance(element, BulletList):
        return f"<ul>{''.join(f'<li>{_escape_html(item)}</li>' for item in element.items)}</ul>\n"
    if isinstance(element, PlotGroup):
        figures = "".join(_render_figure(n, plots[n]) for n in element.names if n in plots)
        return figures and f'<div class="figures">{figures}</div>\n'
    return f"<p{' class="caveat"' * isinstance(element, Caveat)}>{_escape_html(element)}</p>\n"


def _render_figure(name: str, plot: Plot) -> str:
    # One image per panel, so that panels wrap on a narrow screen and do not shrink.
    images = "".join(
        _render_svg(panel, f"{name}{index}", plot.title, name == "response" and not index)
        for index, panel in enumerate(plot.panels)
    )
    caption = f"<b>{plot.title}.</b> {_escape_html(plot.caption)}"
    return f'<figure><div class="panels">{images}</div><figcaption>{caption}</figcaption></figure>'


def _render_svg(panel: Panel, salt: str, description: str, is_lead: bool) -> str:
    buffer = io.StringIO()
    # A fixed position of the title saves measuring the axes for it.
    settings = rc_context({"svg.fonttype": "none", "svg.hashsalt": salt, "axes.titley": 1.0})
    with settings, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text.
        figure = draw_panels([panel], LEAD_INCHES if is_lead else PANEL_INCHES, layout=None)
        # A layout engine would measure every text twice, and `savefig` would draw twice.
        renderer = _MeasuringCanvas(figure, buffer).get_renderer()
        figure.tight_layout(pad=0.4)
        figure.draw(renderer)
        renderer.finalize()  # type: ignore[no-untyped-call]
    attributes = buffer.getvalue().split("<svg", 1)[1]
    return f'<svg role="img" aria-label="{description}"{' class="lead"' * is_lead}{attributes}'


def _escape_html(text: str) -> str:
    return escape(escape_text(text))
