"""Measure kcnn's server past its capacity, and with many large images at once."""

import io
import statistics
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks.load.tools import http_request, serving, wrk
from kcnn.serve import Limits

FEW_CLIENTS, MANY_CLIENTS = 32, 512
LARGE_FILES = 24


def retry_rates(model: Path, images: list[bytes], rounds: int, seconds: int) -> dict[str, int]:
    """Return the good replies a second for few and for many clients, which ask again at once after every reply.

    The two rates differ by less than one run does from the next, so this runs four times the usual rounds.
    """
    requests = [http_request(image, multipart=False) for image in images]
    with serving(model) as server:
        wrk(server, requests, FEW_CLIENTS, 1)
        runs, counts = [], (FEW_CLIENTS, MANY_CLIENTS)
        for _ in range(4 * rounds):
            runs.append({str(count): wrk(server, requests, count, 2 * seconds)["per_second"] for count in counts})
            server.wait_until_idle()
    return {count: round(statistics.median(run[count] for run in runs)) for count in runs[0]}


def peak_memory(model: Path, image: bytes) -> dict[str, Any]:
    """Return one worker's peak memory, at the default limits, when large files arrive together."""
    files = [
        _encode(image, (8000, 6000), "PNG"),
        _encode(image, (8000, 6000), "JPEG", progressive=True),
        _encode(image, (3600, 2700), "BMP"),
    ] * (LARGE_FILES // 3)
    with serving(model, "--workers", 1) as server, ThreadPoolExecutor(LARGE_FILES) as pool:
        (idle,) = server.memory_mb()
        statuses = Counter(pool.map(lambda file: server.client.post("/predict", content=file).status_code, files))
        (peak,) = server.memory_mb("VmHWM")
    bound = 2 * Limits.upload_memory_mb + Limits.decode_memory_mb
    return {"idle_mb": round(idle), "growth_mb": round(peak - idle), "bound_mb": round(bound), "statuses": statuses}


def report(rates: dict[str, int], sizes: dict[str, Any]) -> str:
    """Describe the results of `retry_rates` and `peak_memory` in two sentences."""
    share, served = rates[str(MANY_CLIENTS)] / rates[str(FEW_CLIENTS)], sizes["statuses"][200]
    return (
        f"{MANY_CLIENTS} clients that retry at once get {share:.0%} of the good replies that {FEW_CLIENTS} get. "
        f"{LARGE_FILES} files of up to 48 megapixels ({served} served) grew a worker by {sizes['growth_mb']} MB, "
        f"of {sizes['bound_mb']} allowed."
    )


def _encode(image: bytes, size: tuple[int, int], kind: str, **options: Any) -> bytes:
    """Return `image` enlarged to `size`, in the format `kind`. Large flat blocks keep the compressed file small."""
    picture = Image.open(io.BytesIO(image)).resize((64, 48)).resize(size, Image.Resampling.NEAREST)
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()
