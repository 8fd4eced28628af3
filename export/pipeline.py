"""From a run folder to a checked file."""

from pathlib import Path

import onnx

from kcnn.errors import KcnnError
from kcnn.export import parity
from kcnn.export.graph import build
from kcnn.export.traced import trace
from kcnn.files import atomic
from kcnn.metadata import Metadata
from kcnn.trainer.run import Run


def export(
    run: Run | Path | str,
    out: Path | str,
    *,
    precision: str = "fp32",
    target: str | None = None,
    form: str = "auto",
    overwrite: bool = False,
) -> Metadata:
    """Write the run's network to `out`, and return the file's metadata."""
    out = Path(out)
    if out.exists() and not overwrite:
        raise KcnnError(f"{out} exists. Choose another --out, or pass --overwrite.")
    if precision != "fp32":
        raise KcnnError(f"There is no precision {precision!r}.")
    run = run if isinstance(run, Run) else Run.open(run)
    network = run.network()
    model = build(network) if run.architecture.backbone is None else trace(network)
    error = parity.check(model, network, run.samples()[0])
    metadata = Metadata(run.labels, run.recipe, run.threshold, {"form": "plain", "precision": "fp32", "error": error})
    onnx.helper.set_model_props(model, metadata.to_props())
    onnx.checker.check_model(model, full_check=True)
    with atomic(out) as path:
        path.write_bytes(model.SerializeToString())
    return metadata
