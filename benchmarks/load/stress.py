"""kcnn's server past its capacity, and with many large images at once."""

import io
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks.load.tools import http_request, serving, wrk
from kcnn.serve import Limits

FEW, MANY = 32, 512
AT_ONCE = 24


def retries(model: Path, images: list[bytes], rounds: int, seconds: int) -> dict[str, int]:
    """Good replies a second, from clients that ask again as soon as they are answered or refused.

    The two rates differ by less than one run does from the next, so it takes four times the usual rounds.
    """
    requests = [http_request(image, multipart=False) for image in images]
    with serving(model) as server:
        wrk(server, requests, FEW, 1)
        runs = []
        for _ in range(4 * rounds):
            runs.append({str(count): wrk(server, requests, count, 2 * seconds)["per_second"] for count in (FEW, MANY)})
            while server.metric("kcnn_queue_images"):  # What wrk abandoned must not slow the next run.
                time.sleep(0.1)
    return {count: round(statistics.median(run[count] for run in runs)) for count in runs[0]}


def memory(model: Path, image: bytes) -> dict[str, Any]:
    """One worker's peak memory, at the default limits, when large files arrive together."""
    files = [
        _encode(image, (8000, 6000), "PNG"),
        _encode(image, (8000, 6000), "JPEG", progressive=True),
        _encode(image, (3600, 2700), "BMP"),
    ] * (AT_ONCE // 3)
    with serving(model, "--workers", 1) as server, ThreadPoolExecutor(AT_ONCE) as pool:
        (idle,) = server.memory_mb()
        statuses = Counter(pool.map(lambda file: server.client.post("/predict", content=file).status_code, files))
        (peak,) = server.memory_mb("VmHWM")
    bound = 2 * Limits.upload_memory_mb + Limits.decode_memory_mb
    return {"idle_mb": round(idle), "growth_mb": round(peak - idle), "bound_mb": round(bound), "statuses": statuses}


def report(rates: dict[str, int], sizes: dict[str, Any]) -> str:
    share, served = rates[str(MANY)] / rates[str(FEW)], sizes["statuses"][200]
    return (
        f"{MANY} clients that retry at once get {share:.0%} of the good replies that {FEW} get. {AT_ONCE} files of up "
        f"to 48 megapixels ({served} served) grew a worker by {sizes['growth_mb']} MB, of {sizes['bound_mb']} allowed."
    )


def _encode(image: bytes, size: tuple[int, int], kind: str, **options: Any) -> bytes:
    """A photo as a few large blocks, so that the compressed files are small."""
    picture = Image.open(io.BytesIO(image)).resize((64, 48)).resize(size, Image.Resampling.NEAREST)
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()
