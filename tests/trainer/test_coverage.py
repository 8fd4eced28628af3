"""The table and plot of precision against coverage."""

import re
from html import escape

import numpy as np
import torch

from kcnn.text import percent
from kcnn.trainer.head.calibration import Answers, predictions
from kcnn.trainer.report.coverage import fragment

ODD = "<script>$x_ & 猫"


def tables(html):
    return [
        [re.findall(r"<t[dh]>(.*?)</t[dh]>", row) for row in re.findall(r"<tr>(.*?)</tr>", table)]
        for table in re.findall(r"<table>(.*?)</table>", html)
    ]


def test_every_cell_matches_counting_by_hand():
    generator = torch.Generator().manual_seed(0)
    margins, labels = torch.randn(400, 13, generator=generator), (ODD, *map(str, range(12)))
    margins[:, -1] = -9
    targets = torch.softmax(margins / 0.2, 1).multinomial(1, generator=generator)[:, 0].numpy()
    html = fragment(Answers(margins, targets, labels), 0.2, 0.6)
    (_, *overall), (_, *by_class), (_, *by_target) = tables(html)
    scores, answers = predictions(margins, 0.2)
    right, cuts = answers == targets, [0, *(float(row[0]) for row in overall[1:])]

    assert [row[1] for row in overall] == ["100.0%", "90.0%", "75.0%", "50.0%", "25.0%"]
    for row, kept in zip(overall, (scores >= cut for cut in cuts), strict=True):
        assert row[2:] == [percent(right[kept].mean()), f"{(~right[kept]).sum()} of {kept.sum()}"]
    for target, threshold, coverage in by_target[:3]:
        kept = scores >= float(threshold)
        assert right[kept].mean() >= int(target[:-1]) / 100 and coverage == percent(kept.mean())
    assert len(by_class) == 12 and "1 of the 13 classes was never predicted" in html
    for label, *cells in by_class:
        among = [(answers == list(map(escape, labels)).index(label)) & (scores >= cut) for cut in cuts]
        assert [int(cell.split()[-1]) for cell in cells] == [kept.sum() for kept in among]
        assert [int(cell.split()[0]) for cell in cells] == [right[kept].sum() for kept in among]
    assert "<script" not in html and html.count('src="data:image/png') == 2


def test_one_image_and_a_threshold_that_flags_everything():
    html = fragment(Answers(torch.tensor([[1.0, 0.0]]), np.array([0]), ("a", "b")), 1.0, 1.001)
    overall, _, by_target = tables(html)
    assert overall[1:] == [["none", "100.0%", "100.0%", "0 of 1"]]
    assert by_target[-1][1] == "needs about 99 test images in all"
    assert "Every prediction is flagged" in html and "1.001" not in html


def test_classes_with_few_predictions_get_no_plot_of_flat_lines():
    margins = torch.randn(306, 102, generator=torch.Generator().manual_seed(0))
    targets = np.where(np.arange(306) % 4, margins.argmax(1), 0)
    html = fragment(Answers(margins, targets, tuple(map(str, range(102)))), 1.0)
    assert html.count("<img") == 1 and "<details>" in html


def test_a_target_precision_that_export_would_refuse_has_no_threshold():
    """Only the surest 5% of the answers are right, so any target would flag over 90% of the images."""
    margins = torch.stack([torch.linspace(4, 0.1, 400), torch.zeros(400)], 1)
    targets = np.where(np.arange(400) < 20, 0, 1)
    _, _, (_, *by_target) = tables(fragment(Answers(margins, targets, ("a", "b")), 1.0))
    assert [row[1] for row in by_target] == [*["would flag nearly every image"] * 3, "out of reach"]
