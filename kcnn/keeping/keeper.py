"""Choosing the images to keep, and writing them on a thread of their own."""

import hashlib
import io
import logging
import queue
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from random import Random
from typing import Any, NamedTuple, Self

import numpy as np
import simplejpeg  # type: ignore[import-untyped]
from numpy.typing import NDArray
from PIL import Image

from kcnn import likeness
from kcnn.errors import printable
from kcnn.images.formats import format_of
from kcnn.images.geometry import Pixels
from kcnn.keeping.folder import MEGABYTES, RANDOM, REASONS, KeepFolder
from kcnn.keeping.log import append
from kcnn.repeats import ChangeDetector
from kcnn.text import counted

RANDOM_SHARE = 0.02
"""The share of all images that is kept at random, whatever their predictions."""
_SKIPS = {"repeat": "like one already kept", "full": "for want of room", "busy": "while busy", "failed": "on an error"}
"""For each cause of skipping an image, its wording in the summary."""
_WAITING_BYTES = 2**27
"""New images wait, or are skipped, while more than this many bytes wait to be written."""
_OVERHEAD_BYTES = 2**12
"""Each waiting image counts for this much beyond its pixels, so that tiny images cannot queue without limit."""
_FULL_SECONDS = 10
"""After the folder is found full, nothing more is tried for this long."""
_MAX_PNG_PIXELS = 2**17
"""A colour frame with more pixels than this is saved as a JPEG, and not as a PNG."""
_MIN_SIGNATURES = 8
"""Look-alikes are skipped only once this many images of a class are kept, enough to show how much they vary."""
_MAX_SIGNATURES = 128
"""A new image is compared with the signatures of up to this many kept images of its class."""
_FRAME_CELLS, _REMEMBERED_FRAMES = 256, 4
"""A rejected frame is compared with so many earlier ones, on a grid that is fine enough for a hairline in 1080p."""
_REMEMBERED_CLASSES = 32
"""Recent images are remembered for this many classes. Each class takes up to 5 MB."""

log = logging.getLogger(__name__)


class Offer(NamedTuple):
    """An image that a model has just judged."""

    image: bytes | Path | NDArray[Any]
    """This is the original, which the caller must not change afterwards."""
    pixels: Pixels
    """These pixels were the model's input."""
    label: str
    reason: str | None
    """The result of `Decision.reason_to_keep`."""
    is_frame: bool = False
    """Whether the image is a video's frame, whose channels are in BGR order."""
    source: Path | None = None
    """The image came from this file or clip. A file can wait for the disk, whereas a camera or a request cannot."""
    record: Mapping[str, Any] = {}
    """The log holds these facts about the image. Its `group` is what `label` and `train` read."""
    is_named: bool = False
    """Whether the group names one part. If that part is rejected, it is kept even if another looked just the same."""

    @property
    def size(self) -> int:
        """The memory that the image holds while it waits to be written."""
        image = self.image
        own = 0 if isinstance(image, Path) else image.nbytes if isinstance(image, np.ndarray) else len(image)
        return own + self.pixels.nbytes + _OVERHEAD_BYTES


class _KeptRecently:
    """The most recently kept images of one predicted class."""

    def __init__(self) -> None:
        self._frames = ChangeDetector(cells=_FRAME_CELLS, remembered=_REMEMBERED_FRAMES)
        self._changes, self._record = ChangeDetector(), np.empty((0, likeness.BYTES + 1), np.uint8)

    def is_new(self, offer: Offer) -> bool:
        """Return whether the image is neither a repeat nor a look-alike of a recent one, and if so remember it.

        Two bad parts may look much the same, so a rejected image is skipped only as an unchanged frame of a video.
        """
        if offer.reason == "rejected" and offer.is_named:
            return True
        if offer.reason == "rejected":
            is_plain = isinstance(offer.image, np.ndarray) and offer.image.dtype == np.uint8
            return not offer.is_frame or self._frames.is_new(np.asarray(offer.image) if is_plain else offer.pixels)
        if not self._changes.is_new(offer.pixels):
            return False
        signature = likeness.signatures(offer.pixels[None])
        if len(self._record) >= _MIN_SIGNATURES and likeness.alike(signature, self._record)[0]:
            return False
        known = np.concatenate([self._record[1 - _MAX_SIGNATURES :, :-1], signature])
        self._record = likeness.record(known, np.arange(len(known)))
        return True


class Keeper:
    """A keeper saves flagged and doubtful images in `folder`, with a random `share` of all, up to `megabytes`."""

    def __init__(self, folder: Path, megabytes: float = MEGABYTES, share: float = RANDOM_SHARE) -> None:
        self._folder, self._share, self._random = KeepFolder(folder, megabytes), share, Random()
        self.counts: Counter[str] = Counter()
        """How many images were kept for each of `REASONS`, and skipped for each of `_SKIPS`."""
        self._recent_by_kind: defaultdict[tuple[str, bool], _KeptRecently] = defaultdict(_KeptRecently)
        """The recent images are remembered by their label, and by whether they were rejected."""
        self._full_until: dict[str, float] = {}
        self._room, self._waiting = threading.Condition(), 0
        self._queue: queue.SimpleQueue[tuple[Offer, str] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="kcnn-keeper", daemon=True)
        self._thread.start()

    def offer(self, offer: Offer) -> None:
        """Queue an image to be written if it is worth keeping. Only an image from a file waits for a slow disk."""
        # Draw first, so that the random sample is fair and includes hard images too.
        drawn = self._random.random() < self._share
        if not (drawn or offer.reason):
            return
        with self._room:
            reason = RANDOM if drawn and not self._is_full(RANDOM) else offer.reason or RANDOM
            if offer.source:
                self._room.wait_for(lambda: self._waiting <= _WAITING_BYTES)
            if self._is_full(reason):
                self.counts["full"] += 1
            elif self._waiting > _WAITING_BYTES:
                self.counts["busy"] += 1
            else:
                self._waiting += offer.size
                record = {"time": datetime.now().astimezone().isoformat(timespec="milliseconds"), **offer.record}
                self._queue.put((offer._replace(pixels=offer.pixels.copy(), record=record), reason))

    def close(self) -> None:
        """Write the images that are waiting, and stop the writing thread."""
        self._queue.put(None)
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def summary(self) -> str:
        """Return a message that counts the images kept and skipped."""
        counts = self.counts
        kept = ", ".join(f"{counts[reason]:,} {reason}" for reason in REASONS if counts[reason])
        skipped = ", ".join(f"{counts[key]:,} {words}" for key, words in _SKIPS.items() if counts[key])
        text = f"Kept {counted(sum(counts[reason] for reason in REASONS))} in {self._folder.path}"
        return printable(text + (f": {kept}." if kept else ".") + (f" Skipped {skipped}." if skipped else ""))

    def _is_full(self, reason: str) -> bool:
        return time.monotonic() < self._full_until.get(reason, 0)

    def _work(self) -> None:
        """Write queued images until `close` is called. This runs on the writing thread."""
        while item := self._queue.get():
            offer, reason = item
            try:
                outcome = self._keep(offer, reason)
            except Exception as error:  # A failure to keep an image must never stop predictions.
                outcome = "failed"
                if not self.counts[outcome]:
                    log.warning("An image could not be kept in %s: %s. Predicting goes on.", self._folder.path, error)
            if outcome in ("failed", "full"):  # Later images must not be skipped for being like this one.
                self._recent_by_kind.clear()
            with self._room:
                self._waiting -= offer.size
                self.counts[outcome] += 1
                self._room.notify_all()

    def _keep(self, offer: Offer, reason: str) -> str:
        """Write one image under `reason`, and return the key of `counts` for what happened to it."""
        folder, is_rejected = self._folder, offer.reason == "rejected"
        recent = self._recent_by_kind[offer.label, is_rejected]
        if len(self._recent_by_kind) > _REMEMBERED_CLASSES:
            del self._recent_by_kind[next(iter(self._recent_by_kind))]
        if not recent.is_new(offer):
            return "repeat"
        # Two bad parts may differ only in what the model's input is too small to show.
        content = _as_file(offer.image, offer.is_frame) if is_rejected else None
        name = ascii(offer.record["group"]).encode() if is_rejected and offer.is_named else b""
        digest = hashlib.sha256(name + (content[0] if content else offer.pixels.tobytes())).hexdigest()[:16]
        if folder.holds(digest):
            return "repeat"
        if path := folder.add(*(content or _as_file(offer.image, offer.is_frame)), digest, reason, offer.source):
            append(path, offer.record)
            return reason
        if reason != RANDOM and not self._full_until.keys() - {RANDOM}:
            log.warning("%s is full. Move the images out of it, or raise --keep-mb.", folder.path)
        self._full_until[reason] = time.monotonic() + _FULL_SECONDS
        return "full"


def _as_file(image: bytes | Path | NDArray[Any], bgr: bool) -> tuple[bytes, str]:
    """Return the content and suffix of the file to save. Arrays are encoded, and files are kept byte for byte."""
    if not isinstance(image, np.ndarray):
        content = image.read_bytes() if isinstance(image, Path) else bytes(image)
        return content, "." + (format_of(content) or "").lower().replace("jpeg", "jpg")
    rows, columns, channels = image.shape
    if image.itemsize > 1:
        import imagecodecs

        return bytes(imagecodecs.png_encode(image[..., :: -1 if bgr else 1].copy())), ".png"
    if channels == 3 and rows * columns > _MAX_PNG_PIXELS:
        return simplejpeg.encode_jpeg(np.ascontiguousarray(image), 95, "BGR" if bgr else "RGB", "444"), ".jpg"
    Image.fromarray(image[..., 0] if channels == 1 else image[..., :: -1 if bgr else 1]).save(
        file := io.BytesIO(), "PNG"
    )
    return file.getvalue(), ".png"
