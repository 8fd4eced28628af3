"""Prometheus metrics. With `PROMETHEUS_MULTIPROC_DIR` set, as in `kcnn serve`, a scrape sums all the workers."""

import itertools
import os
from collections.abc import Iterable
from functools import cache, partial
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from kcnn.decision import FLAGS, Prediction, raised_flags

ROUTES = ("predict", "batch", "infer", "other")
STATUSES = (200, 400, 401, 404, 405, 408, 413, 415, 499, 500, 503)
STAGES = ("queue", "decode", "inference")
OUTCOMES = ("ok", "error")
SECONDS_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
BATCH_SIZE_BUCKETS = (1, 2, 4, 8, 16, 32, 64)
SCORE_BUCKETS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Metrics:
    """One worker's counters, gauges and histograms, for the models with the names `models`."""

    def __init__(self, models: Iterable[str]) -> None:
        self._registry, names = CollectorRegistry(), list(models)
        counter, gauge = (
            partial(self._register, Counter),
            partial(self._register, partial(Gauge, multiprocess_mode="livesum")),
        )
        seconds, sizes, scores = (
            partial(self._register, partial(Histogram, buckets=buckets))
            for buckets in (SECONDS_BUCKETS, BATCH_SIZE_BUCKETS, SCORE_BUCKETS)
        )
        self.requests = counter("requests", "Requests, by their status.", route=ROUTES, status=STATUSES)
        self.images = counter("images", "Images that got a prediction (ok) or none.", model=names, outcome=OUTCOMES)
        self.reloads = counter("reloads", "Replaced model files.", model=names, outcome=OUTCOMES)
        self.predictions = counter("predictions", "Images, by their best class.", model=(), label=())
        self.flagged = counter("flagged", "Images that their model flags.", model=names, flag=FLAGS)
        self.queued = gauge("queue_images", "Images accepted and not yet answered.")
        self.held = gauge("upload_bytes", "Bytes of request bodies and unread replies in memory.")
        self.duration = seconds("request_seconds", "From headers to reply, for 200s.", route=ROUTES)
        self.upload = seconds("upload_seconds", "Time to receive a body.")
        self.stages = seconds("stage_seconds", "An image's time by stage.", model=names, stage=STAGES)
        self.batches = sizes("batch_size", "Images in each run of a model.", model=names)
        self.scores = scores("score", "The score of each image's best class.", model=names)
        counter("worker_starts", "Worker processes started, replacements included.").inc()

    def _register(self, kind: Any, name: str, text: str, **labels: Iterable[object]) -> Any:
        """Register a metric, and start each series at 0, since Prometheus sees no increase in a first sample."""
        metric = kind(f"kcnn_{name}", text, list(labels), registry=self._registry)
        metric.labels = cache(metric.labels)  # Looking up a series costs as much as updating it.
        for values in itertools.product(*labels.values()) if labels else ():
            metric.labels(*values)
        return metric

    def count_request(self, route: str, status: int, seconds: float) -> None:
        """Count a request by its route and status, and record its duration if it succeeded."""
        self.requests.labels(route, status if status in STATUSES else "other").inc()
        if status == 200:
            self.duration.labels(route).observe(seconds)

    def count_prediction(self, model: str, prediction: Prediction) -> None:
        """Count a prediction's label, score and flags, which show when the incoming images drift."""
        self.predictions.labels(model, prediction["label"]).inc()
        self.scores.labels(model).observe(prediction["score"])
        for flag in raised_flags(prediction):
            self.flagged.labels(model, flag).inc()

    def exposition(self) -> bytes:
        """Return the metrics in Prometheus's text format."""
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            return generate_latest(MultiProcessCollector(None))  # type: ignore[no-untyped-call]
        return generate_latest(self._registry)
