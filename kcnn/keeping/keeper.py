"""Choosing the images to keep, and writing them on a thread of their own."""

import hashlib
import io
import logging
import queue
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from random import Random
from typing import Any, NamedTuple, Self

import numpy as np
import simplejpeg  # type: ignore[import-untyped]
from PIL import Image

from kcnn import likeness
from kcnn.decision import reason_to_keep
from kcnn.errors import printable
from kcnn.images.formats import format_of
from kcnn.images.geometry import Pixels
from kcnn.keeping.folder import MEGABYTES, RANDOM, REASONS, Folder
from kcnn.repeats import Recent
from kcnn.text import counted

RANDOM_SHARE = 0.02
_SKIPS = {"repeat": "like one already kept", "full": "for want of room", "busy": "while busy", "failed": "on an error"}
_WAITING_BYTES = 2**27
_LEAST_BYTES = 2**12
_FULL_SECONDS = 10
"""How long a full folder is left alone before it is measured again."""
_LOSSLESS_PIXELS = 2**17
_SIGNATURES = 8, 128
"""How many of a class must be kept before their spread says what a look-alike is, and how many are compared."""
_CLASSES = 32
"""Those whose last images are remembered. Each takes up to 5 MB."""

log = logging.getLogger(__name__)


class _Offer(NamedTuple):
    image: bytes | Path | Pixels
    bgr: bool
    pixels: Pixels
    label: str
    reason: str
    size: int


class _Memory:
    """The last kept images that the model gave one label."""

    def __init__(self) -> None:
        self._recent, self._record = Recent(), np.empty((0, likeness.BYTES + 1), np.uint8)

    def is_new(self, pixels: Pixels) -> bool:
        if not self._recent.is_new(pixels):
            return False
        (fewest, most), signature = _SIGNATURES, likeness.signatures(pixels[None])
        if len(self._record) >= fewest and likeness.alike(signature, self._record)[0]:
            return False
        known = np.concatenate([self._record[1 - most :, :-1], signature])
        self._record = likeness.record(known, np.arange(len(known)))
        return True


class Keeper:
    """Saves rejected, unfamiliar and doubtful images in `folder`, with a random `share` of all, up to `megabytes`."""

    def __init__(self, folder: Path, megabytes: float = MEGABYTES, share: float = RANDOM_SHARE) -> None:
        self._folder, self._share, self._random = Folder(folder, megabytes), share, Random()
        self.counts: Counter[str] = Counter()
        """Of the images kept for each of `REASONS`, and of those skipped: repeat, full, busy and failed."""
        self._memories: defaultdict[str, _Memory] = defaultdict(_Memory)
        self._full_until: dict[str, float] = {}
        self._lock, self._waiting = threading.Lock(), 0
        self._queue: queue.SimpleQueue[_Offer | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="kcnn-keeper", daemon=True)
        self._thread.start()

    def offer(
        self, image: bytes | Path | Pixels, pixels: Pixels, prediction: Mapping[str, Any], *, bgr: bool = False
    ) -> None:
        """Returns at once. `image` is the original, which must not change later, and `pixels` the model's input."""
        # The draw comes first, so that the random images are a fair sample of the hard ones too.
        reason = RANDOM if self._random.random() < self._share else reason_to_keep(prediction)
        if reason is None:
            return
        size = 0 if isinstance(image, Path) else image.nbytes if isinstance(image, np.ndarray) else len(image)
        size += pixels.nbytes + _LEAST_BYTES
        with self._lock:
            if reason == RANDOM and self._is_full(reason):
                reason = reason_to_keep(prediction) or reason
            if self._is_full(reason):
                self.counts["full"] += 1
            elif self._waiting > _WAITING_BYTES:
                self.counts["busy"] += 1
            else:
                self._waiting += size
                self._queue.put(_Offer(image, bgr, pixels.copy(), prediction["label"], reason, size))

    def close(self) -> None:
        """Write what is waiting, and stop."""
        self._queue.put(None)
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def summary(self) -> str:
        counts = self.counts
        kept = ", ".join(f"{counts[reason]:,} {reason}" for reason in REASONS if counts[reason])
        skipped = ", ".join(f"{counts[key]:,} {words}" for key, words in _SKIPS.items() if counts[key])
        text = f"Kept {counted(sum(counts[reason] for reason in REASONS))} in {self._folder.path}"
        return printable(text + (f": {kept}." if kept else ".") + (f" Skipped {skipped}." if skipped else ""))

    def _is_full(self, reason: str) -> bool:
        return time.monotonic() < self._full_until.get(reason, 0)

    def _work(self) -> None:
        while offer := self._queue.get():
            try:
                outcome = self._keep(offer)
            except Exception as error:  # Whatever it is, predictions go on.
                outcome = "failed"
                if not self.counts[outcome]:
                    log.warning("An image could not be kept in %s: %s. Predicting goes on.", self._folder.path, error)
            with self._lock:
                self._waiting -= offer.size
                self.counts[outcome] += 1

    def _keep(self, offer: _Offer) -> str:
        folder, digest = self._folder, hashlib.sha256(offer.pixels.tobytes()).hexdigest()[:16]
        memory = self._memories[offer.label]
        if len(self._memories) > _CLASSES:
            del self._memories[next(iter(self._memories))]
        if not memory.is_new(offer.pixels) or folder.holds(digest):
            return "repeat"
        if folder.add(*_as_file(offer.image, offer.bgr), digest, offer.reason):
            return offer.reason
        if offer.reason != RANDOM and not self._full_until.keys() - {RANDOM}:
            log.warning("%s is full. Move the images out of it, or raise --keep-mb.", folder.path)
        self._full_until[offer.reason] = time.monotonic() + _FULL_SECONDS
        return "full"


def _as_file(image: bytes | Path | Pixels, bgr: bool) -> tuple[bytes, str]:
    """The content and its suffix. A file is kept byte for byte."""
    if not isinstance(image, np.ndarray):
        content = image.read_bytes() if isinstance(image, Path) else bytes(image)
        return content, "." + (format_of(content) or "").lower().replace("jpeg", "jpg")
    rows, columns, channels = image.shape
    if channels == 3 and rows * columns > _LOSSLESS_PIXELS:
        return simplejpeg.encode_jpeg(np.ascontiguousarray(image), 95, "BGR" if bgr else "RGB", "444"), ".jpg"
    Image.fromarray(image[..., 0] if channels == 1 else image[..., :: -1 if bgr else 1]).save(
        file := io.BytesIO(), "PNG"
    )
    return file.getvalue(), ".png"
