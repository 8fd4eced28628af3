"""The checksum of a model: its graph and weights, its operator set, and all of kcnn's metadata but the checksum."""

import hashlib
import json
from collections.abc import Iterator, Mapping

_GRAPH, _OPERATOR_SET = 7, 8
"""The numbers of two fields of `ModelProto` in onnx.proto."""
_VARINT, _FIXED_64, _LENGTH_DELIMITED, _FIXED_32 = 0, 1, 2, 5
"""Protobuf's wire types."""


def checksum_of(model: bytes, props: Mapping[str, str]) -> str:
    """Return the SHA-256 of a well-formed ONNX file whose valid metadata is `props`.

    In format version 1, the checksum covers only the graph.
    """
    covers_metadata, digest = json.loads(props["kcnn.format_version"]) > 1, hashlib.sha256()
    for field, content in _top_level_fields(model):
        if field == _GRAPH or (covers_metadata and field == _OPERATOR_SET):
            digest.update(content)
    if covers_metadata:
        own = sorted(item for item in props.items() if item[0].startswith("kcnn.") and item[0] != "kcnn.checksum")
        digest.update(json.dumps(own).encode())
    return digest.hexdigest()


def _top_level_fields(model: bytes) -> Iterator[tuple[int, memoryview]]:
    """Yield the number and content of each length-delimited protobuf field at the top level of the file.

    The fields are parsed by hand because the base install has no `onnx` package.
    """
    offset = 0
    while offset < len(model):
        tag, offset = _read_varint(model, offset)
        field, wire_type = divmod(tag, 8)
        if wire_type == _VARINT:
            _, offset = _read_varint(model, offset)
        elif wire_type == _LENGTH_DELIMITED:
            length, offset = _read_varint(model, offset)
            yield field, memoryview(model)[offset : offset + length]
            offset += length
        else:
            offset += {_FIXED_64: 8, _FIXED_32: 4}.get(wire_type, 0)


def _read_varint(data: bytes, start: int) -> tuple[int, int]:
    """Return the number at `start` and the offset after it. Each byte holds 7 bits, and a bit for "more follow"."""
    value = 0
    for count, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    return value, len(data)
