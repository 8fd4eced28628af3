"""What to try after a run, as commands to paste."""

from typing import Any, NamedTuple

from kcnn.text import counted
from kcnn.trainer.priors.describing import SIDE, TEACHER
from kcnn.trainer.review.audit import Audit
from kcnn.trainer.runs.retraining import command, train_again
from kcnn.trainer.runs.run import Run

GOOD_ENOUGH = 0.95
WORTH_SAYING = 0.01
TEACHER_GAP = 0.05
LONGER = 3
INT8_MULTIPLY_ADDS = 20_000_000
"""A smaller network spends most of its time outside the convolutions, which are what int8 speeds up."""


class Step(NamedTuple):
    reason: str
    command: str


def next_steps(run: Run, audit: Audit) -> list[Step]:
    """The most useful first."""
    folder, estimate = run.home, run.metrics.get("estimate")
    if estimate is None:
        measure = Step("Measure it on labelled images that it has not seen.", command("eval", folder, "TEST_IMAGES"))
        return [measure, _export(run, "If it is good enough, export it.")]

    steps, own = [], estimate["mean_class_accuracy"]
    suspects, has_files = len(audit.suspects), run.settings["data"] is not None
    if suspects:
        reason = f"Check {counted(suspects, 'label')} that may be wrong"
        more = ", and label the images that would teach it most" if _has_pool(run) and has_files else ""
        steps.append(Step(f"{reason}{more}.", command("label" if has_files else "audit", folder)))
    elif own < GOOD_ENOUGH and has_files:
        pool = () if _has_pool(run) else ("--unlabeled", "MORE_IMAGES")
        steps.append(Step("Label the images that would teach it most.", command("label", folder, *pool)))
    steps += _other_training(run, own, estimate["kernel_mean_class_accuracy"])
    if at_chance(run):
        return steps or [Step("Check the labels, and add more. This model is not ready.", command("audit", folder))]
    if own >= GOOD_ENOUGH:
        return [_export(run, "Export it."), *steps]
    return [*steps, _export(run, "If it is good enough already, export it.")]


def _export(run: Run, reason: str) -> Step:
    """Offer int8 where it has been measured to pay. That is not so for a backbone from the hub."""
    if run.architecture.layers and run.architecture.multiply_adds() >= INT8_MULTIPLY_ADDS:
        reason += " For a CPU, add --precision int8: this network is then faster, and about as accurate."
    return Step(reason, command("export", run.home, "--out", "model.onnx"))


def at_chance(run: Run) -> bool:
    """Whether the model may be no better than guessing among the classes that were measured."""
    estimate = run.metrics["estimate"]
    return bool(estimate["interval"][0] <= estimate["chance"])


def _other_training(run: Run, own: float, teacher: float | None) -> list[Step]:
    steps, settings = [], run.settings
    if better := _better_in_race(run):
        rival, gain = better
        name, _, size = rival["network"].partition(" at ")
        again = _with_network(run, arch=name, size=size.replace(" ", ""), freeze=False)
        steps.append(Step(f"{rival['network']} scored {100 * gain:.1f} points more, in {rival['ms']:.3g} ms.", again))
    if teacher is not None and teacher - own > TEACHER_GAP:
        if any(name.endswith(TEACHER) for name in run.metrics["prior"]["weights"]):
            again = _with_network(run, arch=f"hf:{TEACHER}", size=str(SIDE), freeze=True)
            reason = f"Its teacher is {100 * (teacher - own):.0f} points better. If 0.2 s an image will do, use DINOv2."
            steps.append(Step(reason, again))
        name = "minutes" if settings["minutes"] else "steps"
        picked = {"arch": run.architecture.name, "size": f"{run.recipe.width}x{run.recipe.height}", "max_ms": None}
        longer = train_again(run, **{name: LONGER * settings[name]}, **(picked if run.metrics.get("race") else {}))
        steps.append(Step("The network has not learnt all that its teacher knows. Train it for longer.", longer))
    if own < GOOD_ENOUGH and settings["kernel"] == ["none"] and not settings["freeze"]:
        steps.append(Step("Train with a teacher, which helps most with few labels.", train_again(run, kernel=None)))
    return steps


def _with_network(run: Run, **network: Any) -> str:
    dropped = dict.fromkeys(("max_ms", "init", "tuned", "channels"))
    if network["freeze"]:
        dropped |= dict.fromkeys(("kernel", "optimizer"))
    return train_again(run, **dropped | network)


def _better_in_race(run: Run) -> tuple[dict[str, Any], float] | None:
    """The finalist that led the one that was picked, and by how much."""
    scores = run.metrics.get("race", [])
    if not (own := next((score for score in scores if score["network"] == str(run.architecture)), None)):
        return None
    best = max((score for score in scores if len(score["rounds"]) == len(own["rounds"])), key=lambda s: s["rounds"][-1])
    gain = best["rounds"][-1] - own["rounds"][-1]
    return (best, gain) if gain >= WORTH_SAYING else None


def _has_pool(run: Run) -> bool:
    return bool(run.metrics["images"] > run.metrics["labelled"])
