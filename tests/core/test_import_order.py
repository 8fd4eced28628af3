"""The modules and packages of kcnn/ form layers, and none imports a later one."""

from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from tests.imports import import_graph, order_violations

FOLDER = Path(__file__).parents[2] / "kcnn"
LAYERS = [
    "checksum errors evidence intervals likeness recipe stages",
    "files hardware rejecting seen text",
    "images metadata shell",
    "cuda defect_maps repeats thresholds",
    "runtime",
    "decision",
    "keeping timing video",
    "parts",
    "datasets predicting",
    "classifier reports settings",
    "__init__",
    "cli",
    "__main__",
]
MAY_LOAD_STAGES = {"cli", "__init__", "stages"}
"""Only these may load `kcnn.trainer`, `kcnn.export` and `kcnn.serve`, which come after all of kcnn/."""


def test_no_module_imports_a_later_one():
    graph = import_graph(FOLDER, "kcnn")
    assert order_violations(graph, LAYERS) == []
    assert {unit for unit, targets in graph.items() if targets.keys() - graph.keys()} <= MAY_LOAD_STAGES


@pytest.mark.parametrize(
    "source",
    [
        "import shop.late",
        "from shop import late",
        "from ..late import name",
        "def work():\n    from shop.late import name",
        "if TYPE_CHECKING:\n    from shop.late import Name",
    ],
)
def test_an_import_of_a_later_module_is_found_wherever_it_stands(tmp_path, source):
    (tmp_path / "early").mkdir()
    (tmp_path / "early" / "inner.py").write_text(source)
    (tmp_path / "late.py").touch()
    graph = import_graph(tmp_path, "shop")
    place = f"early/inner.py:{len(source.splitlines())}"
    for wrong in (["early", "late"], ["early late"]):
        assert order_violations(graph, wrong) == [f"{place} imports late, which does not come before early"]
    assert order_violations(graph, ["late", "early"]) == []
    assert order_violations(graph, ["late"]) == ["early is in no layer"]


@pytest.mark.parametrize("package", ["datasets", "images"])
def test_the_modules_inside_a_package_form_no_cycle(package):
    TopologicalSorter(import_graph(FOLDER / package, f"kcnn.{package}")).prepare()
