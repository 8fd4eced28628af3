"""A small data set that is learnt in a few steps: stripes that run across, down or aslant."""

from dataclasses import replace

import numpy as np
import torch
from PIL import Image

from kcnn.datasets import Example
from kcnn.images import load_image
from kcnn.settings import TrainSettings
from kcnn.trainer import pipeline
from kcnn.trainer.auto.kernels import Mix
from kcnn.trainer.auto.planning import plan_for
from kcnn.trainer.auto.teacher import Teacher
from kcnn.trainer.budget import Budget
from kcnn.trainer.judging.estimate import Estimate
from kcnn.trainer.loop.batches import Batches
from kcnn.trainer.loop.data import TrainingSet
from kcnn.trainer.loop.fitting import guesses
from kcnn.trainer.networks.training import Job
from kcnn.trainer.priors.features import Features

LABELS = ("across", "aslant", "down")
QUICK = {"steps": 20, "batch_size": 16, "device": "cpu", "kernel": "rbf", "folds": 0}
UNLIMITED = Budget(None, torch.device("cpu"))


def stripes(label, random, side=16):
    y, x = np.mgrid[:side, :side] * 16 / side
    phase = {"across": y, "aslant": (x + y) / 1.4, "down": x}[label]
    wave = 128 + 80 * np.sin(phase * random.uniform(0.8, 1.1) + random.uniform(0, 6.3))
    return (wave + random.normal(0, 12, wave.shape)).clip(0, 255).astype(np.uint8)


def examples(labelled=6, unlabelled=14, seed=0, side=16):
    """So many of each class."""
    random = np.random.default_rng(seed)
    return [
        Example(f"{label}/{seed}-{i:03}.png", stripes(label, random, side), label if i < labelled else None)
        for label in LABELS
        for i in range(labelled + unlabelled)
    ]


def write_folder(root, count, seed=0):
    for example in examples(count, 0, seed):
        (root / example.label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(example.source).save(root / example.name)
    return root


class Task:
    """The values of the trainer's first stages, for tests of the later ones. The named kernels weigh the same."""

    def __init__(self, request, dataset):
        self.request, self.dataset, self.device, self.kernels = request, dataset, request.device, request.kernels
        self.corpus, self.held_out = dataset.corpus, dataset.held_out
        self.architecture = request.network(self.corpus.recipe)
        self.features = Features.empty(dataset, request.settings, request.device)
        self.builder = self.features.builder

    def teacher(self, *names):
        kernels = {name: self.request.kernel(name) for name in names or self.kernels}
        mix = Mix({name: 1 / len(kernels) for name in kernels})
        return Teacher(self.dataset, replace(self.features, kernels=kernels), mix)

    def prior(self, plan):
        return self.teacher().prior(plan.training)


def task_of(data=None, **options):
    request = pipeline.read_request(TrainSettings(**{"pretrained": False} | options), torch.device("cpu"))
    return Task(request, request.load(data or examples()))


def plan_of(task, pooling="grid", **changes):
    """Return the task's plan, with these changes to its training recipe."""
    corpus, request = task.corpus, task.request
    job = Job(len(corpus), corpus.label_count, len(corpus.labels), request.settings.folds, bool(task.kernels))
    return plan_for(request.settings, job, request.family.pooled(task.architecture, pooling)).with_training(**changes)


def data_of(task):
    return TrainingSet(task.corpus, task.corpus.targets, task.device, task.request.earlier)


def batches_of(plan, task, prior):
    return Batches(plan, data_of(task), prior, guesses(plan, data_of(task), prior))


def chosen(task):
    return pipeline.choose(task.request, task.dataset, UNLIMITED)


def estimate_of(accuracy, teacher=None):
    """Return an estimate for three classes, whose interval starts ten points under the accuracy."""
    counts = {"count": 30, "groups": 30, "chosen": 0, "unmeasured_classes": (), "method": "cross-validation"}
    figures = {"mean_class_accuracy": accuracy, "kernel_mean_class_accuracy": teacher, "chance": 1 / 3}
    return Estimate(interval=(accuracy - 0.1, 1), **counts, **figures)


def same_weights(a, b):
    a, b = a.read("weights"), b.read("weights")
    return a.keys() == b.keys() and all(a[name].equal(b[name]) for name in a)


def accuracy(run, seed=99):
    """On new images."""
    new = examples(20, 0, seed)
    scores = run.network()(torch.tensor(np.stack([load_image(e.source, run.recipe) for e in new])))
    return np.mean([run.labels[k] == e.label for k, e in zip(scores.argmax(1), new, strict=True)])
