"""Load the server on loopback: `python -m benchmarks.load MODEL.onnx JPEG_FOLDER`. This needs Linux and wrk."""

import importlib.metadata
import importlib.util
import shutil
import sys
from pathlib import Path
from typing import Any

import cyclopts

from benchmarks.load import compare, stress
from benchmarks.load.images import sample_jpegs
from benchmarks.reporting import RESULTS, network_of, origin, provenance, update_page, write_json


def main(model: Path, data: Path, *, rounds: int = 3, seconds: int = 2, record: bool = False) -> None:
    """Load the server, plain FastAPI and LitServe with wrk, then overload the server. It takes about four minutes.

    Args:
        model: A file from `kcnn export`.
        data: A folder of small JPEGs at any depth, such as Caltech101. The 1080p files are mosaics of them.
        rounds: How often each server is loaded. The results are medians over the rounds.
        seconds: The length of each run.
        record: Write benchmarks/results/load.json, and the table in docs/results.md.
    """
    if not shutil.which("wrk"):
        sys.exit("This needs wrk on PATH. On Debian: apt-get install wrk.")
    if not importlib.util.find_spec("litserve"):
        sys.exit("This needs LitServe: pip install litserve.")
    model, files = model.resolve(), sample_jpegs(data)
    result: dict[str, Any] = provenance() | {
        "model": network_of(model),
        "versions": {name: importlib.metadata.version(name) for name in ("fastapi", "litserve", "uvicorn")},
        "compare": compare.compare(model, files, rounds, seconds),
        "retries": stress.retry_rates(model, files["Small"], rounds, seconds),
        "memory": stress.peak_memory(model, files["1080p"][0]),
    }
    markdown = f"{compare.report(result['compare'])}\n\n{stress.report(result['retries'], result['memory'])}"
    print(markdown := f"{markdown} The network is {result['model']}, on {result['cores']} cores. {origin([result])}")
    if record:
        write_json(RESULTS / "load.json", result)
        update_page("docs/results.md", "load", markdown)


if __name__ == "__main__":
    cyclopts.run(main)
