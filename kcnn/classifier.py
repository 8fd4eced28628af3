"""`Classifier`, the Python interface to an exported model."""

import functools
import io
import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from kcnn.decision import Decision, Prediction
from kcnn.errors import KcnnError
from kcnn.images import ImageSource, Loaded, batches, load_flagged
from kcnn.metadata import EMBEDDING
from kcnn.predicting import predict_frames
from kcnn.runtime import CPU_PROVIDER, Outputs, Session
from kcnn.thresholds import Goal
from kcnn.video.addresses import live_source
from kcnn.video.live import LiveSettings
from kcnn.video.streaming import VideoFrames

__all__ = ["Classifier"]

_MIN_IMAGES_FOR_THREADS = 4
"""For fewer images than this, starting threads takes longer than it saves."""
_CHUNK = 512
"""Images are taken from an iterable this many at a time."""


class Classifier:
    """A model from `kcnn export`, ready to predict. It may be shared between threads, and pickled.

    Args:
        path: The ONNX file.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for a GPU where one works.
        threads: CPU threads for one call of `predict`. By default the cores that this process may use, up to 8.
        threshold: Flag predictions that score under this as uncertain, in place of the model's own threshold.
        target_precision: Or choose the threshold so that this share of the unflagged predictions is right.
        target_recall: Or reject this share of a class, as in `"defect=0.99"`, or of the classes of `reject`.
        reject: The classes that must not be missed. `threshold` is then on the sum of their probabilities.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        device: str = "auto",
        threads: int | None = None,
        *,
        threshold: float | None = None,
        target_precision: float | None = None,
        target_recall: str | float | None = None,
        reject: Sequence[str] = (),
    ) -> None:
        goal = Goal(threshold=threshold, target_precision=target_precision, target_recall=target_recall, reject=reject)
        self.session = Session(path, device, threads)
        self.session.check_weights(os.fspath(path))
        self.decision = Decision(self.session.metadata, self.session.output_shapes, goal)
        self.labels = self.session.metadata.labels
        self.recipe = self.session.metadata.recipe
        self._device, self._threads = device, threads
        self._clip_session: Session | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the model's bytes and not its path, since the file may be replaced before they are unpickled."""
        return vars(self) | {"session": self.session.content, "_clip_session": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.session = _shared_session(state["session"], self._device, self._threads, os.getpid())

    @overload
    def predict(
        self, image: str | os.PathLike[str] | bytes | Image, top: int = 5, *, bgr: bool = False
    ) -> Prediction: ...
    @overload
    def predict(
        self, image: list[Any] | tuple[Any, ...] | Iterator[Any], top: int = 5, *, bgr: bool = False
    ) -> list[Prediction]: ...
    @overload
    def predict(self, image: NDArray[Any] | Iterable[Any], top: int = 5, *, bgr: bool = False) -> Any: ...

    def predict(self, image: Any, top: int = 5, *, bgr: bool = False) -> Prediction | list[Prediction]:
        """Classify a path, the bytes of a file, a PIL image or an array. Give `bgr=True` for OpenCV's arrays.

        Returns `{"label": ..., "score": ..., "top": [{"label": ..., "score": ...}, ...]}` with the `top` best classes,
        and whichever of `"uncertain"`, `"unfamiliar"`, `"reject"`, `"defect_score"` and `"where"` the model gives. A
        list, a generator, a data frame's column or a 4-D array gives a list of these.
        """
        _check_top(top)
        if type(image) is not bytes and _is_many(image):
            batched = self._run_batches(image, bgr)
            results = (self.decision.predictions(outputs, top, loaded) for outputs, loaded in batched)
            return list(chain.from_iterable(results))
        loaded = load_flagged(image, self.recipe, bgr=bgr)
        return self.decision.prediction(self.session.outputs_unchecked(loaded.pixels[None]), top, 0, loaded)

    def stream(
        self,
        source: str | os.PathLike[str] | int,
        top: int = 5,
        *,
        smooth: int = 1,
        parts: bool = False,
        empty: str | os.PathLike[str] | None = None,
        cut_out: bool | None = None,
        camera_size: str | None = None,
        certificate: str | os.PathLike[str] | None = None,
    ) -> Generator[Prediction, None, None]:
        """Yield a prediction for each frame of a clip, a camera (by its number) or a stream (by its address).

        Each prediction also has `"frame"`, `"seconds"` and `"damaged"`. A live source gives its newest frame, counts
        the frames `"dropped"` so far, says if it is `"frozen"`, and reconnects when the connection is lost. A damaged
        clip raises ImageError after its last frame. With `parts`, each prediction is for one part that passes, and the
        source may also be a folder of numbered frames. The other arguments are the flags of `kcnn predict`.
        """
        _check_top(top)
        session, settings = self.session, LiveSettings(camera_size, Path(certificate) if certificate else None)
        settings.check_use(live_source(source))
        if parts and smooth != 1:
            raise KcnnError("A part's verdict rests on all its frames already. Leave out smooth.")
        if self._threads != 1 and session.provider == CPU_PROVIDER and live_source(source) is None:
            # Each core works on its own frame, so the session needs one thread. More would compete with the decoder.
            self._clip_session = session = self._clip_session or Session(session.content, "cpu", 1)
        frames = VideoFrames(source, self._threads or batches.default_threads(), settings)
        if parts or empty or cut_out is not None:  # These modules are slow to import.
            from kcnn.datasets.folders import find_frames
            from kcnn.parts.judging import predict_parts
            from kcnn.parts.settings import StationSettings

            cutting = StationSettings(parts=parts, empty=Path(empty) if empty else None, cut_out=cut_out)
            stills = find_frames(frames.clip) if frames.clip and frames.clip.is_dir() else ()
            return predict_parts(session, self.decision, replace(frames, stills=stills), top, cutting)
        return predict_frames(session, self.decision, frames, top, smooth)

    def embed(self, image: ImageSource | Iterable[Any], *, bgr: bool = False) -> NDArray[np.float32]:
        """Return the features that the last layer classifies: [features] for one image, [count, features] for many.

        This method takes the same inputs as `predict`, and needs a model from `kcnn export --embedding`.
        """
        if EMBEDDING not in self.session.output_shapes:
            raise KcnnError("This model has no embedding. Export it again with --embedding.")
        many = _is_many(image)
        rows = [outputs[EMBEDDING] for outputs, _ in self._run_batches(image if many else [image], bgr)]
        features = np.concatenate([np.empty((0, *self.session.output_shapes[EMBEDDING]), np.float32), *rows])
        return features if many else features[0]

    def _run_batches(self, images: Any, bgr: bool) -> Iterator[tuple[Outputs, list[Loaded]]]:
        """Yield the model's outputs for each batch of `images`, with the images as they were loaded."""

        def load(image: Any) -> Loaded:
            return image if type(image) is Loaded else load_flagged(image, self.recipe, bgr=bgr)

        def run(batch: Sequence[Any]) -> tuple[Outputs, list[Loaded]]:
            loaded = [*map(load, batch)]
            return self.session.outputs(np.array([each.pixels for each in loaded])), loaded

        # Decode some inputs on this thread: a generator may reuse its buffer, and a PIL image is not thread-safe.
        decode_now = Image if isinstance(images, Sequence | np.ndarray) else (Image, np.ndarray, bytearray, memoryview)
        pending = (load(image) if isinstance(image, decode_now) else image for image in images)
        while chunk := list(islice(pending, _CHUNK)):
            threads = 1 if len(chunk) < _MIN_IMAGES_FOR_THREADS else self._threads or batches.default_threads()
            yield from batches.in_batches(run, chunk, threads)


@functools.lru_cache(maxsize=2)
def _shared_session(content: bytes, device: str, threads: int | None, process: int) -> Session:
    """Load a model once in each process, since `multiprocessing` unpickles the classifier again for every task."""
    return Session(content, device, threads)


def _check_top(top: int) -> None:
    if top < 1:
        raise KcnnError(f"top must be at least 1, not {top}.")


def _is_many(image: object) -> bool:
    """Return whether the argument is a collection of images, and not a single image."""
    if isinstance(image, np.ndarray):
        return image.ndim == 4 or (image.ndim == 1 and image.dtype.kind in "OUT")
    return isinstance(image, Iterable) and not isinstance(image, str | bytes | bytearray | memoryview | io.IOBase)
