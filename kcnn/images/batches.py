"""Processing many images on several threads, and carrying on past the images that cannot be read."""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

from kcnn.errors import ImageError
from kcnn.hardware import usable_cores
from kcnn.images.sources import Frame, Source

T = TypeVar("T")
S = TypeVar("S")

MAX_THREADS = 8
"""More threads would only wait for Python's global lock."""
BATCH = 16
"""Images are decoded and run this many at a time, so that memory does not grow with their number."""
_CAUSES_SHOWN = 10


def default_threads() -> int:
    return min(usable_cores(), MAX_THREADS)


def in_batches(work: Callable[[Sequence[S]], T], items: Sequence[S], threads: int) -> Iterator[T]:
    """Yield the result of `work` for each batch of `items`, in order.

    Decoders and ONNX Runtime release Python's global lock, so `threads` batches run at once.
    """
    size = max(1, min(BATCH, -(-len(items) // threads)))
    batches = (items[start : start + size] for start in range(0, len(items), size))
    if threads == 1 or len(items) < 2:
        yield from map(work, batches)
        return
    pool = ThreadPoolExecutor(threads)
    try:
        started = deque(pool.submit(work, batch) for batch in islice(batches, 4 * threads))
        while started:
            started.extend(pool.submit(work, batch) for batch in islice(batches, 1))
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def attempts(work: Callable[[Source], T], sources: Sequence[Source]) -> list[T | ImageError]:
    """Return the result of `work` for each source, or the ImageError that it raised."""
    results: list[T | ImageError] = []
    for source in sources:
        try:
            results.append(work(source))
        except ImageError as error:
            results.append(type(error)(str(error)))  # Drop the traceback, which holds the file's bytes.
    return results


def try_each(work: Callable[[Source], T], sources: Sequence[Source], title: str | None) -> Iterator[T | ImageError]:
    """Yield the result of `work` for each source, or its ImageError, using several cores. `title` shows progress."""
    # Threads help only with files: an array needs no decoding, and a clip is fastest to read in order.
    files, frames = (any(isinstance(source, kind) for source in sources) for kind in (Path, Frame))
    threads = default_threads() if files and not frames else 1
    return with_progress(in_batches(lambda batch: attempts(work, batch), sources, threads), len(sources), title)


def with_progress(batches: Iterator[list[T]], total: int, title: str | None) -> Iterator[T]:
    """Yield the items of all `batches`, with a progress bar if there is a `title` and a terminal."""
    items = chain.from_iterable(batches)
    if not (title and sys.stderr and sys.stderr.isatty()):
        return items
    from tqdm import tqdm

    shown: Iterator[T] = iter(tqdm(items, title, total, unit=" images", leave=False, delay=1))
    return shown


def failure_report(causes: Sequence[str], total: int) -> str:
    """List why each file cannot be read, so that all can be fixed at once. If every file failed, list the first few."""
    shown = (
        [*causes[:_CAUSES_SHOWN], f"and {total - _CAUSES_SHOWN:,} more"]
        if len(causes) == total > _CAUSES_SHOWN
        else causes
    )
    return f"{len(causes):,} of {total:,} files cannot be read:" + "".join(f"\n  {cause}" for cause in shown)
