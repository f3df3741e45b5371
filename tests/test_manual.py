"""Every Python example and every sufdim command in the manual runs."""

import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

import sufdim
from sufdim.cli import main

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


@pytest.mark.filterwarnings("ignore::sufdim.SufdimWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("sufdim "):
                result = CliRunner().invoke(main, shlex.split(line, comments=True)[1:])
                assert result.exit_code == 0, f"{line}\n{result.output}"


def test_every_finding_code_in_the_source_is_documented():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "src").rglob("*.py"))
    codes = set(re.findall(r'\bFinding\(\s*"(\w+)', source))
    documented = set(re.findall(r"`(\w+)`", (ROOT / "docs/findings.md").read_text("utf-8")))
    assert codes and codes - documented == set()


def test_the_reference_has_every_public_name_and_the_current_help():
    python, commands = ((ROOT / f"docs/{name}.md").read_text("utf-8") for name in ("api", "cli"))
    assert [name for name in sufdim.__all__ if f".{name}\n" not in python] == []
    for name in main.commands:
        assert CliRunner().invoke(main, [name, "--help"], prog_name="sufdim").stdout in commands
