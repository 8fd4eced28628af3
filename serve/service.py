"""The state of one worker, which its routes share."""

import logging
import threading
from pathlib import Path

from fastapi import Request

from kcnn.keeping import Keeper, check_folder
from kcnn.serve.engine import Engine
from kcnn.serve.metrics import Metrics
from kcnn.serve.registry import ModelRegistry
from kcnn.serve.settings import Settings
from kcnn.serve.throttle import RefusalThrottle

log = logging.getLogger(__name__)


class Service:
    """A worker's models, inference queue and metrics, with the threads that serve them."""

    def __init__(self, settings: Settings, metrics: Metrics, models: ModelRegistry) -> None:
        self.settings, self.metrics, self.models = settings, metrics, models
        self.engine = Engine(settings.limits, settings.threads, metrics, _open_keepers(settings))
        self.throttle = RefusalThrottle()
        self.held_bytes = 0
        """This counts the bytes in memory of request bodies, and of large replies that clients have yet to read."""
        self.ready = True
        """This turns false once the worker has been told to stop, though the worker still answers."""
        self._watcher: threading.Thread | None = None
        self._stopping = threading.Event()

    def start(self) -> None:
        """Start the threads unless they run. Each request calls this too, as a mounted app gets no start-up event."""
        if self._watcher is None:
            self._stopping.clear()
            self.engine.keepers = self.engine.keepers or _open_keepers(self.settings)
            self._watcher = threading.Thread(target=self.models.watch, args=[self._stopping], daemon=True)
            self._watcher.start()
            self.engine.start()

    def stop(self) -> None:
        """Stop the threads, and write the images that `--keep` still holds in memory."""
        if self._watcher is not None:
            self._stopping.set()
            self.engine.stop()
            while self.engine.keepers:
                _, keeper = self.engine.keepers.popitem()
                keeper.close()
                log.info("%s", keeper.summary())
            self._watcher.join()
            self._watcher = None


def service_of(request: Request) -> Service:
    """Return the service that `Gate` attached to the request."""
    service: Service = request.scope["kcnn.service"]
    return service


def check_keep_folders(settings: Settings) -> None:
    """Raise KcnnError if `--keep` cannot work. Only a server's start calls this, so a later fault stops no worker."""
    for folder in _keep_folders(settings).values():
        check_folder(folder, settings.keep_mb)


def _open_keepers(settings: Settings) -> dict[str, Keeper]:
    """Return each model's `Keeper` for `--keep`, by the model's name. The models share `--keep-mb` equally."""
    folders = _keep_folders(settings)
    return {name: Keeper(folder, settings.keep_mb / len(folders)) for name, folder in folders.items()}


def _keep_folders(settings: Settings) -> dict[str, Path]:
    folder, names = settings.keep, settings.paths
    return {name: folder / name if len(names) > 1 else folder for name in names} if folder else {}
