"""What to try after a run, as commands to paste."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from kcnn.decision import DOUBTFUL_SCORE
from kcnn.shell import command
from kcnn.text import counted
from kcnn.trainer.auto.kernels import Mix
from kcnn.trainer.auto.picking import RaceScore, finalists, pick
from kcnn.trainer.judging.estimate import Estimate
from kcnn.trainer.priors.describing import SIDE, TEACHER
from kcnn.trainer.report.commands import Words, export_words, train_again
from kcnn.trainer.runs.run import Run

GOOD_ENOUGH = 0.95
WORTH_SAYING = 0.01
TEACHER_GAP = 0.05
LONGER = 3
INT8_MULTIPLY_ADDS = 20_000_000
"""A smaller network spends most of its time outside the convolutions, which are what int8 speeds up."""


class Step(NamedTuple):
    reason: str
    words: Words

    @property
    def command(self) -> str:
        """The command, to run in the current folder."""
        return command(*self.words)


def next_steps(
    run: Run, mix: Mix, race: Sequence[RaceScore], estimate: Estimate | None, suspects: int, has_files: bool = True
) -> list[Step]:
    """Return the commands to try next, the most useful first.

    `suspects` counts the labels that may be wrong. Only a run whose images are files can go to `kcnn label`.
    """
    if estimate is None:
        reason = "Measure it. For TEST_IMAGES, give labelled images that it has not seen."
        measure = Step(reason, ("eval", run.home, "TEST_IMAGES"))
        return [*time_steps(run), measure, _export_step(run, "If it is good enough, export it.")]
    steps = [
        *time_steps(run),
        *_labelling_steps(run, estimate, suspects, has_files and run.settings["data"] is not None),
        *_race_steps(run, race),
        *_teacher_steps(run, mix, estimate, raced=bool(race)),
    ]
    if estimate.may_be_chance:
        return steps or [Step("Check the labels, and add more. This model is not ready.", ("audit", run.home))]
    if estimate.mean_class_accuracy >= GOOD_ENOUGH:
        return [_export_step(run, "Export it."), *steps]
    return [*steps, _export_step(run, "If it is good enough already, export it.")]


def time_steps(run: Run) -> list[Step]:
    """Return the advice to train for longer if a warning says that --minutes ran out, and otherwise no step."""
    if not (run.settings["minutes"] and any("--minutes" in warning for warning in run.metrics["warnings"])):
        return []
    return [Step("Train again with more minutes.", train_again(run, minutes=LONGER * run.settings["minutes"]))]


def _export_step(run: Run, reason: str) -> Step:
    """Return the export command. It offers int8 where that was measured to pay, which excludes the hub's backbones."""
    if run.architecture.layers and run.architecture.multiply_adds() >= INT8_MULTIPLY_ADDS:
        reason += " Add --precision int8 to store its numbers more coarsely: faster on a CPU, and about as accurate."
    if (run.threshold or 0) > 1:
        reason += " Its target precision was not reached, so this gives a threshold in its place."
        return Step(reason, (*export_words(run), "--threshold", DOUBTFUL_SCORE))
    return Step(reason, export_words(run))


def _labelling_steps(run: Run, estimate: Estimate, suspects: int, has_files: bool) -> list[Step]:
    """Advise checking the suspect labels, or else labelling more images if the model is not yet accurate."""
    has_pool = run.metrics["images"] > run.metrics["labelled"]
    if suspects:
        reason = f"Check {counted(suspects, 'label')} that may be wrong"
        more = ", and label the images that would teach it most" if has_pool and has_files else ""
        return [Step(f"{reason}{more}.", ("label" if has_files else "audit", run.home))]
    if estimate.mean_class_accuracy < GOOD_ENOUGH and has_files:
        reason = "Label the images that would teach it most."
        if has_pool:
            return [Step(reason, ("label", run.home))]
        reason += " For MORE_IMAGES, give a folder of new ones."
        return [Step(reason, ("label", run.home, "--unlabeled", "MORE_IMAGES"))]
    return []


def _race_steps(run: Run, race: Sequence[RaceScore]) -> list[Step]:
    """Advise a cheaper network that scored as well as the one that was picked, or else one that scored better."""
    if not (picked := next((score for score in race if score.network == str(run.architecture)), None)):
        return []
    if (cheap := pick(race)).multiply_adds < picked.multiply_adds / 2:
        reason = f"{cheap.network} scored as well in {cheap.ms:.3g} ms, but the race had too few images to be sure."
        return [Step(reason, _train_network(run, arch=cheap.arch, size=cheap.size, freeze=False))]
    best = max(finalists(race), key=lambda score: score.rounds[-1])
    if (gain := best.rounds[-1] - picked.rounds[-1]) < WORTH_SAYING:
        return []
    again = _train_network(run, arch=best.arch, size=best.size, freeze=False)
    return [Step(f"{best.network} scored {100 * gain:.1f} points more, in {best.ms:.3g} ms.", again)]


def _teacher_steps(run: Run, mix: Mix, estimate: Estimate, raced: bool) -> list[Step]:
    """Advise how to close a gap to the teacher, or to use a teacher if the run had none."""
    steps, settings = [], run.settings
    own, teacher = estimate.mean_class_accuracy, estimate.kernel_mean_class_accuracy
    if teacher is not None and teacher - own > TEACHER_GAP:
        if any(name.endswith(TEACHER) for name in mix.weights):
            again = _train_network(run, arch=f"hf:{TEACHER}", size=str(SIDE), freeze=True)
            reason = "A far larger network, DINOv2, is part of its teacher and may be more accurate. "
            reason += "It is tens of times as slow. To train it:"
            steps.append(Step(reason, again))
        if not time_steps(run):
            name = "minutes" if settings["minutes"] else "steps"
            picked = {"arch": run.architecture.name, "size": f"{run.recipe.width}x{run.recipe.height}", "max_ms": None}
            longer = train_again(run, **{name: LONGER * settings[name]}, **(picked if raced else {}))
            steps.append(Step("Its teacher scored higher in the test, so training for longer may help.", longer))
    if own < GOOD_ENOUGH and settings["kernel"] == ["none"] and not settings["freeze"]:
        steps.append(Step("Train with a teacher, which helps most with few labels.", train_again(run, kernel=None)))
    return steps


def _train_network(run: Run, **network: Any) -> Words:
    """Return the command that trains another network on the run's data, without the flags that would conflict."""
    dropped = dict.fromkeys(("max_ms", "init", "tuned", "channels"))
    if network["freeze"]:
        dropped |= dict.fromkeys(("kernel", "optimizer"))
    return train_again(run, **dropped | network)
