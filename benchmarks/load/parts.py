"""Measure what each hand-made part of the server is worth, by putting the stock alternative in its place.

    python -m benchmarks.load.parts time MODEL.onnx JPEG_FOLDER
    python -m benchmarks.load.parts test

`parts.toml` lists the parts. Both commands update benchmarks/results/serve_parts.json. They need Linux, git and wrk.
"""

import contextlib
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cyclopts

from benchmarks.load.images import sample_jpegs
from benchmarks.load.tools import Server, http_request, wrk
from benchmarks.reporting import RESULTS, ROOT, provenance, table, update_page, write_json

PLAN = tomllib.loads(Path(__file__).with_name("parts.toml").read_text())
RECORD = RESULTS / "serve_parts.json"
METHOD = (
    "Each row swaps one part for the stock alternative. Each round loads every server with wrk for a second, in a "
    "random order. A ratio is the edited server's figure over the unedited one's, as the median of the rounds. "
    "failing_tests lists the tests that fail on the edited server, among those that parts.toml selects. "
    "A part stays if a test fails without it, or if the stock alternative loses about 3% of the replies or more."
)


class Load(NamedTuple):
    """How wrk loads a server. Every request is a form with one JPEG."""

    files: str
    workers: int
    connections: int
    query: str = ""


LOADS = {
    "small": Load("Small", workers=1, connections=8),
    "two workers": Load("Small", workers=2, connections=16),
    "two workers, repeated": Load("Small", workers=2, connections=16),  # This load is the noisiest.
    "1080p": Load("1080p", workers=1, connections=8),
    "retries": Load("Small", workers=2, connections=512),
    "target": Load("Small", workers=1, connections=8, query="?target_precision=0.5"),
}

app = cyclopts.App(help=__doc__)


@app.command(name="time")
def time_parts(model: Path, data: Path, *, loads: Sequence[str] = tuple(LOADS), rounds: int = 11) -> None:
    """Time the server without each part, beside the unedited server.

    Args:
        model: A file from `kcnn export`. The load `target` needs a model that was measured on held-out images.
        data: A folder of small JPEGs at any depth, such as Caltech101.
        loads: The loads to run.
        rounds: How often each server is loaded.
    """
    files = sample_jpegs(data)
    for name in loads:
        parts = [part for part in PLAN["parts"] if name in part.get("loads", ())]
        edits: list[Any] = [[], *(part["edits"] for part in parts)]
        unedited, *edited = _interleaved_runs(edits, model.resolve(), LOADS[name], files[LOADS[name].files], rounds)
        for part, runs in zip(parts, edited, strict=True):
            pairs = list(zip(runs, unedited, strict=True))
            figures = {
                "replies_ratio": statistics.median(new["per_second"] / old["per_second"] for new, old in pairs),
                "cpu_ratio": statistics.median(old["per_core_second"] / new["per_core_second"] for new, old in pairs),
                "p99_ratio": statistics.median(new["p99_ms"] / old["p99_ms"] for new, old in pairs),
            }
            _record(part, name, {key: round(value, 3) for key, value in figures.items()} | {"rounds": rounds})


@app.command(name="test")
def test_parts(*names: str) -> None:
    """Record which tests fail without each part, or without the parts whose names contain one of `names`."""
    for part in PLAN["parts"]:
        if "tests" in part and any(name in part["name"] for name in names or [""]):
            with _edited_checkout(part["edits"]) as root:
                command = [sys.executable, "-m", "pytest", "tests/serve", "--tb=no", "-k", part["tests"]]
                run = subprocess.run(command, cwd=root, capture_output=True, text=True)
            if run.returncode > 1:
                sys.exit(f"pytest could not run the tests for {part['name']!r}:\n{run.stdout}{run.stderr}")
            failing = re.findall(r"^(?:FAILED|ERROR) tests/serve/(\S+?::\w+)", run.stdout, re.MULTILINE)
            _record(part, "failing_tests", sorted(set(failing)))


@contextlib.contextmanager
def _edited_checkout(edits: Sequence[Sequence[str]]) -> Iterator[Path]:
    """Yield a temporary copy of the measured commit, with `edits` applied to its server."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", PLAN["commit"]], cwd=ROOT, capture_output=True, check=True)
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
        # Inside kcnn/, the copy is imported in preference to the installed kcnn.serve.
        serve = Path(folder, "serve").rename(Path(folder, "kcnn", "serve"))
        for file, old, new in edits:
            source = (serve / file).read_text()
            if old and source.count(old) != 1:
                sys.exit(f"serve/{file} must contain {old!r} exactly once.")
            (serve / file).write_text(source.replace(old, new) if old else f"{source}\n{new}\n")
        yield Path(folder)


def _interleaved_runs(
    edits: Sequence[Sequence[Sequence[str]]], model: Path, load: Load, files: Sequence[bytes], rounds: int
) -> list[list[dict[str, Any]]]:
    """Start a server for each list of edits, and return each server's wrk results, one for each round."""
    requests = [http_request(file, multipart=True, query=load.query) for file in files]
    arguments = ("serve", model, "--device", "cpu", "--workers", load.workers, "--threads", 1)
    runs, shuffler = defaultdict(list), random.Random(0)
    with contextlib.ExitStack() as stack:
        roots = [stack.enter_context(_edited_checkout(each)) for each in edits]
        servers = [stack.enter_context(Server("kcnn", *arguments, root=root)) for root in roots]
        for server in servers:
            server.wait()
        for _ in range(rounds):
            for server in shuffler.sample(servers, len(servers)):
                runs[server].append(wrk(server, requests, load.connections, 1))
                server.wait_until_idle()
    return [runs[server] for server in servers]


def _record(part: dict[str, Any], key: str, finding: object) -> None:
    """Print one finding about a part, and add it to the part's row in the results."""
    print(f"{part['name']}, {key}: {finding}", flush=True)
    rows = json.loads(RECORD.read_text())["parts"] if RECORD.exists() else {}
    rows.setdefault(part["name"], {}).update(
        {"stock": part["stock"], "removed": part.get("removed", False), key: finding}
    )
    ordered = {each["name"]: rows[each["name"]] for each in PLAN["parts"] if each["name"] in rows}
    loads = {name: load._asdict() for name, load in LOADS.items()}
    write_json(RECORD, provenance() | {"commit": PLAN["commit"], "method": METHOD, "loads": loads, "parts": ordered})
    publish()


def publish() -> None:
    """Write the table of the recorded results into benchmarks/parts.md."""
    results, rows = json.loads(RECORD.read_text()), []
    for name, part in results["parts"].items():
        replies = ", ".join(f"{part[load]['replies_ratio']:.2f}" for load in LOADS if load in part)
        failing = len(part["failing_tests"]) if "failing_tests" in part else ""
        rows.append([name + " (removed)" * part["removed"], part["stock"], replies, failing])
    markdown = table(["Part", "Stock alternative", "Replies a second", "Tests that fail"], rows)
    update_page("benchmarks/parts.md", "serve", f"{markdown}\n\nMeasured on {results['cpu']}, at {results['commit']}.")


if __name__ == "__main__":
    app()
