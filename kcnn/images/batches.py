"""Working through many images, going on past those that cannot be read."""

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

MOST_THREADS = 8
"""More would only wait for Python's lock."""
BATCH = 16
"""A long list is decoded and run this many at a time, so that memory does not grow with it."""
_FEW = 10


def default_threads() -> int:
    return min(usable_cores(), MOST_THREADS)


def in_batches(work: Callable[[Sequence[S]], T], items: Sequence[S], threads: int) -> Iterator[T]:
    """`work` of each batch of `items`, in order. Decoders and ONNX Runtime release the GIL, so threads help."""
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
    """`work` of each source, or its error."""
    results: list[T | ImageError] = []
    for source in sources:
        try:
            results.append(work(source))
        except ImageError as error:
            results.append(type(error)(str(error)))  # Without the traceback, which holds the file's bytes.
    return results


def try_each(work: Callable[[Source], T], sources: Sequence[Source], title: str | None) -> Iterator[T | ImageError]:
    """`attempts`, on several cores. With a `title`, a terminal shows the progress."""
    # An array needs no decoder, and threads would only slow it. A clip is quickest read in order.
    files, frames = (any(isinstance(source, kind) for source in sources) for kind in (Path, Frame))
    threads = default_threads() if files and not frames else 1
    return with_progress(in_batches(lambda batch: attempts(work, batch), sources, threads), len(sources), title)


def with_progress(batches: Iterator[list[T]], total: int, title: str | None) -> Iterator[T]:
    items = chain.from_iterable(batches)
    if not (title and sys.stderr and sys.stderr.isatty()):
        return items
    from tqdm import tqdm

    shown: Iterator[T] = iter(tqdm(items, title, total, unit=" images", leave=False, delay=1))
    return shown


def failure_report(causes: Sequence[str], total: int) -> str:
    """Every cause, so that all can be mended at once. If nothing could be read, the first few say why."""
    shown = [*causes[:_FEW], f"and {total - _FEW:,} more"] if len(causes) == total > _FEW else causes
    return f"{len(causes):,} of {total:,} files cannot be read:" + "".join(f"\n  {cause}" for cause in shown)
