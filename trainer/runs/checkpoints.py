"""The files that let an unfinished run go on where it stopped."""

from collections.abc import Iterator, Sequence, Sized
from contextlib import contextmanager

from torch import Tensor

from kcnn.trainer import devices
from kcnn.trainer.auto.teacher import Teacher
from kcnn.trainer.loop.state import State
from kcnn.trainer.loop.steps import DivergedError
from kcnn.trainer.priors.prior import Prior
from kcnn.trainer.runs import migration
from kcnn.trainer.runs.choices import teacher_tensors
from kcnn.trainer.runs.run import Run


def has_progress(run: Run) -> bool:
    """Return whether an unfinished run has saved anything to go on from."""
    return run.path("checkpoint").exists() or (run.version >= 3 and run.path("folds").exists())


class Checkpoints:
    """The progress of one run: the state that it starts from, and the margins from its finished folds.

    `resumed` is the unfinished run whose progress is kept, if there is one. Only the first process writes.
    """

    def __init__(self, run: Run, teacher: Teacher, prior: Prior, resumed: Run | None) -> None:
        self._run, self._teacher, self._begun = run, teacher, False
        if devices.rank() == 0:  # A later --resume must not load what another run left in this folder.
            if resumed is None:
                run.path("checkpoint").unlink(missing_ok=True)
            if resumed is None or resumed.version < 3:  # Format version 2 drew its folds by other groups.
                run.path("folds").unlink(missing_ok=True)
        devices.barrier()
        self.state = migration.state_for(resumed, prior) if resumed and run.path("checkpoint").exists() else None
        stored = run.read("folds") if run.path("folds").exists() else {}
        self.fold_margins = [stored[str(fold)] for fold in range(len(stored))]

    def keep_margins_for(self, folds: Sequence[Sized]) -> None:
        """Forget margins of other images than these. Under --init, kcnn 0.3 also tested labels that had been learnt."""
        if [*map(len, self.fold_margins)] != [*map(len, folds[: len(self.fold_margins)])]:
            self.fold_margins = []

    def save_state(self, state: State) -> None:
        self._write("checkpoint", state)

    def add_fold(self, margins: Tensor) -> None:
        self.fold_margins.append(margins)
        self._write("folds", {str(fold): each for fold, each in enumerate(self.fold_margins)})

    @contextmanager
    def discarded_if_diverged(self) -> Iterator[None]:
        """Delete the run if it diverges. It would diverge again if resumed, and would block a run with other flags."""
        try:
            yield
        except DivergedError:
            if devices.rank() == 0:
                for path in (*map(self._run.path, ("checkpoint", "folds", "teacher")), self._run.folder / "run.json"):
                    path.unlink(missing_ok=True)
            raise

    def _write(self, name: str, tensors: State) -> None:
        if devices.rank() != 0:
            return
        if not self._begun:  # run.json comes first, so that the folder is known for a run's.
            self._run.save()
            self._run.write("teacher", teacher_tensors(self._teacher))
            self._begun = True
        self._run.write(name, tensors)
