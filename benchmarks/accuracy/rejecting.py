"""A target recall on the defect sets: python -m benchmarks.accuracy.rejecting RUNS."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import cyclopts

from benchmarks.accuracy.draws import Draw, draws
from benchmarks.reporting import RESULTS, origin, provenance, table, update_page, write_json
from kcnn import Classifier, KcnnError
from kcnn.decision import Decision
from kcnn.rejecting import Reject, Tradeoff
from kcnn.thresholds import Goal

BAD = {"aitex": "defect", "ballscrew": "pitting"}


def measured(draw: Draw, bad: str, recall: float) -> dict[str, Any]:
    """A draw whose target is refused counts at the threshold that was refused, so that refusing improves no mean."""
    classifier, refused = Classifier(draw.folder / "model.onnx", "cpu"), False
    metadata = classifier.session.metadata
    try:
        metadata = Goal(target_recall=recall, reject=[bad]).apply(metadata, checks_familiarity=True)
    except KcnnError:
        if metadata.evidence is None or metadata.evidence.scored is None:
            raise
        threshold = Tradeoff.of(metadata.evidence.scored, [metadata.labels.index(bad)]).threshold_for(recall)
        metadata, refused = replace(metadata, reject=Reject((bad,), threshold)), True
    classifier.decision = Decision(metadata, classifier.session.output_shapes)
    figures = draw.measure(classifier)
    return {
        "set": draw.name,
        "draw": draw.number,
        "target": recall,
        "threshold": figures["reject"]["threshold"],
        "refused": refused,
        "recall": 1 - figures["reject"]["missed"]["rate"],
        "false_rejects": figures["reject"]["false_rejects"]["rate"],
        "roc_auc": figures["roc_auc"],
    }


def report(rows: list[dict[str, Any]]) -> str:
    def line(name: str) -> list[object]:
        own = [row for row in rows if row["set"] == name]
        shares = ([row[key] for row in own] for key in ("recall", "false_rejects"))
        cells = [f"{fmean(values):.1%} ({min(values):.0%} to {max(values):.0%})" for values in shares]
        return [
            f"`{name}`",
            len(own),
            *cells,
            f"{fmean(row['roc_auc'] for row in own):.3f}",
            sum(r["refused"] for r in own),
        ]

    header = ["Set", "Draws", "Recall", "Good parts rejected", "ROC area", "Refused"]
    return table(header, map(line, sorted({row["set"] for row in rows})))


def main(runs: Path, /, *, recall: float = 0.9, record: bool = False) -> None:
    """Choose each model's threshold from its own labels, and measure it on the test images.

    Args:
        runs: The folder of the accuracy suite's default runs.
        recall: The target.
        record: Write the results file and the docs' table.
    """
    rows = [measured(draw, BAD[draw.name], recall) for draw in draws(runs, f"^({'|'.join(BAD)})$")]
    print(report(rows))
    if record:
        write_json(RESULTS / "rejecting.json", result := provenance() | {"rows": rows})
        update_page("docs/results.md", "rejecting", f"{report(rows)}\n\n{origin([result])}")


if __name__ == "__main__":
    cyclopts.run(main)
