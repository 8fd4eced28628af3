"""Storing what `auto` chose, and reopening it, so that a resumed run follows the same teacher and plan."""

from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kcnn.trainer.auto.choice import Choice
from kcnn.trainer.auto.kernels import Mix
from kcnn.trainer.auto.picking import RaceScore
from kcnn.trainer.auto.planning import OPEN
from kcnn.trainer.auto.teacher import Teacher
from kcnn.trainer.data import Dataset
from kcnn.trainer.loop.data import TrainingSet
from kcnn.trainer.networks.architecture import Architecture
from kcnn.trainer.networks.training import TrainingRecipe
from kcnn.trainer.plan import Plan
from kcnn.trainer.priors.features import Features
from kcnn.trainer.priors.prior import TunedAnswers
from kcnn.trainer.request import Request
from kcnn.trainer.runs.run import Metrics, Run, as_json

STORED_NAMES = {"fine_tune": "gentle", "distillation": "imitation"}
"""The keys under which run.json's `plan` holds the recipe's fields, where the two names differ."""


def new_run(folder: Path, settings: dict[str, Any], choice: Choice) -> Run:
    """Return the unfinished run for this choice. Its settings hold the values that the open flags came to."""
    plan, teacher, corpus = choice.plan, choice.teacher, choice.dataset.corpus
    resolved = {name: getattr(plan.training, name) for name in OPEN} | ({"steps": None} if settings["minutes"] else {})
    metrics = Metrics(prior=as_json(teacher.mix), race=[as_json(score) for score in choice.race])
    stored_plan = plan_fields(plan) | {
        "kernels": teacher.mix.weights,
        "tuned_weight": teacher.mix.tuned_weight,
        "factorisation": asdict(teacher.features.builder.factorisation),
        "most_pool": teacher.dataset.pool_limit,
    }
    if settings["init"]:
        stored_plan["restarted"] = choice.training_set.earlier is None
    return Run(folder, corpus.labels, corpus.recipe, plan.architecture, settings | resolved, metrics, plan=stored_plan)


def plan_fields(plan: Plan) -> dict[str, Any]:
    """Return the plan as run.json holds it. The architecture is stored beside it."""
    recipe = {STORED_NAMES.get(name, name): value for name, value in asdict(plan.training).items()}
    return recipe | {"folds": plan.folds, "seed": plan.seed}


def plan_from(stored: dict[str, Any], architecture: Architecture) -> Plan:
    """Return the plan that `plan_fields` stored."""
    recipe = {field.name: stored[STORED_NAMES.get(field.name, field.name)] for field in fields(TrainingRecipe)}
    training = replace(TrainingRecipe(**recipe), symmetries=tuple(recipe["symmetries"]))
    return Plan(architecture, training, stored["folds"], stored["seed"])


def teacher_tensors(teacher: Teacher) -> dict[str, Tensor]:
    """Return the content of teacher.safetensors: the images' groups, the tuned networks' answers, and any maps."""
    tensors = {"units": torch.tensor(teacher.dataset.corpus.units)}
    if teacher.strangeness is not None:
        tensors["strangeness"] = torch.tensor(teacher.strangeness)
    for number, answers in enumerate(teacher.tuned_answers):
        tensors |= {f"targets.{number}": torch.tensor(answers.targets), f"logits.{number}": answers.logits}
    return tensors


def reopen(run: Run, request: Request, dataset: Dataset) -> Choice:
    """Return the choice that an unfinished run made for this data set."""
    assert run.plan is not None
    dataset, answers = dataset.sampled(run.plan["most_pool"]), list[TunedAnswers]()
    maps = None
    if run.version >= 3:  # Earlier versions stored neither the groups nor the tuned networks' answers.
        kept = run.read("teacher")
        maps = kept.pop("strangeness").numpy() if "strangeness" in kept else None
        dataset = dataset.with_units(kept["units"].numpy())
        answers = [TunedAnswers(kept[f"targets.{n}"].numpy(), kept[f"logits.{n}"]) for n in range(len(kept) // 2)]
    mix = Mix(**run.metrics["prior"] | {"weights": run.plan["kernels"], "tuned_weight": run.plan["tuned_weight"]})
    kernels = {name: request.kernel(name) for name in mix.weights}
    features = replace(Features.empty(dataset, request.settings, request.device), kernels=kernels)
    teacher = Teacher(dataset, features, mix, tuple(answers) if kernels else (), strangeness=maps)
    earlier = request.earlier if run.inherits_weights else None
    data = TrainingSet(dataset.corpus, dataset.corpus.targets, request.device, earlier)
    race = [RaceScore(**score) for score in run.metrics["race"]]
    return Choice.of(teacher, data, plan_from(run.plan, run.architecture), race)
