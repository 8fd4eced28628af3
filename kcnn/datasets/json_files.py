"""Reading JSON and JSON Lines: flat records, Label Studio's tasks, Vertex AI's items, or a map of paths to labels."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from kcnn.datasets.limits import MAX_ROWS, check_size
from kcnn.datasets.table import Table, is_url, names_image
from kcnn.errors import KcnnError

Record = dict[str, Any]

_NOT_SPACE = re.compile(r"[^\s\ufeff]")


def is_json(text: str) -> bool:
    return re.match(r'\s*(\{\s*["}]|\[\s*[\[\]{"])', text) is not None


def read_json(path: Path, text: str) -> Table:
    """Parse JSON text as a table, with a column for each key that any record has."""
    values, unit = list(islice(_top_level_values(path, text), MAX_ROWS + 1)), "line"
    whole = values[0][1] if len(values) == 1 else None
    if isinstance(whole, dict) and whole and all(map(names_image, whole)):
        check_size(path, len(whole))
        return Table(path, ["path", "label"], list(enumerate(whole.items(), 1)), "entry")
    if isinstance(whole, list):
        values, unit = list(enumerate(whole, 1)), "entry"

    check_size(path, len(values))
    records, questions, images = [], set[str](), set[str]()
    for number, record in values:
        place = f"{path}, {unit} {number}"
        if not isinstance(record, dict):
            raise KcnnError(f'{place}: this is not an object such as {{"path": "a.jpg", "label": "cat"}}.')
        try:
            if isinstance(record.get("data"), dict):
                answers = _label_studio_answers(record, place)
                questions.update(answers)
                images.update(name for name, cell in record["data"].items() if _is_image_cell(cell))
                record = record["data"] | answers
            elif "imageGcsUri" in record:
                record = _vertex_item(record)
        except (AttributeError, KeyError, TypeError) as error:
            raise KcnnError(f"{place}: the annotations are damaged, or are not those of a classification.") from error
        records.append((number, record))

    header = list(dict.fromkeys(name for _, record in records for name in record))
    check_size(path, len(records), len(header))
    marked = {kind: next(iter(names)) for kind, names in (("path", images), ("label", questions)) if len(names) == 1}
    return Table(path, header, [(number, [*map(record.get, header)]) for number, record in records], unit, marked)


def _top_level_values(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Yield each top-level JSON value in the text, with the number of its first line."""
    decoder, line, start, end = json.JSONDecoder(object_pairs_hook=_refuse_repeated_keys), 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise KcnnError(f"{path}, line {error.lineno}: the JSON is cut off or damaged ({error.msg}).") from error
        except (ValueError, RecursionError) as error:
            raise KcnnError(f"{path}, from line {line}: {str(error)[:200]}.") from error
        yield line, value


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> Record:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError(f"an object has the key {Counter(name for name, _ in pairs).most_common(1)[0][0]!r} twice")
    return record


def _is_image_cell(cell: Any) -> bool:
    return isinstance(cell, str) and (names_image(cell) or (is_url(cell) and names_image(cell.partition("?")[0])))


def _label_studio_answers(task: Record, place: str) -> dict[str, list[Any]]:
    """Return the annotators' choices for each question. Cancelled annotations and a model's predictions are ignored."""
    annotations = [annotation for annotation in task.get("annotations") or () if not annotation.get("was_cancelled")]
    annotations = [annotation for annotation in annotations if annotation.get("ground_truth")] or annotations
    results = [result for annotation in annotations for result in annotation.get("result") or ()]
    answers: dict[str, list[Any]] = {}
    for result in results:
        if result["type"] == "choices":
            answers.setdefault(str(result["from_name"]), []).extend(result["value"]["choices"])
    if not answers and (others := {result["type"] for result in results} - {"textarea", "rating"}):
        raise KcnnError(f"{place}: the annotation is of the type {min(others)!r}. Only 'choices' gives a label.")
    return answers


def _vertex_item(item: Record) -> Record:
    """Flatten an item of Vertex AI's JSON Lines to its path, labels and split."""
    annotations = item.get("classificationAnnotations") or filter(None, [item.get("classificationAnnotation")])
    return {
        "path": item["imageGcsUri"],
        "label": [annotation["displayName"] for annotation in annotations],
        "split": (item.get("dataItemResourceLabels") or {}).get("aiplatform.googleapis.com/ml_use"),
    }
