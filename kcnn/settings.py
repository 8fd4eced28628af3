"""The user's choices about training. The command line's flags and their help come from this class."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from cyclopts import Parameter

from kcnn.datasets import DataSettings
from kcnn.errors import KcnnError
from kcnn.text import tidy

KernelFunction = Callable[[Any, Any], Any]
"""A user's kernel: uint8 arrays of images [i, H, W, C] and [j, H, W, C] to their similarities [i, j]."""


@dataclass(frozen=True, kw_only=True)
class TrainSettings(DataSettings):
    """None stands for a value that follows from the data. The run folder records what it came to."""

    good: tuple[str, ...] = ()
    """A class of good parts. The model learns to reject anything else and to say where the defect is, even if no
    defect is labelled. May be repeated."""
    arch: str = "auto"
    """The network: auto, compact, compact-small, compact-large, paper-mnist, paper-140, or a pretrained one:
    mobile-whole, mobile-detail, mobile, mobile-tiny, mobile-small, mobile-large, dino or hf:MODEL_ID.
    With --good: auto, inspect or inspect-plain."""
    max_ms: float | None = None
    """The most milliseconds that --arch auto's model may take, from a file's bytes to its label, on one core here.
    By default the limit is about 10."""
    kernel: tuple[str, ...] = ("auto",)
    """The teacher: auto, none, texture, colour, patches, spots, layout, marks, hog, rbf, graph, spm, codes,
    hf:MODEL_ID, stages:MODEL_ID, strongest:MODEL_ID, a .npy or .npz file of features, or graph: or rbf: before one.
    May be repeated."""
    pretrained: Annotated[bool, Parameter(negative="--no-pretrained")] = True
    """Let --kernel auto and --arch auto download and use pretrained models, if the hub extra is installed."""
    freeze: bool = False
    """Train only the head, on the features of a pretrained network or of --init's. It takes no steps and no kernel."""
    folds: int = 4
    """Split the labelled images into this many sets, and test each on a copy of the network that trained without it.
    0 for no such test. If you set images aside for testing, they are used instead."""
    steps: int | None = None
    """How many steps to train for."""
    minutes: float | None = None
    """A time budget for the whole run, in place of --steps."""
    seed: int = 0
    """The same seed and --steps give the same model on one CPU."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to train. auto takes CUDA where there is a GPU."""
    augment: Literal["none", "light", "strong", "mixed"] | None = None
    """How far images are shifted, scaled, turned and lit differently. mixed also crops and blends the unlabelled ones,
    and has the kernel label each as it is drawn, which is slow on a CPU."""
    flip: Annotated[bool | None, Parameter(negative="--no-flip")] = None
    """Also mirror images left to right, or never reflect them. By default the labels decide, and --good reflects."""
    target_precision: float | None = None
    """Flag predictions as uncertain so that this share of the others is right, such as 0.95."""
    init: Path | None = None
    """Keep this earlier run's network and input. Its weights are kept too, unless this data can teach them anew."""
    tuned: Path | None = None
    """Take the network, the learning rate, gamma and delta from this file, which `kcnn tune` wrote."""
    plain: bool = False
    """The paper's plain objective, with nothing added: the kernel labels no images, and the whole prior is used."""
    learning_rate: float | None = None
    """The peak step size. --arch auto then tries only the networks whose own rate is near it."""
    gamma: float | None = None
    """The paper's γ: the weight of the prior against the labels."""
    delta: float | None = None
    """The paper's δ: the weight of the log-determinant term against the trace term."""
    ridge: float | None = None
    """The paper's λ: the penalty on the classifier's weights. By default δ / 4."""
    batch_size: int | None = None
    """Images a step, over all processes together. By default 64, 16 for mobile-whole and 8 for mobile-detail."""
    optimizer: Literal["minibatch", "algorithm1"] = "minibatch"
    """algorithm1 is the paper's, as printed: one image a step, by plain SGD."""
    factor: Literal["nystrom", "cholesky"] = "nystrom"
    """How a nonlinear kernel is factorised."""
    rank: int = 600
    """The most columns of a kernel's factor: the paper's p."""
    landmarks: int = 5000
    """How many images the Nyström factor is built on."""
    views: int | None = None
    """How many augmented views of each image get a target of their own from the prior."""
    fresh_views: bool = False
    """Have the kernel compute a target for each view as it is drawn, in place of --views. Slow on a CPU."""

    @property
    def asks_for_paper(self) -> bool:
        """Whether the run follows the paper's recipe, with nothing added."""
        return self.plain or self.optimizer == "algorithm1"

    def __post_init__(self) -> None:
        super().__post_init__()
        kernel = self.kernel
        object.__setattr__(self, "kernel", tuple(kernel) if isinstance(kernel, list | tuple) else (kernel,))
        good = self.good if isinstance(self.good, list | tuple) else (self.good,)
        object.__setattr__(self, "good", tuple(dict.fromkeys(tidy(str(name)) for name in good)))
        if self.good:
            self._check_for_good()
        for name, hint in get_type_hints(TrainSettings).items():
            value, flag = getattr(self, name), "--" + name.replace("_", "-")
            choices = [c for part in (hint, *get_args(hint)) if get_origin(part) is Literal for c in get_args(part)]
            if value is not None and choices and value not in choices:
                raise KcnnError(f"{flag} is {value!r}. Give one of: {', '.join(choices)}.")
            if value is not None and name in _POSITIVE and not 0 < value < math.inf:
                raise KcnnError(f"{flag} is {value}. Give a number over 0.")
        if not 0 <= self.seed < 2**32:
            raise KcnnError(f"--seed is {self.seed}. Give a whole number from 0 to {2**32 - 1}.")
        if self.folds < 0 or self.folds == 1:
            raise KcnnError(f"--folds is {self.folds}. Give 2 or more, or 0 for no cross-validation.")
        if self.freeze and self.kernel not in (("auto",), ("none",)):
            raise KcnnError(
                "--freeze leaves the features as they are, so a kernel has nothing to train. Leave one out."
            )
        if self.freeze and self.optimizer != "minibatch":
            raise KcnnError("--freeze solves for the head and takes no steps. Leave out --optimizer.")
        if self.batch_size is not None and self.batch_size < 8:
            raise KcnnError(f"--batch-size is {self.batch_size}. Give 8 or more.")
        if self.max_ms and (self.arch != "auto" or self.init or self.plain or self.optimizer != "minibatch"):
            raise KcnnError("--max-ms chooses the network. Leave out --arch, --init, --plain and --optimizer.")
        if self.steps is not None and self.minutes is not None:
            raise KcnnError("Give --steps or --minutes, not both.")
        if self.target_precision is not None and not 0 < self.target_precision < 1:
            raise KcnnError(f"--target-precision is {self.target_precision}. Give a share under 1, such as 0.95.")
        if len(self.kernel) != 1 and (not self.kernel or {"auto", "none"} & set(self.kernel)):
            raise KcnnError("--kernel auto and --kernel none stand alone. To combine kernels, name each of them.")

    def _check_for_good(self) -> None:
        """Refuse the flags that mean nothing to a run with --good."""
        if self.init:
            raise KcnnError("A run with --good always trains anew, to measure its threshold. Leave out --init.")
        if self.max_ms:
            raise KcnnError("With --good, the time follows from the input's size. Give --size in place of --max-ms.")
        changed = [name for name in _FOR_CLASSIFIERS if getattr(self, name) != getattr(TrainSettings, name)]
        if changed := changed + ["augment mixed"] * (self.augment == "mixed"):
            raise KcnnError(f"--{changed[0].replace('_', '-')} does not apply to a run with --good. Leave it out.")


_FOR_CLASSIFIERS = (
    *("kernel", "freeze", "target_precision", "tuned", "plain", "gamma", "delta", "ridge", "optimizer"),
    *("factor", "rank", "landmarks", "views", "fresh_views"),
)
_POSITIVE = {"steps", "minutes", "max_ms", "learning_rate", "gamma", "delta", "ridge", "rank", "landmarks", "views"}
Flags = Annotated[TrainSettings | None, Parameter(name="*")]
