"""The models being served, by name, and their replacement when a file changes."""

import json
import logging
import math
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from kcnn import cuda
from kcnn.errors import KcnnError
from kcnn.runtime import Session, read_model
from kcnn.serve.errors import RequestError
from kcnn.serve.gpu import GpuEndpoint, SharedSession
from kcnn.serve.metrics import Metrics
from kcnn.serve.model import ServedModel, describe_changes
from kcnn.serve.settings import Settings

POLL_SECONDS = 0.5
MAX_POLLS_BETWEEN_TRIES = 60
MAX_CRASHES = 2
"""A file is given up once loading it has brought the GPU down this often."""

log = logging.getLogger(__name__)


@dataclass
class _FailedLoad:
    """The retry state of a file that did not load. The cause may pass, as a lack of memory or of open files does."""

    message: str = ""
    interval: int = 1
    """This many polls pass between tries. The number doubles with each failure."""
    polls_left: int = 0
    crashes: int = 0


class ModelRegistry:
    """The current version of each served model. The constructor raises KcnnError if a model does not load.

    `on_load` is called with the name and bytes of each file that loads. A replacement worker gets those as `last_good`,
    so that it can start even if the file on disk has gone bad. With `gpu`, the models run in that GPU's process.
    """

    def __init__(
        self,
        settings: Settings,
        metrics: Metrics,
        last_good: Mapping[str, bytes] = {},
        on_load: Callable[[str, bytes], None] = lambda name, content: None,
        gpu: GpuEndpoint | None = None,
    ) -> None:
        self._settings, self._metrics, self._on_load, self._gpu = settings, metrics, on_load, gpu
        self._signatures: dict[str, object] = {}
        self._failures: dict[str, _FailedLoad] = {}
        self.current: dict[str, ServedModel] = {}
        for name, path in settings.paths.items():
            if name in last_good:
                self._load(name, last_good[name])
            else:
                self._signatures[name] = _file_signature(path)
                self._load(name, read_model(path))
        self._default = next(iter(self.current))
        self.refresh()

    def get(self, name: str | None) -> ServedModel:
        """Return the model `name`, or the first model if `name` is None. Raise a 404 error for an unknown name."""
        try:
            return self.current[self._default if name is None else name]
        except KeyError:
            raise RequestError(
                404, f"There is no model {name!r:.200}. This server has: {', '.join(self.current)}."
            ) from None

    def seconds_without_gpu(self) -> float | None:
        """Return how long a model has been without its GPU, or None if no model has lost one.

        Return infinity if CUDA has failed in this very process, which can never use the GPU again.
        """
        if cuda.failure():
            return math.inf
        times = [lost_at for session in self._gpu_sessions() if (lost_at := session.lost_at) is not None]
        return time.monotonic() - min(times) if times else None

    def _gpu_sessions(self) -> list[SharedSession]:
        """Return the sessions that use the GPU's process."""
        return [model.session for model in self.current.values() if isinstance(model.session, SharedSession)]

    def watch(self, stop: threading.Event) -> None:
        """Until `stop` is set, reconnect models to a restarted GPU process, and reload the files that change."""
        # Polling also sees what file events miss: network mounts, and the links that Kubernetes swaps.
        while not stop.wait(POLL_SECONDS):
            for session in self._gpu_sessions():
                session.recover()
            self.refresh()

    def refresh(self) -> None:
        """Reload each file that has changed, and each file that failed to load and is due for another try."""
        for name, path in self._settings.paths.items():
            signature = _file_signature(path)
            if name not in self._signatures or signature != self._signatures[name]:
                self._signatures[name] = signature
                self._reload(name, _FailedLoad())
            elif failure := self._failures.get(name):
                failure.polls_left -= 1
                if not failure.polls_left:
                    self._reload(name, failure)

    def _reload(self, name: str, failure: _FailedLoad) -> None:
        """Load the file of the model `name` again. If that fails, keep the old model and schedule another try."""
        old = self.current[name]
        try:
            self._load(name, read_model(self._settings.paths[name]))
        except Exception as error:  # Whatever is wrong with the file, serving and watching go on.
            if (message := str(error) or type(error).__name__) != failure.message:
                log.error("Keeping the old %s (%s): %s", name, old.version, message)
                self._metrics.reloads.labels(name, "error").inc()
            interval = min(2 * failure.interval, MAX_POLLS_BETWEEN_TRIES)
            crashes = failure.crashes + isinstance(error, cuda.GpuLostError)
            self._failures[name] = _FailedLoad(message, interval, interval if crashes < MAX_CRASHES else 0, crashes)
        else:
            self._failures.pop(name, None)
        if (new := self.current[name]).session.sha256 != old.session.sha256:
            log.info("Replaced %s (%s) with %s. %s", name, old.version, new.version, describe_changes(old, new))
            self._metrics.reloads.labels(name, "ok").inc()

    def _load(self, name: str, content: bytes) -> None:
        """Check that `content` is a working model, and make it the current version of `name`."""
        settings = self._settings
        path = str(settings.paths[name])
        session: Session
        if self._gpu:
            session = SharedSession(content, self._gpu, settings.model_threads, path)
        else:
            session = Session(content, settings.device, settings.model_threads, spin=False, name=path)
        session.check_weights(path)
        try:
            json.dumps([name, session.metadata.labels, session.metadata.provenance], ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise KcnnError(
                f"The name, a label or the provenance of {path!r} is not valid Unicode, so JSON cannot hold it."
            ) from None
        for label in session.metadata.labels:
            self._metrics.predictions.labels(name, label)  # This starts the label's series at 0.
        self.current[name] = ServedModel(name, session)
        self._on_load(name, content)


def _file_signature(path: Path) -> tuple[int, ...] | None:
    """Return values that change whenever the file does, or None if the file is missing."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
