"""Each benchmark starts, and the docs name only those that exist."""

import re
import runpy
import subprocess
import sys
from contextlib import suppress

import pytest

from benchmarks.reporting import ROOT

PAGES = [ROOT / "README.md", ROOT / "Makefile", *(ROOT / "docs").rglob("*.md"), *(ROOT / "benchmarks").rglob("*.py")]
COMMANDS = {name for page in PAGES for name in re.findall(r"-m (benchmarks(?:\.\w+)+)", page.read_text("utf-8"))}


@pytest.mark.filterwarnings("ignore:Cyclopts application invoked without tokens")
@pytest.mark.parametrize("module", sorted(COMMANDS))
def test_each_command_has_help(module, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [module, "--help"])
    if not hasattr(sys.modules.get(module), "__path__"):  # runpy warns of a module that was imported before.
        monkeypatch.delitem(sys.modules, module, raising=False)
    with suppress(SystemExit):
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    assert "Usage:" in capsys.readouterr().out


def test_make_figures_runs_the_command_of_every_table_in_the_results(tmp_path):
    steps = subprocess.check_output(["make", "--dry-run", "figures", f"FIGURES={tmp_path}"], cwd=ROOT, text=True)
    page = (ROOT / "docs" / "results.md").read_text("utf-8")
    published = steps[steps.index("published-") :]
    modules = [set(re.findall(r"-m (benchmarks[\w.]*)", text)) for text in (published, page)]
    assert modules[0] == modules[1] | {"benchmarks.accuracy.paper"}
