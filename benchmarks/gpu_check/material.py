"""Made-up images and networks of random weights, so that the check runs on a machine that has nothing else."""

import json
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor, nn

from benchmarks.gpu_check.job import LABELS_PER_CLASS, Finding, Job
from kcnn.errors import KcnnError
from kcnn.trainer import devices, hub
from kcnn.trainer.loop.settling import settle
from kcnn.trainer.networks import family_named, layers, mobile, preset
from kcnn.trainer.networks.inspector import Inspector, network_for
from kcnn.trainer.networks.network import Network
from kcnn.trainer.priors import describing

CLASSES = {"rust": (5, (170, 110, 90)), "moss": (9, (100, 150, 100)), "slate": (15, (100, 120, 170))}
"""Each is a cloth with so many stripes, of this colour."""
SHAPES = {
    "paper-mnist": (28, 28, 1),
    "paper-140": (140, 140, 3),
    "compact": (64, 64, 3),
    "mobile": (64, 80, 3),
    "mobile-whole": (96, 96, 3),
    "mobile-detail": (96, 128, 3),
    "inspect": (64, 96, 3),
    "inspect-plain": (72, 64, 1),
    "dino": (70, 98, 3),
}


def write_images(folder: Path, side: int = 200, each: int = 3 * LABELS_PER_CLASS) -> Path:
    """`each` JPEGs of every class, in train/ and again in test/."""
    random, (y, x) = np.random.default_rng(0), np.mgrid[:side, :side] / side
    for split in ("train", "test"):
        for label, (stripes, colour) in CLASSES.items():
            (folder / split / label).mkdir(parents=True)
            for number in range(each):
                angle, phase = random.uniform(0, 2 * np.pi, 2)
                wave = np.sin(2 * np.pi * stripes * (x * np.cos(angle) + y * np.sin(angle)) + phase)
                pixels = random.normal(colour, 5) + (50 * wave + random.normal(0, 12, wave.shape))[..., None]
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / split / label / f"{number}.jpg")
    return folder


def varied_images(shape: tuple[int, int, int], count: int = 16) -> Tensor:
    """Noise on colours that differ, which survive a network's averaging."""
    random = np.random.default_rng(0)
    colours = random.integers(0, 128, (count, 1, 1, shape[2]), np.uint8)
    return torch.from_numpy(colours + random.integers(0, 128, (count, *shape), np.uint8))


@torch.no_grad()
def _fit_norms(model: nn.Module, x: Tensor) -> None:
    """With batch norm's initial statistics, the signal dies away in a deep network, and its input has no effect."""
    for norm in (module for module in model.modules() if isinstance(module, nn.BatchNorm2d)):
        norm.momentum = 1.0
    with patch.object(layers, "MOMENTUM", 1.0):
        model.train()(x)
    model.eval()


@torch.no_grad()
def random_network(name: str) -> Network:
    """Its answers vary with `varied_images`, as a trained one's do."""
    architecture = replace(preset(name, *SHAPES[name]), good=(1, 4) if family_named(name).inspects else ())
    with devices.seeded(0):
        network, images = network_for(architecture, 10), varied_images(SHAPES[name])
        _fit_norms(network, images)
        if isinstance(network, Inspector):
            network.marks.reset_parameters()
            settle(network, images.numpy(), np.arange(8), np.arange(len(images)) % 10)
            return network
    margins = network.beta(network.features(images))
    network.beta.bias.sub_(margins.mean(0))
    network.temperature.copy_(margins.std(0).mean().clamp(min=1e-3))
    return network


def pretrained_models(job: Job) -> Finding:
    try:
        for model in (describing.TEACHER, mobile.MODEL):
            hub.fetch(model)
    except KcnnError as error:
        write_stand_ins(job.stand_ins)
        return Finding(f"random weights stand in, since {error}")
    return Finding("those that training uses")


def write_stand_ins(folder: Path, depth: int = 12, heads: int = 6) -> None:
    """The default models' layers, which take the same time as with their real weights."""
    import timm

    with devices.seeded(0), hub.quiet_transformers() as transformers:
        sizes = transformers.Dinov2Config(hidden_size=64 * heads, num_attention_heads=heads, num_hidden_layers=depth)
        for part in (transformers.Dinov2Model(sizes), transformers.BitImageProcessor()):
            part.save_pretrained(folder / describing.TEACHER)
        backbone = timm.create_model(mobile.MODEL.removeprefix("timm/"), pretrained=False)
    _fit_norms(backbone, varied_images((96, 96, 3)).permute(0, 3, 1, 2) / 64 - 2)
    (folder / mobile.MODEL).mkdir(parents=True)
    save_file(backbone.state_dict(), folder / mobile.MODEL / "model.safetensors")
    described = backbone.pretrained_cfg
    config = {"architecture": described["architecture"], "num_classes": 1000, "pretrained_cfg": described}
    (folder / mobile.MODEL / "config.json").write_text(json.dumps(config))
