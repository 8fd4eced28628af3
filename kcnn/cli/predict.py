"""`kcnn predict`: label files, folders, clips and cameras."""

import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from kcnn.cli import rows
from kcnn.cli.flags import GoalFlags
from kcnn.cli.inputs import Video, expand_inputs
from kcnn.cli.models import open_model
from kcnn.datasets.sorting import Sorter
from kcnn.decision import VIDEO_FLAGS, Decision, Prediction, needs_review
from kcnn.errors import ImageError, KcnnError
from kcnn.images.batches import BATCH, default_threads, with_progress
from kcnn.images.sources import Source, path_of
from kcnn.keeping import MEGABYTES, Keeper, check_folder
from kcnn.metadata import UNCALIBRATED
from kcnn.parts.settings import StationSettings
from kcnn.predicting import predict_frames, predict_images
from kcnn.runtime import LoadedModel
from kcnn.text import counted
from kcnn.thresholds import Goal
from kcnn.video.addresses import live_source
from kcnn.video.events import Events
from kcnn.video.live import LiveSettings
from kcnn.video.streaming import VideoFrames

log = logging.getLogger(__name__)


def predict(
    model: Path,
    /,
    *images: str,
    json: bool = False,
    csv: bool = False,
    top: int | None = None,
    smooth: int | None = None,
    events: bool = False,
    keep: Path | None = None,
    keep_mb: float = MEGABYTES,
    sort_into: Path | None = None,
    link: bool = False,
    device: str = "auto",
    threads: int | None = None,
    station: Annotated[StationSettings | None, Parameter(name="*")] = None,
    goal: GoalFlags = None,
    opening: Annotated[LiveSettings | None, Parameter(name="*")] = None,
) -> None:
    """Label images or video. Goes on past a file that cannot be read, reports it, and exits with 1 at the end.

    Args:
        model: The ONNX file from `kcnn export`, or a run folder.
        images: Image files, clips and folders. Or one camera's number or device, or one rtsp:// address.
        json: Print one JSON object a line.
        csv: Print CSV, which is safe to open in a spreadsheet.
        top: How many of the best classes to give. By default 1, or 5 with --json.
        smooth: Average a video's scores over the last 9 frames, or over as many as you give.
        events: Print one row for each stretch of a video with the same answer.
        keep: Save the images that are worth labelling in this folder.
        keep_mb: The most megabytes that the kept images may take.
        sort_into: Also copy each image into this folder, under its class. Nothing is moved or overwritten.
        link: With --sort-into, make symbolic links in place of copies.
        device: cpu, cuda, cuda:N, or auto for a GPU where one works.
        threads: CPU threads for the model.
    """
    station = station or StationSettings()
    inputs, failures = expand_inputs(images, station.parts)
    videos = [each for each in inputs if isinstance(each, Video)]
    live, files_only = any(video.live for video in videos), all(isinstance(each, Path) for each in inputs)
    refusals = {
        "Choose one of --json and --csv.": json and csv,
        f"--top is {top}. Give 1 or more.": top is not None and top < 1,
        "Name the images or folders to label, as in: kcnn predict model.onnx photos": not images,
        "--link goes with --sort-into DIR.": link and not sort_into,
        "--sort-into copies image files. To save a video's frames, use --keep DIR.": sort_into and not files_only,
        "--smooth and --events are for a clip or a camera.": (smooth is not None or events) and inputs and not videos,
        "--parts gives one row for each part. Leave out --smooth and --events.": station.parts and (smooth or events),
        "--parts takes clips, a camera or folders of numbered frames.": station.parts and len(videos) < len(inputs),
        "An event has one label. Leave out --top.": events and (top or 1) > 1,
    }
    if refusal := next(filter(refusals.get, refusals), None):
        raise KcnnError(refusal)
    opening = opening or LiveSettings()
    opening.check_use(live_source(images[0]))
    if threads is None and not live and (videos or len(inputs) >= BATCH) and not model.is_dir():
        threads = 1  # Each core then runs the model on its own images.
    loaded, decision = _open_and_announce(model, device, threads, goal)
    window = 1 if smooth is None else smooth
    sorter = Sorter(sort_into, decision.labels, link) if sort_into else None
    top = min(top or (5 if json else 1), len(decision.labels))

    columns = decision.further_keys()
    if videos:
        columns += ["frame", "seconds"]
    if events or station.parts:
        columns += ["last_frame", "last_seconds"]
    if station.parts:
        columns = [*dict.fromkeys([*columns, "reject", "reason", "damaged", "part", "judged_frame", "box"])]
    else:
        columns += ["dropped", *VIDEO_FLAGS] if live else ["damaged"] * bool(videos)
    format_row = rows.as_json if json else partial(rows.as_csv, columns) if csv else rows.as_text
    title = None if sys.stdout.isatty() else "Predicting"  # On a terminal, the rows themselves show progress.
    with ExitStack() as stack:
        keeper = None
        if keep:
            check_folder(keep, keep_mb)
            keeper = Keeper(keep, keep_mb)
            stack.callback(lambda: log.info("%s", keeper.summary()))
            stack.enter_context(keeper)
        if videos and threading.current_thread() is threading.main_thread():
            # Handle SIGTERM like Ctrl-C, so that `docker stop` loses no row.
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        if csv:
            rows.print_csv([rows.csv_header(top, columns)])
        for _, group in groupby(inputs, lambda each: isinstance(each, Video)):
            members = list(group)
            sources = [each for each in members if not isinstance(each, Video)]
            batches = predict_images(loaded, decision, sources, top, keeper)
            for source, result in zip(sources, with_progress(batches, len(sources), title), strict=True):
                failures += _print_image(source, result, format_row, sorter)
            for video in (each for each in members if isinstance(each, Video)):
                printer = _VideoPrinter(partial(format_row, video.name), Events() if events else None)
                frames = VideoFrames(video.source, default_threads(), opening, printer.end_event, video.stills)
                if station.parts:
                    from kcnn.parts.judging import predict_parts  # OpenCV is slow to import, and is an extra.

                    results = predict_parts(loaded, decision, frames, top, station, keeper)
                else:
                    results = predict_frames(loaded, decision, frames, top, window, keeper)
                with closing(results):
                    failures += printer.print_all(results)
        sys.stdout.flush()
    if sorter:
        log.info("%s", sorter.summary())
    if failures:
        if len(inputs) > 1:
            log.error("kcnn: %s could not be read.", counted(failures, "input"))
        sys.exit(1)


def _open_and_announce(path: Path, device: str, threads: int | None, goal: Goal | None) -> tuple[LoadedModel, Decision]:
    """Open a model or a run, and log what the goal's thresholds do and whether the scores are uncalibrated."""
    if isinstance(live_source(path), str) or (path.is_dir() and not (path / "run.json").exists()):
        raise KcnnError(f"{path} is not a model or a run. Name that first, as in: kcnn predict model.onnx photos")
    model, decision = open_model(path, device, threads, goal)
    if goal:
        log.info("%s", decision.describe())
    if not model.metadata.calibrated:
        log.warning("%s", UNCALIBRATED)
    return model, decision


RowFormat = Callable[[str, Prediction], str]
"""A function from an input's name and its prediction to one line of output."""


def _print_image(source: Source, result: Prediction | ImageError, format_row: RowFormat, sorter: Sorter | None) -> bool:
    """Print an image's row or log its error, and sort the file if asked to. Return True if the image failed."""
    if isinstance(result, ImageError):
        log.error("kcnn: %s", result)
        return True
    sys.stdout.write(format_row(str(path_of(source)), result))
    if sorter and isinstance(source, Path):
        sorter.place(source, result["label"], needs_review(result))
    return False


class _VideoPrinter:
    """A printer prints a row for each of one video's frames, or with `events` for each event."""

    def __init__(self, format_row: Callable[[Prediction], str], events: Events | None) -> None:
        self._format_row, self._events = format_row, events

    def print_all(self, results: Iterator[Prediction]) -> bool:
        """Print the rows, those of an unfinished event too, and return True if the video failed."""
        try:
            for result in results:
                self._print(self._events.add(result) if self._events else result)
        except ImageError as error:
            log.error("kcnn: %s", error)
            return True
        finally:
            self.end_event()
        return False

    def end_event(self) -> None:
        self._print(self._events.end() if self._events else None)

    def _print(self, row: Prediction | None) -> None:
        if row:
            print(self._format_row(row), end="", flush=True)
