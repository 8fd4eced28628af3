"""The kernels that `--kernel` names. To add one, write a file like `colour.py` and list it in `KERNELS`."""

from dataclasses import replace
from pathlib import Path

from kcnn.errors import KcnnError
from kcnn.recipe import MAX_SIDE
from kcnn.settings import KernelFunction
from kcnn.trainer.priors.kernels.base import Kernel
from kcnn.trainer.priors.kernels.colour import Colour
from kcnn.trainer.priors.kernels.given import File, Function
from kcnn.trainer.priors.kernels.gradients import Hog
from kcnn.trainer.priors.kernels.marks import Marks
from kcnn.trainer.priors.kernels.patches import Patches
from kcnn.trainer.priors.kernels.pixels import Pixels
from kcnn.trainer.priors.kernels.pretrained import Pretrained
from kcnn.trainer.priors.kernels.pyramids import Codes, Spm
from kcnn.trainer.priors.kernels.texture import Texture

KERNELS: dict[str, Kernel] = {
    kernel.name: kernel
    for kernel in (
        Pixels("pixels"),
        Pixels("rbf", "rbf"),
        Pixels("graph", "graph"),
        Hog("hog", "rbf"),
        Spm("spm", "intersection"),
        Codes("codes"),
        Texture("texture"),
        Colour("colour"),
        Patches("patches", pooling="average"),
        Patches("spots", pooling="max"),
        Patches("layout", pooling="grid"),
        Marks("marks", side=128),
    )
}


def kernel_named(spec: str | KernelFunction) -> Kernel:
    """Return the kernel for a Python function of two image arrays, or for one value of --kernel.

    A value is a name in `KERNELS`, `marks:SIDE`, `hf:`, `stages:` or `strongest:` with a model's ID, or the path of a
    .npy or .npz file. `rbf:` or `graph:` before any of these changes how the features are compared.
    """
    if not isinstance(spec, str):
        return Function(f"python:{getattr(spec, '__name__', type(spec).__name__)}", function=spec)
    if spec in KERNELS:
        return KERNELS[spec]
    prefix, _, rest = spec.partition(":")
    if rest and prefix in ("rbf", "graph"):
        return replace(kernel_named(rest), name=spec, comparison="rbf" if prefix == "rbf" else "graph")
    if prefix == "marks" and rest.isascii() and rest.isdigit() and 0 < int(rest) <= MAX_SIDE:
        return Marks(spec, side=int(rest))
    if spec.endswith((".npy", ".npz")):
        if not Path(spec).is_file():
            raise KcnnError(f"--kernel {spec}: there is no file {spec}.")
        return File(spec, path=Path(spec))
    if rest and prefix in ("hf", "stages", "strongest"):
        return Pretrained(spec, model=rest, part=prefix)
    raise KcnnError(
        f"There is no kernel {spec!r}. Give auto, none, {', '.join(KERNELS)}, marks:SIDE, hf:MODEL_ID, "
        "stages:MODEL_ID, strongest:MODEL_ID, a .npy or .npz file, or graph: or rbf: before one of these."
    )
