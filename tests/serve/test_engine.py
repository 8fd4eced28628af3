import asyncio
import threading

import pytest

from benchmarks.load.tools import metric
from kcnn.images import load_flagged, load_image
from kcnn.runtime import Session
from kcnn.serve import Limits, engine, jobs, throttle
from kcnn.serve.errors import RequestError
from kcnn.serve.metrics import Metrics
from kcnn.serve.model import ServedModel
from tests.models import colour_model, picture

MODEL = ServedModel("colours", Session(colour_model(), "cpu"))
SMALL, LARGE = picture("red"), picture("blue", (1500, 1500))


def best(result):
    return result.outputs["probabilities"][result.row].argmax()


def run(scenario, **limits):
    metrics = Metrics([MODEL.name])
    asyncio.run(asyncio.wait_for(scenario(engine.Engine(Limits(**limits), 1, metrics)), 60))
    return metrics.exposition().decode()


def test_a_batch_is_what_is_queued_and_the_queue_is_bounded():
    async def scenario(queue):
        futures = [future for _ in range(6) for future in queue.submit(MODEL, [SMALL])]
        with pytest.raises(RequestError, match="queue is full"):
            queue.submit(MODEL, [SMALL])
        futures.pop(0).cancel()
        queue.start()
        assert [best(outputs) for outputs in await asyncio.gather(*futures)] == [0] * 5
        queue.stop()

    samples = run(scenario, max_queue=6, max_batch=4)
    assert [metric(samples, f"kcnn_{name}") for name in ("batch_size_count", "batch_size_sum", "queue_images")] == [
        2,
        6,
        0,
    ]


def test_a_small_image_passes_a_large_one(monkeypatch):
    release = threading.Event()

    def held_up(image, recipe):
        assert image is SMALL or release.wait(60)
        return load_flagged(image, recipe)

    async def scenario(queue):
        queue.start()
        large, small = queue.submit(MODEL, [LARGE, SMALL])
        assert best(await small) == 0 and not large.done()
        release.set()
        assert best(await large) == 2
        queue.stop()

    monkeypatch.setattr(jobs, "load_flagged", held_up)
    run(scenario)


def test_a_file_or_a_tensor_that_waited_too_long_is_shed():
    async def scenario(queue):
        queue.start()
        futures = queue.submit(MODEL, [LARGE, SMALL, load_image(SMALL, MODEL.session.metadata.recipe)])
        assert [error.status for error in await asyncio.gather(*futures)] == [503] * 3
        queue.stop()

    run(scenario, timeout=1e-9)


@pytest.mark.parametrize(
    ("threads", "limits", "quick", "images", "on_loop"),
    [
        (1, {}, 60, [SMALL] * 3, 3),
        (1, {"max_batch": 2}, 60, [SMALL] * 5, 5),
        (1, {}, 60, [SMALL, LARGE], 1),
        (1, {}, 0, [SMALL], 0),
        (1, {"batch_wait_ms": 1}, 60, [SMALL], 0),
        (2, {}, 60, [SMALL], 1),
        (2, {}, 60, [SMALL] * 3, 0),
    ],
)
def test_only_small_images_for_a_quick_model_stay_on_the_loop(monkeypatch, threads, limits, quick, images, on_loop):
    decoders = []

    def watched(image, recipe):
        decoders.append(threading.current_thread())
        return load_flagged(image, recipe)

    async def scenario():
        queue = engine.Engine(Limits(**limits), threads, Metrics([MODEL.name]))
        queue.start()
        await queue.submit(MODEL, [SMALL])[0]  # Until a model has run, nothing is known of its speed.
        assert decoders.pop() is not threading.current_thread()
        answers = await asyncio.gather(*queue.submit(MODEL, images))
        queue.stop()
        assert [best(outputs) for outputs in answers] == [0 if image is SMALL else 2 for image in images]

    monkeypatch.setattr(jobs, "load_flagged", watched)
    monkeypatch.setattr(engine, "QUICK_SECONDS", quick)
    asyncio.run(scenario())
    assert decoders.count(threading.current_thread()) == on_loop


def test_refusals_are_held_back_only_when_there_are_many(monkeypatch):
    now, holds = [1000.0], []

    async def sleep(seconds):
        holds.append(seconds)

    async def refuse(limiter, count):
        for _ in range(count):
            await limiter.wait()

    monkeypatch.setattr(throttle, "monotonic", lambda: now[0])
    monkeypatch.setattr(throttle.asyncio, "sleep", sleep)
    asyncio.run(refuse(limiter := throttle.RefusalThrottle(), throttle.IMMEDIATE_PER_SECOND + 3))
    assert holds == [throttle.DELAY_SECONDS] * 3
    now[0] += 1
    asyncio.run(refuse(limiter, throttle.IMMEDIATE_PER_SECOND))
    assert len(holds) == 3
