"""Every example in the README and the manual runs."""

import re
import runpy
import sys
import textwrap
import types
from pathlib import Path

import matplotlib
import pytest

import fastmix

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SCRIPTS = sorted(ROOT.glob("docs/examples/*.py"))


def read(path):
    return path.read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """An empty folder and no screen. Nothing that an example does outlives it."""
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    with matplotlib.rc_context():
        yield
    fastmix.unpatch_sklearn()
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(read(p))], ids=lambda p: p.name)
def test_page_runs(page, monkeypatch):
    text, main = read(page), types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", main)
    for block in BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(2))  # so tracebacks give the page's lines
        exec(compile(padding + textwrap.dedent(block[2]), page, "exec"), vars(main))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
def test_script_prints_or_saves_something(script, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out or any(tmp_path.iterdir())


def test_readme_links_lead_to_files():  # Sphinx checks those of the manual
    prose = re.sub(r"```.*?```|`[^`]*`", "", read(ROOT / "README.md"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", prose)
    assert [target for target in targets if not (ROOT / target).exists()] == []


def test_reference_has_every_public_name():
    names = set(fastmix.__all__)
    assert names <= set(re.findall(r":: fastmix\.(\w+)", read(ROOT / "docs" / "api.md")))
