"""Where benchmarks leave their figures: a JSON file that names the hardware, and tables in the docs made from it."""

import json
import platform
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from kcnn.files import atomic
from kcnn.hardware import usable_cores
from kcnn.runtime import Session

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "benchmarks" / "results"


def provenance() -> dict[str, Any]:
    """The processor, its cores, and the commit that is checked out."""
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    model = re.search(r"model name\s*: (.*)", text)
    commit = subprocess.run(["git", "rev-parse", "--short", "HEAD"], cwd=ROOT, capture_output=True, text=True)
    return {
        "cpu": (model[1] if model else platform.processor()) + (" (AVX-512)" if "avx512f" in text else ""),
        "cores": usable_cores(),
        "commit": commit.stdout.strip(),
    }


def origin(runs: Iterable[Mapping[str, Any]]) -> str:
    """Return the sentence that names the hardware and the commits behind these measurements."""
    pairs = [(run.get("device") or run["cpu"], run["commit"]) for run in runs]
    machines, commits = (sorted(set(names)) for names in zip(*pairs, strict=True))
    return f"Measured on {' and '.join(machines)}, at commit{'s' * (len(commits) > 1)} {', '.join(commits)}."


def network_of(model: Path) -> str:
    """Name an exported model's network and the size of its input."""
    metadata = Session(model, "cpu", threads=1).metadata
    return f"`{metadata.provenance['network']}` at {metadata.recipe.width} × {metadata.recipe.height}"


def write_json(path: Path, result: dict[str, Any]) -> None:
    with atomic(path) as temporary:
        temporary.write_text(json.dumps(result, indent=1) + "\n")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def update_page(page: str, name: str, markdown: str) -> None:
    """Replace what stands between `<!-- name -->` and `<!-- /name -->` in `page`, a path from the project's root.

    A page without these marks gets them at its end.
    """
    path = ROOT / page
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    text = path.read_text(encoding="utf-8")
    if opening not in text:
        text += f"\n{opening}\n{closing}\n"
    start, end = text.index(opening) + len(opening), text.index(closing)
    path.write_text(f"{text[:start]}\n{markdown}\n{text[end:]}", encoding="utf-8")
