"""The trainer goes one way: each of its packages and modules imports only earlier ones."""

from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from tests.imports import import_graph, order_violations

TRAINER = Path(__file__).parents[2] / "trainer"
LAYERS = [
    "augment cache devices downloads geometry head neighbours",
    "hub objective progress",
    "encoder",
    "data",
    "priors",
    "groups",
    "networks",
    "plan",
    "budget loop",
    "request",
    "auto",
    "judging",
    "runs",
    "metadata report training",
    "review",
    "pipeline",
    "tuning",
    "__init__",
]


def test_each_part_of_the_trainer_imports_only_earlier_parts():
    assert order_violations(import_graph(TRAINER, "kcnn.trainer"), LAYERS) == []


def test_an_import_of_a_later_stage_is_found():
    graph = import_graph(TRAINER, "kcnn.trainer")
    graph["loop"]["runs"] = "loop/state.py:1"
    assert order_violations(graph, LAYERS) == ["loop/state.py:1 imports runs, which does not come before loop"]


@pytest.mark.parametrize("stage", ["data", "priors", "groups", "networks", "loop", "auto", "judging", "runs", "review"])
def test_the_modules_of_a_stage_form_no_cycle(stage):
    graph = import_graph(TRAINER / stage, f"kcnn.trainer.{stage}")
    assert len([*TopologicalSorter(graph).static_order()]) == len(graph)
