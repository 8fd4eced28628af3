"""Resuming a run that an earlier format version left unfinished."""

from dataclasses import replace
from typing import Any

import torch

from kcnn.trainer.auto.choice import Choice
from kcnn.trainer.loop.state import State
from kcnn.trainer.networks import FAMILIES
from kcnn.trainer.networks.training import Job
from kcnn.trainer.priors.prior import Prior
from kcnn.trainer.request import Request
from kcnn.trainer.runs.run import Metrics, Run

KEPT = ("steps", "augment", "views", "learning_rate", "gamma", "delta", "ridge", "batch_size")
"""Version 1 stored no plan, but its settings hold these fields of one."""


def request_for(run: Run, request: Request) -> Request:
    """Return the request as version 1 read it, if `run` is of that version: no race, and labels are held out."""
    return request if run.plan else replace(request, chooses_network=False, holds_out=True)


def with_current_plan(run: Run) -> Run:
    """Return the run with the fields of its plan that version 2 lacks."""
    if run.version != 2 or run.plan is None:
        return run
    added: dict[str, Any] = {
        "tuned_weight": 0.0,
        "most_pool": 0,
        "head_rate": _head_rate(run, run.plan["learning_rate"]),
        "kernel_share": 1.0,
        "bf16": run.plan["cpu_bf16"],
        "gentle": False,
        "fixed_layers": 0,
        "shares_start": False,
        "fold_share": 0.25,
    }
    return replace(run, plan=run.plan | added)


def with_current_race(run: Run) -> Run:
    """Return the run with `arch` and `size` in its race's scores. kcnn 0.3 stored only each network's display name."""
    race = []
    for score in run.metrics.get("race", ()):
        arch, _, size = score["network"].partition(" at ")
        race.append({"arch": arch, "size": size.replace(" ", "")} | score)
    return replace(run, metrics=run.metrics | Metrics(race=race))


def choice_for(run: Run, choice: Choice) -> Choice:
    """Return today's `choice`, with the network and the settings that a run of version 1 began with."""
    kept = {name: value for name in KEPT if (value := run.settings[name]) is not None}
    plan = replace(choice.plan, architecture=run.architecture).with_training(flip=run.settings["flip"], **kept)
    plan = plan.with_training(fresh_views=False, symmetries=(), region_weight=0.0, shares_start=False)
    plan, teacher = plan.with_training(head_rate=_head_rate(run, plan.training.learning_rate)), choice.teacher
    if not run.read("checkpoint")["objective.alpha"].numel():  # The run began without a kernel.
        plan = plan.with_training(distillation=0.0, self_training=False)
        teacher = replace(teacher, mix=replace(teacher.mix, weights={}), tuned_answers=())
    return Choice.of(teacher, choice.training_set, plan, choice.race)


def state_for(run: Run, prior: Prior) -> State:
    """Return the checkpoint to go on from. Version 1's α starts again, unless it was trained on the same prior."""
    state = run.read("checkpoint")
    if run.version > 1:
        return state
    alpha, kernels = state["objective.alpha"], run.settings["kernel"]
    if alpha.shape[1] == prior.p and len(kernels) == 1 and kernels != ["auto"]:
        return state
    kept = {name: value for name, value in state.items() if not name.startswith("optimizer")}
    return kept | {"objective.alpha": torch.zeros(len(alpha), prior.p)}


def _head_rate(run: Run, learning_rate: float) -> float:
    """Return the multiplier for the heads' learning rates that goes with this learning rate today."""
    recipe = FAMILIES[run.architecture.family].training_recipe(run.architecture, Job(1, 1, len(run.labels)))
    return recipe.head_rate * learning_rate / recipe.learning_rate
