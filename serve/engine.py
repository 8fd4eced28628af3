"""A bounded queue of images, which are decoded and run in batches. This module knows nothing of HTTP."""

import asyncio
import queue
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from time import perf_counter
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kcnn.decision import Decision
from kcnn.errors import KcnnError, TooLargeError
from kcnn.images import decode_cost
from kcnn.images.jpeg import is_small_plain_jpeg
from kcnn.keeping import Keeper, Offer
from kcnn.recipe import Recipe
from kcnn.runtime import CPU_PROVIDER
from kcnn.serve.errors import busy_error
from kcnn.serve.jobs import ImageResult, Job, fail_jobs, run_model
from kcnn.serve.metrics import Metrics
from kcnn.serve.model import ServedModel
from kcnn.serve.options import DEFAULT_TOP
from kcnn.serve.settings import MB, Limits

Image: TypeAlias = bytes | NDArray[np.uint8]
"""An image is the content of a file, or pixels in the model's input shape. It is never a path."""

LARGE_FILE = MB // 2
LARGE_DECODE = 8 * MB
"""An image is large if its file or the memory to decode it is past these. Large images have their own threads."""
SMALL_FILE = MB // 8
SMALL_DECODE = 2 * MB
"""An image is small if its file and the memory to decode it are within these."""
QUICK_SECONDS = 0.0015
"""A model is quick if its last batch ran on the CPU and took at most this long for each image."""


class Engine:
    """The inference queue. Each of `threads` takes what is queued, decodes it, and runs it as one batch.

    Handing an image to another thread costs a good part of what a quick model does. So small images for a quick model
    run on the event loop itself, a batch in each iteration, unless several threads could share the load.
    """

    def __init__(self, limits: Limits, threads: int, metrics: Metrics, keepers: Mapping[str, Keeper] = {}) -> None:
        self.keepers = dict(keepers)
        self._limits, self._thread_count, self._metrics = limits, threads, metrics
        self._queue: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._on_loop: dict[asyncio.AbstractEventLoop, list[Job]] = {}
        self._quick_models = weakref.WeakSet[ServedModel]()
        self._unfinished = 0
        self._memory = _MemoryBudget(limits.decode_memory_mb * MB)

    def start(self) -> None:
        """Start the threads that decode and run the queued images."""
        self._large_pool = ThreadPoolExecutor(self._thread_count, thread_name_prefix="kcnn-large")
        self._threads = [threading.Thread(target=self._run_thread, daemon=True) for _ in range(self._thread_count)]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Let the threads finish the queue, and cancel the large images that still wait to be decoded."""
        for _ in self._threads:
            self._queue.put(None)
        for thread in self._threads:
            thread.join()
        self._large_pool.shutdown(cancel_futures=True)

    def check_not_full(self) -> None:
        """Raise a 503 error if the queue has no free slot."""
        if self._unfinished >= self._limits.max_queue:
            raise busy_error("its queue is full")

    def check_image_count(self, images: int) -> None:
        """Raise a 413 error if one request may not hold this many images."""
        if images > self._limits.max_queue:
            raise TooLargeError(f"A request may hold {self._limits.max_queue} images (--max-queue). Send fewer.")

    def submit(
        self, model: ServedModel, images: Sequence[Image], decision: Decision | None = None, request_id: Any = None
    ) -> list[asyncio.Future[ImageResult | KcnnError]]:
        """Queue all of a request's images or none, and return a future for each. `--keep` goes by `decision`.

        A request is admitted whenever the queue has a free slot. If it needed a slot for each image, small requests
        would starve large ones.
        """
        self.check_image_count(len(images))
        self.check_not_full()
        loop, now, recipe = asyncio.get_running_loop(), perf_counter(), model.session.metadata.recipe
        jobs = [Job(model, image, loop.create_future(), now, recipe, decision, request_id) for image in images]
        self._enqueue(jobs)
        return [job.future for job in jobs]

    def decode(self, model: ServedModel, image: bytes, recipe: Recipe) -> asyncio.Future[NDArray[np.uint8] | KcnnError]:
        """Decode an image by `recipe` within the queue's limits, without running the model or counting the image."""
        self.check_not_full()
        job = Job(model, image, asyncio.get_running_loop().create_future(), perf_counter(), recipe, only_decode=True)
        self._enqueue([job])
        return job.future

    def _enqueue(self, jobs: list[Job]) -> None:
        """Pass each job to the threads, or schedule it on the event loop if that is quicker."""
        self._unfinished += len(jobs)
        self._metrics.queued.set(self._unfinished)
        # The event loop must not block, so only a thread can wait for a batch to fill.
        may_use_loop = (self._thread_count == 1 or self._unfinished == 1) and not self._limits.batch_wait_ms
        for job in jobs:
            if not (may_use_loop and job.model in self._quick_models and self._is_small(job)):
                self._queue.put(job)
            elif (loop := job.future.get_loop()) in self._on_loop:
                self._on_loop[loop].append(job)
            else:
                self._on_loop[loop] = [job]
                loop.call_soon(self._run_on_loop, loop)

    def _is_small(self, job: Job) -> bool:
        """Return whether the job's image is cheap enough to decode on the event loop."""
        if not isinstance(job.image, bytes):
            return True
        if len(job.image) > SMALL_FILE or self._limits.decode_memory_mb * MB < LARGE_DECODE:
            return False
        try:
            return is_small_plain_jpeg(job.image) or decode_cost(job.image, job.recipe) <= SMALL_DECODE
        except Exception:  # The thread that gets the job meets the same error, and reports it.
            return False

    def _run_on_loop(self, loop: asyncio.AbstractEventLoop) -> None:
        """Decode, run and finish one batch of the jobs that are scheduled on `loop`."""
        waiting, max_batch = self._on_loop.pop(loop), self._limits.max_batch
        if len(waiting) > max_batch:  # The loop sends replies and reads new requests before the next batch.
            self._on_loop[loop] = waiting[max_batch:]
            loop.call_soon(self._run_on_loop, loop)
        for job in waiting[:max_batch]:
            job.decode(self._limits.timeout)
        for batch in _run_batches(waiting[:max_batch]):
            self._finish(*batch)

    def _run_thread(self) -> None:
        """Run batches from the queue until `stop` is called."""
        while first := self._queue.get():
            self._run_on_thread(first)
            del first  # While the thread waits, the job would keep a replaced model in memory.

    def _run_on_thread(self, first: Job) -> None:
        """Decode and run a batch that starts with `first`, and have the event loop finish its jobs."""
        for batch in _run_batches(filter(self._decode_unless_large, self._take_batch(first))):
            if not (loop := batch[0][0].future.get_loop()).is_closed():
                loop.call_soon_threadsafe(self._finish, *batch)

    def _take_batch(self, first: Job) -> Iterator[Job]:
        """Yield `first` and then queued jobs, up to a full batch. Jobs that arrive during decoding join the batch."""
        deadline = perf_counter() + self._limits.batch_wait_ms / 1000
        yield first
        for _ in range(self._limits.max_batch - 1):
            try:
                job = self._queue.get(timeout=max(deadline - perf_counter(), 0))
            except queue.Empty:
                return
            if job is None:
                self._queue.put(None)
                return
            yield job

    def _decode_unless_large(self, job: Job) -> bool:
        """Decode or fail the job, and return True. Hand a large image to its own threads instead, and return False."""
        if job.outcome is not None or job.pixels is not None:  # `_decode_large` has already handled this job.
            return True
        try:
            job.check_wait(self._limits.timeout)
            cost = decode_cost(job.image, job.recipe) if isinstance(job.image, bytes) else 0
            if cost > self._limits.decode_memory_mb * MB:
                raise TooLargeError(
                    f"Decoding this image takes {cost / MB:.0f} MB, and the server allows "
                    f"{self._limits.decode_memory_mb:g} (--decode-memory-mb). Send a smaller one."
                )
            if cost > LARGE_DECODE or (cost and len(job.image) > LARGE_FILE):
                self._large_pool.submit(self._decode_large, job, cost)
                return False
            job.decode(self._limits.timeout)
        except Exception as error:
            fail_jobs([job], error)
        return True

    def _decode_large(self, job: Job, cost: int) -> None:
        """Decode a large image once `cost` bytes of memory are free, and put its job back in the queue."""
        with self._memory.reserve(cost):
            job.decode(self._limits.timeout)
        self._queue.put(job)

    def _finish(self, jobs: list[Job], batch_size: int, began: float, seconds: float) -> None:
        """Record a batch, and resolve its jobs' futures. Only the event loop calls this, so it needs no lock."""
        metrics, model = self._metrics, jobs[0].model
        self._unfinished -= len(jobs)
        metrics.queued.set(self._unfinished)
        if batch_size:
            metrics.batches.labels(model.name).observe(batch_size)
            if seconds > QUICK_SECONDS * batch_size or model.session.provider != CPU_PROVIDER:
                self._quick_models.discard(model)
            elif model not in self._quick_models:
                self._quick_models.add(model)
        for job in jobs:
            if not job.only_decode:
                self._record_image(job, began, seconds)
            if not job.future.cancelled():
                job.future.set_result(job.outcome)

    def _record_image(self, job: Job, began: float, seconds: float) -> None:
        """Count a finished image in the metrics, and offer it to `--keep`. `began` and `seconds` time its batch."""
        metrics, name, result = self._metrics, job.model.name, job.outcome
        if isinstance(result, KcnnError):
            metrics.images.labels(name, "error").inc()
            return
        metrics.images.labels(name, "ok").inc()
        metrics.stages.labels(name, "queue").observe(began - job.arrived - job.decode_seconds)
        metrics.stages.labels(name, "decode").observe(job.decode_seconds)
        metrics.stages.labels(name, "inference").observe(seconds)
        # The metrics use the model's own thresholds. With each request's, a change of clients would hide drift.
        metrics.count_prediction(name, result.prediction(job.model.decision, 1))
        if keeper := self.keepers.get(name):
            # A tensor is a view of its request's whole body, which the copy lets Python free.
            original = job.image if isinstance(job.image, bytes) else job.image.copy()
            decision = job.decision or job.model.decision
            prediction, is_named = result.prediction(decision, DEFAULT_TOP), job.request_id not in (None, "")
            label, reason = prediction["label"], decision.reason_to_keep(prediction)
            record = decision.record(
                {"id": job.request_id} | prediction, "request", str(job.request_id) if is_named else None
            )
            keeper.offer(Offer(original, job.pixels, label, reason, record=record, is_named=is_named))


def _run_batches(jobs: Iterable[Job]) -> Iterator[tuple[list[Job], int, float, float]]:
    """Group decoded jobs by model and event loop, and run each group's model once.

    Yield each group, the number of its jobs that needed the model, the time when the run began, and its seconds.
    """
    batches = defaultdict(list)
    for job in jobs:
        batches[job.model, job.future.get_loop()].append(job)
    for batch in batches.values():
        ready, began = [job for job in batch if job.outcome is None], perf_counter()
        if ready:
            run_model(ready)
        yield batch, len(ready), began, perf_counter() - began


class _MemoryBudget:
    """A number of bytes that threads share."""

    def __init__(self, total: float) -> None:
        self._free = total
        self._changed = threading.Condition()

    @contextmanager
    def reserve(self, amount: int) -> Iterator[None]:
        """Wait until `amount` bytes are free, and hold them until the `with` block ends."""
        with self._changed:
            self._changed.wait_for(lambda: self._free >= amount)
            self._free -= amount
        try:
            yield
        finally:
            with self._changed:
                self._free += amount
                self._changed.notify_all()
