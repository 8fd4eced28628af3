"""The inspection example of `kcnn demo`, on pictures of washers that it draws itself."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from kcnn.classifier import Classifier
from kcnn.errors import needs_extra
from kcnn.images import load_image
from kcnn.metadata import DEFECT_MAP
from kcnn.reports.maps import RED, with_map

SIDE, FINE, ZOOM = 96, 3, 4
"""A washer is drawn `FINE` times too large and shrunk, which smooths it. The last picture is enlarged by `ZOOM`."""
TRAINED_ON, TESTED = 60, 20
FLAWS = ("scratch", "chip", "stain")


def inspect_washers(out: Path, seed: int, steps: int) -> list[str]:
    """Train on good washers alone, test on new good and flawed ones, and draw a defect. Return the lines to print."""
    with needs_extra("train"):
        from kcnn.export import export
        from kcnn.trainer import train

    random = np.random.default_rng(seed)
    for folder, count in (("washers/ok", TRAINED_ON), ("new/ok", TESTED), ("new/defect", TESTED)):
        (out / folder).mkdir(parents=True)
        for number in range(count):
            flaw = FLAWS[number % len(FLAWS)] if folder.endswith("defect") else None
            washer(random, flaw).save(out / folder / f"{flaw or 'washer'}-{number}.png")
    train(out / "washers", out / "run", good="ok", pretrained=False, size=str(SIDE), folds=2, steps=steps, seed=seed)
    export(out / "run", out / "model.onnx", force=True)

    classifier = Classifier(out / "model.onnx")
    good, bad = (sorted((out / "new" / label).iterdir()) for label in ("ok", "defect"))
    false_rejects, caught = (sum(each["reject"] for each in classifier.predict(paths)) for paths in (good, bad))
    path = max(bad, key=lambda path: classifier.predict(path)["defect_score"])
    pixels = load_image(path, classifier.recipe)
    picture = Image.fromarray(pixels[..., 0]).resize((ZOOM * SIDE,) * 2, Image.Resampling.BICUBIC)
    both = Image.new("RGB", (2 * picture.width, picture.height))
    both.paste(picture)
    defect_map = classifier.session.outputs(pixels[None])[DEFECT_MAP][0]
    both.paste(with_map(picture, defect_map, classifier.recipe, RED), (picture.width, 0))
    both.save(out / "found.png")
    return [
        f"\nA small network saw {TRAINED_ON} good washers and no bad one. Of new washers, it rejected {caught} "
        f"of {TESTED} that have a scratch, a chip or a stain, and {false_rejects} of {TESTED} good ones. Try next:\n",
        f"  kcnn predict {out / 'model.onnx'} {path} --json",
        "  kcnn train YOUR_PARTS --good YOUR_GOOD_CLASS --out run",
        f"\nA picture of a defect that it found is {out / 'found.png'}",
    ]


def washer(random: np.random.Generator, flaw: str | None = None) -> Image.Image:
    """Draw a steel washer on a dark belt, a little off centre and under varying light, with one of `FLAWS` or none."""
    side, belt = FINE * SIDE, 45
    x, y = random.normal(side / 2, 0.012 * side, 2)
    down, across = np.mgrid[:side, :side]
    radius, angle = np.hypot(across - x, down - y) / side, np.arctan2(down - y, across - x)
    steel = 165 + 18 * np.cos(2 * angle + random.uniform(0, math.tau)) + 4 * np.sin(260 * radius)
    image = Image.fromarray(np.where((radius > 0.16) & (radius < 0.43), steel, belt).astype(np.uint8))

    turn, reach = random.uniform(0, math.tau), 0.43 if flaw == "chip" else 0.3
    x, y, pen = x + reach * side * math.cos(turn), y + reach * side * math.sin(turn), ImageDraw.Draw(image)
    if flaw == "scratch":
        dx, dy = (0.1 * side * part(turn + random.uniform(1, 2)) for part in (math.cos, math.sin))
        pen.line((x - dx, y - dy, x + dx, y + dy), fill=90, width=FINE + 1)
    elif flaw:
        pen.circle((x, y), 0.055 * side, fill=belt if flaw == "chip" else 105)
    small = np.asarray(image.filter(ImageFilter.GaussianBlur(1)).reduce(FINE))
    lit = small * random.uniform(0.92, 1.08) + random.normal(0, 3, small.shape)
    return Image.fromarray(lit.clip(0, 255).astype(np.uint8))
