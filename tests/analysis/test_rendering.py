"""The text, the plots and the page."""

import html
import io
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.figure import Figure

import sufdim
from sufdim import InputError

PLOTS = [
    "response",
    "importance",
    "scores",
    "loadings",
    "path",
    "conditions",
    "eigenvalues",
    "slices",
]


class TagCollector(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.names, self.links = set(), set()
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.names.add(tag)
        self.links.update(value for key, value in attrs if key.endswith(("href", "src")))


@pytest.fixture(scope="module")
def page(report):
    return report.to_html()


def test_the_response_plot_comes_first_and_large(page):
    assert re.search("<svg[^>]*>", page)[0].count('class="lead"') == page.count('class="lead"') == 1


def test_plot_into_given_axes_colored_by_a_column(report, table):
    for color_by in ("site", table.site):
        axes = Figure().add_subplot()
        assert report.plot(ax=axes, color_by=color_by) is axes.figure
        assert [text.get_text() for text in axes.get_legend().texts] == ["north", "south", "west"]
        counts = [len(line.get_xdata()) for line in axes.lines[1:4]]
        assert counts == table.site.value_counts().sort_index().tolist()
    with pytest.raises(InputError, match="color_by must be"):
        report.plot(color_by=[1, 2])


def test_the_plotted_curve_is_the_prediction(report, table):
    scores, values = report.plot().axes[0].lines[-1].get_data()
    plotted = np.interp(report.transform(table)[:, 0], scores, values, np.nan, np.nan)
    assert np.nanmax(np.abs(plotted - report.predict(table))) < 0.01


def test_tables_convert_to_labeled_frames(report):
    assert set(report.to_frame("importance").index) == {"dose", "mass", "age", "site"}
    assert report.to_frame("scores").loc["flexible model", "score"] == report.prediction.full
    assert report.to_frame("operators").loc["sir", "verdict"] == report.operators["sir"].verdict
    assert report.to_frame("checks").loc["sufficiency", "status"] == report.sufficiency.status
    loadings = report.to_frame("loadings").loc[list(report.predictors), "direction1"]
    assert loadings.tolist() == report.target.loadings.value[0].tolist()


def test_the_answer_comes_first(report):
    text = " ".join(str(report).split())
    assert text.index("One direction") < text.index("Recommendation:") < text.index("Checks")


def test_users_text_stays_text_and_the_page_loads_nothing(hostile_report):
    assert "\x1b" not in str(hostile_report)
    page = hostile_report.to_html()
    tags = TagCollector(page)
    assert "svg" in tags.names
    assert not tags.names & {"script", "i", "img", "image", "link"}
    assert all(link.startswith("#") for link in tags.links)
    assert re.search(r"<text[^>]*>\$c\$</text>", page)
    assert re.search(r"<text[^>]*>身長</text>", page)


@pytest.mark.parametrize("name", PLOTS)
def test_each_plot_draws_and_has_a_separate_caption(report, page, name):
    figure = report.plot(name)
    figure.savefig(io.BytesIO(), format="svg")
    assert not figure.get_supxlabel()
    assert html.escape(report.get_caption(name)) in page
    assert all(axes.has_data() for axes in figure.axes)


@pytest.mark.usefixtures("without_cross_validation")
def test_an_unbounded_interval_ends_in_an_arrow():
    rng = np.random.default_rng(1)
    X = rng.standard_t(4, size=(400, 5))
    report = sufdim.analyze(X, X[:, 0] ** 2 + 0.5 * rng.normal(size=400), operators="phd")
    assert report.operators["phd"].eigenvalue_upper[0] == np.inf
    assert "^" in [line.get_marker() for line in report.plot("eigenvalues").axes[0].lines]


def test_a_notebook_displays_a_plot_without_pyplot(report):
    assert report.plot("scores")._repr_png_().startswith(b"\x89PNG")


def test_an_unknown_plot(report):
    with pytest.raises(InputError, match="It has response"):
        report.plot("pie")


@pytest.mark.browser
@pytest.mark.parametrize("width", [360, 1200])
def test_the_page_fits_a_browser_window(hostile_report, tmp_path, width):
    browser = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chrome")
    assert browser, "Install Chromium, or set CHROMIUM to its path."
    hostile_report.to_html(tmp_path / "report.html")
    (tmp_path / "frame.html").write_text(f"""
        <iframe src="report.html" width="{width}" height="800" onload="
          const page = this.contentDocument, root = page.documentElement;
          const widths = [...page.querySelectorAll('svg')].map(s => s.clientWidth);
          document.title = JSON.stringify([root.scrollWidth - root.clientWidth, widths]);
        "></iframe>""")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync allow-file-access-from-files dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"
    command = [
        browser,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path}/data",
    ]
    page = subprocess.run(
        [*command, (tmp_path / "frame.html").as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    overflow, widths = json.loads(html.unescape(re.search("<title>(.*?)</title>", page)[1]))
    assert overflow == 0
    assert len(widths) >= 10
    assert min(widths) >= 280
