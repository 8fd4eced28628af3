"""`kcnn export`."""

from pathlib import Path

from kcnn.errors import needs_extra


def export(run: Path, /, *, out: Path, overwrite: bool = False) -> None:
    """Write a run's network as one ONNX file, checked against PyTorch."""
    with needs_extra("train"):
        from kcnn.export import export

    export(run, out, overwrite=overwrite)
    print(f"Wrote {out}.")
