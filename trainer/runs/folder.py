"""Writing a run folder so that nothing is lost: one writer at a time, and the old run stays until the new is whole."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from kcnn.errors import KcnnError
from kcnn.files import HALF_WRITTEN, atomic
from kcnn.trainer.runs.run import NEXT, Run, is_finished

LOCK = ".kcnn-lock"
_FILES = ("run.json", "audit.json", "report.html")
"""A run writes these files beside its tensors."""


@contextmanager
def locked(out: Path) -> Iterator[None]:
    """Keep other runs out of `out`, which is made if need be. Refuses a folder that cannot be written."""
    if _is_foreign(out):
        raise KcnnError(f"{out} exists and is not a run folder. Choose another --out.")
    with ExitStack() as stack:
        try:
            out.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=out, prefix=".", buffering=0) as file:
                file.write(b"\0")
            stack.enter_context(FileLock(out / LOCK, blocking=False))
        except Timeout as error:
            raise KcnnError(f"Another `kcnn train` is writing {out}. Wait for it, or choose another --out.") from error
        except OSError as error:
            raise KcnnError(f"{out} cannot be written: {error.strerror}. Choose another --out.") from error
        for place in (out, out / NEXT):
            for path in place.glob(HALF_WRITTEN):  # A run that was killed left these.
                path.unlink()
        yield


def _is_foreign(folder: Path) -> bool:
    """Return whether the path holds something that is not a run. Other programs write a run.json too."""
    if not (folder / "run.json").is_file():
        return folder.exists() and (not folder.is_dir() or any(folder.glob("[!.]*")))
    with suppress(OSError, ValueError):  # A damaged run may be replaced.
        fields = json.loads((folder / "run.json").read_bytes())
        return not (isinstance(fields, dict) and {"format_version", "architecture"} <= fields.keys())
    return False


def claim(out: Path, resume: bool, overwrite: bool) -> tuple[Path, Run | None]:
    """Return the folder to train in, and the run to resume there if any. Refuse to write where a run would be lost.

    With both `resume` and `overwrite`, an unfinished run goes on and a finished one is replaced.
    """
    promote(out)
    if not (out / "run.json").exists() or (not resume and _holds_nothing(out)):
        return out, None
    if not (resume or overwrite):
        raise KcnnError(f"{out} holds a run already. Choose another --out, or add --resume or --overwrite.")
    folder = out / NEXT if is_finished(out) else out
    if overwrite and _is_foreign(folder):
        raise KcnnError(f"{folder} is not kcnn's, and --overwrite trains in a folder of that name. Move it.")
    if resume and (folder / "run.json").exists():
        return folder, Run.open(folder, unfinished=True)
    return (folder, None) if overwrite else (out, Run.open(out))


def _holds_nothing(folder: Path) -> bool:
    """Return whether the run in `folder` failed before its first checkpoint."""
    with suppress(KcnnError):
        run = Run.open(folder, unfinished=True)
        return not (run.finished or run.path("checkpoint").exists())
    return False


def promote(out: Path) -> None:
    """Replace the run in `out` by the one in its `NEXT`, if that is finished.

    `Run.open` prefers a finished `NEXT`, which stays whole until every file is in place. So a crash loses neither.
    """
    source = out / NEXT
    if not is_finished(source):
        return
    files = [path for path in source.glob("[!.]*") if path.suffix == ".safetensors" or path.name in _FILES]
    for path in files:
        with atomic(out / path.name) as temporary:
            shutil.copyfile(path, temporary)
    for path in (source / "run.json", *files, source / LOCK):
        path.unlink(missing_ok=True)
    with suppress(OSError):  # The folder stays if the user has put something in it.
        source.rmdir()
