"""Reading Parquet files, with paths or with the images inside, as Hugging Face's `datasets` writes them."""

import functools
import hashlib
import json
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from kcnn.datasets.limits import Allowance, check_size
from kcnn.datasets.table import Row, Table, Verbatim, column_key
from kcnn.errors import KcnnError
from kcnn.files import cache_section
from kcnn.images.formats import format_of

_BATCH = 64


def read_parquet(path: Path, path_names: Collection[str], other_names: Collection[str]) -> Table:
    """Read the file as a table. Images inside it are unpacked into the cache, and their cells become those paths.

    `path_names` and `other_names` are the names that the needed columns may have. Other nested columns, such as
    embeddings, are not read.
    """
    rows: list[Row] = []
    allowance, written = Allowance(path), list[Path]()
    folder = functools.cache(lambda: cache_section(f"unpacked/{path.name}"))
    with path.open("rb") as stream, _removed_on_refusal(written):
        try:
            file = pq.ParquetFile(stream)
            schema, count = file.schema_arrow, file.metadata.num_rows
            check_size(path, count, len(schema))
            images = [field.name for field in schema if _holds_files(field.type)]
            images = images if len(images) == 1 else [name for name in images if column_key(name) in path_names]
            plain = {*images, *(field.name for field in schema if _is_text_or_number(field.type))}
            wanted = [name for name in schema.names if name in plain or column_key(name) in other_names]
            classes = _class_names(schema.metadata or {})
            for batch in _batches(stream, file.metadata, wanted, allowance):
                for record in batch.to_pylist():
                    number = len(rows) + 1
                    for name in images:
                        record[name] = _unpack_image(record[name], folder, str(number).zfill(len(str(count))), written)
                    for name in classes.keys() & record.keys():
                        record[name] = _class_name(record[name], classes[name], f"{path}, row {number}", allowance)
                    rows.append((number, [*map(record.get, schema.names)]))
        except (pa.ArrowException, OSError, ValueError) as error:
            if getattr(error, "errno", None):  # Only a system error, such as a full disk, has a number.
                raise
            raise KcnnError(f"{path} is cut off or damaged ({str(error).strip()[:200]}). Download it again.") from error
    candidates = {"path": images, "label": list(classes)}
    marked = {kind: names[0] for kind, names in candidates.items() if len(names) == 1}
    return Table(path, schema.names, rows, "row", marked)


@contextmanager
def _removed_on_refusal(files: Sequence[Path]) -> Iterator[None]:
    """Delete the `files` that have been unpacked so far, if the block refuses the table."""
    try:
        yield
    except KcnnError:
        for file in files:
            file.unlink(missing_ok=True)
        raise


def _batches(stream: BinaryIO, metadata: Any, columns: Sequence[str], allowance: Allowance) -> Iterator[Any]:
    """Yield batches of rows, and refuse the file as soon as it unpacks past its allowance.

    Parquet stores a repeated cell once, so the sizes in its metadata are only a lower bound.
    """
    groups, wanted = [metadata.row_group(index) for index in range(metadata.num_row_groups)], set(columns)
    chunks = [(index, group.column(index)) for group in groups for index in range(group.num_columns)]
    chunks = [(i, chunk) for i, chunk in chunks if wanted & {(name := chunk.path_in_schema), name.partition(".")[0]}]
    check_size(allowance.path, sum(group.num_rows for group in groups), cells=sum(c.num_values for _, c in chunks))
    sizes = [chunk.total_uncompressed_size for _, chunk in chunks]
    allowance.check(sum(sizes))
    # Keep list columns dictionary-encoded until their size is counted. Any other cell is no larger than its chunk.
    packed = {chunk.path_in_schema for _, chunk in chunks}
    packed -= {chunk.path_in_schema for _, chunk in chunks if any("DELTA" in name for name in chunk.encodings)}
    packed &= {chunk.path_in_schema for i, chunk in chunks if metadata.schema.column(i).max_repetition_level}
    size = max(1, min(_BATCH, allowance.left * len(groups) // max(1, sum(sizes)), allowance.left // max([1, *sizes])))
    file = pq.ParquetFile(stream, metadata=metadata, read_dictionary=sorted(packed))
    for batch in file.iter_batches(size, columns=columns, use_threads=False):
        allowance.spend(sum(map(_unpacked_bytes, batch.columns)))
        yield batch


def _unpacked_bytes(array: Any) -> int:
    """Return the size of an Arrow array once its dictionary encoding is expanded."""
    if pa.types.is_dictionary(array.type):
        uses = Counter(array.indices.drop_null().to_pylist())
        return sum(count * array.dictionary.slice(index, 1).nbytes for index, count in uses.items())
    if pa.types.is_struct(array.type):
        return sum(map(_unpacked_bytes, array.flatten()))
    if pa.types.is_map(array.type):
        return _unpacked_bytes(array.values)
    return _unpacked_bytes(array.flatten()) if pa.types.is_nested(array.type) else int(array.nbytes)


def _is_text_or_number(kind: Any) -> bool:
    """Return whether a column can hold labels or paths: its type is not nested, a date or time, or a file's content."""
    return not (pa.types.is_nested(kind) or pa.types.is_temporal(kind) or _holds_files(kind))


def _holds_files(kind: Any) -> bool:
    """Return whether a column's type is bytes, or Hugging Face's struct of `bytes` and `path`."""
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """Return the class names of each column that Hugging Face marks as a `ClassLabel`, or as a list of them."""
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        items = {
            name: kind[0] if isinstance(kind, list) else kind.get("feature", kind) for name, kind in features.items()
        }
        return {name: item["names"] for name, item in items.items() if item.get("_type") == "ClassLabel"}
    return {}


def _class_name(cell: Any, names: Sequence[str], place: str, allowance: Allowance) -> Any:
    """Replace a `ClassLabel` number, or each number in a list, with the class's name. -1 means no label."""
    if isinstance(cell, list):
        return [_class_name(item, names, place, allowance) for item in cell]
    if not isinstance(cell, int):
        return cell
    if not -1 <= cell < len(names):
        raise KcnnError(f"{place}: the label is number {cell}, but the file names only {len(names)} classes.")
    if cell == -1:
        return None
    allowance.spend(len(name := Verbatim(names[cell])))
    return name


def _unpack_image(cell: Any, folder: Callable[[], Path], number: str, written: list[Path]) -> Any:
    """Write a cell's image to the cache and return its path. The name depends on row and content, so runs share it."""
    data = cell.get("bytes") if isinstance(cell, dict) else cell
    if not isinstance(data, bytes):
        return cell
    name = f"{number}-{hashlib.blake2b(data, digest_size=8).hexdigest()}.{(format_of(data) or 'bin').lower()}"
    target = folder() / name
    with suppress(OSError):
        if target.read_bytes() == data:
            return target
    # `atomic` waits for the disk, which is too slow for each image. A damaged copy fails the comparison above.
    temporary = target.with_name(f".{uuid.uuid4().hex}")
    try:
        temporary.write_bytes(data)
        written.append(temporary.replace(target))
    except OSError as error:
        temporary.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(target)) from error
    return target
