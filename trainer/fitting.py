"""Putting a network, its objective and its data together, as training and tuning both do."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kcnn.datasets import Example
from kcnn.errors import KcnnError, needs_extra
from kcnn.settings import TrainSettings
from kcnn.trainer import defaults, devices
from kcnn.trainer.architecture import Architecture
from kcnn.trainer.augment import AUGMENTATIONS
from kcnn.trainer.batches import LEFT_OUT, Batches, Indices
from kcnn.trainer.data import Corpus, prepare
from kcnn.trainer.learner import Algorithm1, Learner, MiniBatch, Stepper
from kcnn.trainer.network import Network
from kcnn.trainer.objective import Objective
from kcnn.trainer.priors.builder import Builder, parse
from kcnn.trainer.priors.choice import Veto, choose_prior
from kcnn.trainer.priors.prior import Prior
from kcnn.trainer.run import Run

Data = Path | str | Sequence[Example]


@dataclass(frozen=True)
class Task:
    """The decoded data, with every setting resolved for it."""

    corpus: Corpus
    held_out: Corpus
    settings: TrainSettings
    architecture: Architecture
    earlier: Run | None
    device: torch.device

    @classmethod
    def of(cls, data: Data, settings: TrainSettings, device: torch.device) -> Self:
        settings = defaults.with_tuned(settings)
        earlier = Run.open(settings.init) if settings.init else None
        if earlier:
            if settings.size or settings.channels or settings.region or settings.fit != "stretch":
                raise KcnnError("--init keeps the earlier run's input. Leave out --size, --channels, --fit, --region.")
            if settings.arch not in ("compact", earlier.architecture.name):
                raise KcnnError(
                    f"--init keeps the earlier run's network, {earlier.architecture.name}. Leave out --arch."
                )
            settings = replace(settings, arch=earlier.architecture.name)
        for spec in settings.kernel:  # Refuse a misspelt kernel before the decoding.
            if isinstance(spec, str) and spec not in ("auto", "none"):
                parse(spec)
        corpus, held_out = prepare(
            data,
            settings,
            seed=settings.seed,
            default_size=partial(defaults.input_size, settings.arch),
            default_channels=defaults.family(settings.arch).channels,
            recipe=earlier.recipe if earlier else None,
        )
        architecture = earlier.architecture if earlier else defaults.architecture(settings.arch, corpus)
        architecture.shapes()  # Refuses an input that is too small, before the prior is paid for.
        return cls(corpus, held_out, defaults.resolve(settings, corpus), architecture, earlier, device)

    def prior(self, veto: Veto | None = None) -> Prior:
        prior = choose_prior(Builder(self.corpus, self.held_out, self.settings, self.device), veto)
        if not defaults.beyond_paper(self.settings):
            return prior
        return prior.condensed(max(defaults.DIRECTIONS, len(self.corpus.labels)))


@torch.no_grad()
def new_network(architecture: Architecture, corpus: Corpus, seed: int, earlier: Run | None = None) -> Network:
    """A network to start from: random, pretrained, or an earlier run's. Its head rejects every class equally."""
    classes = len(corpus.labels)
    with devices.seeded(seed):
        network = Network(architecture, classes)
    network.beta.weight.zero_()
    network.beta.bias.fill_(2 / classes - 1)
    if earlier is not None:
        old = earlier.network()
        network.body, network.blocks = old.body, old.blocks
        mean, std = old.pixel_mean, old.pixel_std
        for new_row, label in enumerate(corpus.labels):
            if label in earlier.labels:
                row = earlier.labels.index(label)
                network.beta.weight[new_row], network.beta.bias[new_row] = old.beta.weight[row], old.beta.bias[row]
    elif architecture.backbone is not None:
        with needs_extra("hub"):
            from kcnn.trainer import hub
        model = architecture.name.removeprefix("hf:")
        network.body[0] = hub.Encoder.pretrained(model)
        mean, std = map(torch.tensor, hub.pixel_statistics(model))
    else:
        sample = torch.tensor(corpus.pixels[:: max(1, len(corpus) // 200)]).flatten(0, 2).float()
        mean, std = sample.mean(0), sample.std(0).clamp(min=1)
    network.pixel_mean.copy_(mean)
    network.pixel_std.copy_(std)
    return network.train()


def assemble(
    task: Task, prior: Prior, targets: NDArray[np.int64], settings: TrainSettings
) -> tuple[Learner, Batches, Stepper]:
    """All that the loop steps. `targets` and `settings` are the task's own, or a fold's and a trial's."""
    network, device = new_network(task.architecture, task.corpus, settings.seed, task.earlier), task.device
    assert settings.gamma and settings.delta and settings.ridge and settings.learning_rate and settings.augment
    objective = Objective(
        network.q,
        prior.p,
        m=int((targets != LEFT_OUT).sum()),
        n=int((targets >= 0).sum()),
        gamma=settings.gamma,
        delta=settings.delta,
        ridge=settings.ridge,
    )
    learner = Learner(network, objective).to(device)
    augmentation = AUGMENTATIONS[settings.augment]
    batches = Batches(
        task.corpus.pixels,
        targets,
        prior,
        augmentation,
        flip=settings.flip,
        size=settings.batch_size,
        least_labelled=defaults.least_labelled(settings, objective.n),
        seed=settings.seed,
        device=device,
    )
    if settings.optimizer == "minibatch":
        head_scale = settings.learning_rate / defaults.family(settings.arch).learning_rate
        return learner, batches, MiniBatch(learner, batches, settings.learning_rate, head_scale, not settings.plain)
    if devices.processes() > 1:
        raise KcnnError("Algorithm 1 takes one image a step, so it runs in one process. Start it without torchrun.")
    return learner, batches, Algorithm1(learner, batches, settings.learning_rate)


@torch.no_grad()
def _predict(
    network: Network, function: Callable[[Tensor], Tensor], pixels: NDArray[np.uint8], rows: Indices | None
) -> Tensor:
    rows = np.arange(len(pixels)) if rows is None else rows
    was_training, device = network.training, network.temperature.device
    network.eval()
    parts = [function(devices.upload(pixels[rows[i : i + 64]], device)) for i in range(0, len(rows), 64)]
    network.train(was_training)
    return torch.cat(parts)


def features_of(network: Network, pixels: NDArray[np.uint8], rows: Indices | None = None) -> Tensor:
    """φ [count, q] of these `rows`, or of all, on the network's device, as at prediction."""
    return _predict(network, network.features, pixels, rows)


def margins_of(network: Network, pixels: NDArray[np.uint8], rows: Indices | None = None) -> Tensor:
    """βᵀφ + β₀ [count, classes], on the CPU."""
    return _predict(network, lambda batch: network.beta(network.features(batch)), pixels, rows).cpu()


def accuracy_of(network: Network, pixels: NDArray[np.uint8], targets: NDArray[np.int64]) -> float:
    return float((margins_of(network, pixels).argmax(1).numpy() == targets).mean()) if len(targets) else math.nan
