"""Read and write the Open Inference Protocol's bodies, with its binary tensor and classification extensions."""

import math
import struct
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError
from pydantic_core import from_json

from kcnn.decision import ranking
from kcnn.errors import KcnnError, TooLargeError
from kcnn.metadata import INPUT_NAME, OUTPUT_NAME
from kcnn.serve.json_bodies import describe_first_error, from_base64, other_fields
from kcnn.serve.options import from_fields
from kcnn.serve.settings import MB

MAX_JSON_MB = 4
"""JSON is limited because parsing holds the interpreter's lock, and needs many times the text's size in memory."""
MAX_OBJECTS = 1000
_DATATYPES = {"i": "INT32", "f": "FP32", "b": "BOOL", "U": "BYTES"}
"""These are the protocol's names for NumPy's kinds of array."""
Text = Annotated[str, Field(max_length=4096)]


class InputParameters(BaseModel, extra="allow"):
    binary_data_size: NonNegativeInt | None = None


class InputTensor(BaseModel, extra="allow"):
    name: Text
    shape: Annotated[list[NonNegativeInt], Field(fail_fast=True, max_length=64)]
    datatype: Text
    data: list[Any] | None = None
    parameters: InputParameters | None = None


class OutputParameters(BaseModel, extra="allow"):
    binary_data: bool | None = None
    classification: NonNegativeInt = 0


class RequestedOutput(BaseModel, extra="allow"):
    name: Text
    parameters: OutputParameters | None = None


class RequestParameters(BaseModel, extra="allow"):
    binary_data_output: bool = False


class InferenceRequest(BaseModel, extra="allow"):
    inputs: Annotated[list[InputTensor], Field(fail_fast=True)]
    outputs: Annotated[list[RequestedOutput], Field(fail_fast=True)] | None = None
    id: Text | None = None
    parameters: RequestParameters | None = None


def read_request(
    body: bytes, json_length: bytes | None, outputs: Collection[str]
) -> tuple[InferenceRequest, memoryview]:
    """Return the parsed request and the binary data after its JSON. Raise KcnnError for an unknown input or output.

    `json_length` is the Inference-Header-Content-Length header, and `outputs` are the model's output names.
    """
    split = len(body)
    if json_length is not None:
        if not (json_length.isdigit() and len(json_length) < 16 and int(json_length) <= len(body)):
            raise KcnnError(f"Inference-Header-Content-Length must be a number up to the body's {len(body)} bytes.")
        split = int(json_length)
    if split > MAX_JSON_MB * MB:
        raise TooLargeError(f"The request's JSON is over {MAX_JSON_MB} MB. Send the tensor as binary data.")
    if body.count(b"{", 0, split) > MAX_OBJECTS:
        raise KcnnError(f"The request's JSON has over {MAX_OBJECTS} objects. The model has one input, {INPUT_NAME!r}.")
    try:
        # model_validate_json would take twice the memory.
        request = InferenceRequest.model_validate(from_json(body[:split]))
    except ValidationError as error:
        raise KcnnError(f"Bad inference request: {describe_first_error(error)}.") from None
    except ValueError as error:
        raise KcnnError(f"Bad inference request: Invalid JSON: {error}.") from None
    if [tensor.name for tensor in request.inputs] != [INPUT_NAME]:
        raise KcnnError(f"The model has one input, {INPUT_NAME!r}.")
    holders: list[InferenceRequest | InputTensor | RequestedOutput] = [
        request,
        *request.inputs,
        *(request.outputs or ()),
    ]
    parts = filter(None, (part for holder in holders for part in (holder, holder.parameters)))
    from_fields([field for part in parts for field in other_fields(part)], known=())
    wanted = [tensor.name for tensor in request.outputs or ()]
    if len(wanted) > len(set(wanted).intersection(outputs)):
        count = "one output" if len(outputs) == 1 else f"{len(outputs)} outputs"
        raise KcnnError(f"The model has {count}, {', '.join(map(repr, outputs))}. Ask for each at most once.")
    return request, memoryview(body)[split:]


def image_count(tensor: InputTensor, image_shape: Sequence[int]) -> int:
    """Return how many images `tensor` holds. Raise KcnnError unless the model takes its type and shape."""
    shapes = {"UINT8": [list(image_shape)], "BYTES": [[], [1]]}
    if not tensor.shape or not tensor.shape[0] or tensor.shape[1:] not in shapes.get(tensor.datatype, []):
        raise KcnnError(
            f"The input must be UINT8 {['n', *image_shape]} for pixels or BYTES ['n'] for image files, with n > 0, "
            f"not {tensor.datatype[:20]} {tensor.shape[:8]}."
        )
    return tensor.shape[0]


def read_images(tensor: InputTensor, binary: memoryview) -> list[bytes] | list[NDArray[np.uint8]]:
    """Return the files or the pixels of each image in a tensor that `image_count` has accepted."""
    announced = tensor.parameters.binary_data_size if tensor.parameters else None
    if (announced is None) == (tensor.data is None):
        raise KcnnError("The input needs either data or parameters.binary_data_size.")
    if (announced or 0) != len(binary):
        raise KcnnError(
            f"The input announces {announced or 0} bytes of binary data, and {len(binary)} follow the JSON."
        )
    size = math.prod(tensor.shape)
    if tensor.datatype == "BYTES":
        return _files_from_binary(binary, size) if tensor.data is None else _files_from_json(tensor.data, size)
    pixels = np.frombuffer(binary, np.uint8) if tensor.data is None else _pixels_from_json(tensor.data)
    if pixels.size != size:
        raise KcnnError(f"The shape {tensor.shape} takes {size} values, and the input has {pixels.size}.")
    return list(pixels.reshape(tensor.shape))


def _flatten(data: list[Any]) -> list[Any]:
    """Flatten nested lists level by level, for as long as every item is a list."""
    while data and all(type(item) is list for item in data):
        data = [value for item in data for value in item]
    return data


def _pixels_from_json(data: list[Any]) -> NDArray[np.uint8]:
    try:
        return np.frombuffer(bytes(_flatten(data)), np.uint8)
    except (TypeError, ValueError):
        raise KcnnError("UINT8 data must be whole numbers from 0 to 255, flat or evenly nested.") from None


def _files_from_json(data: list[Any], count: int) -> list[bytes]:
    texts = _flatten(data)
    if len(texts) != count:
        raise KcnnError(f"The shape announces {count} files, and the input has {len(texts)}.")
    if not all(isinstance(text, str) for text in texts):
        raise KcnnError("In JSON, each BYTES element must be an image file's content in base64.")
    return [from_base64(text.encode(), f"In JSON, BYTES element {index}") for index, text in enumerate(texts)]


def _files_from_binary(binary: memoryview, count: int) -> list[bytes]:
    """Split binary data into `count` files. Each is a 4-byte little-endian length and then that many bytes."""
    files, end = [], 0
    for _ in range(count):
        start = end + 4
        end = start + int.from_bytes(binary[end:start], "little")
        files.append(bytes(binary[start:end]))
    if end != len(binary):
        raise KcnnError(f"The binary data is not {count} BYTES elements, each a 4-byte length and then a file.")
    return files


def write_outputs(
    request: InferenceRequest, outputs: Mapping[str, NDArray[Any]], labels: Sequence[str]
) -> tuple[list[dict[str, Any]], list[bytes]]:
    """Return the JSON of each requested output, and the data of the binary ones. Naming no output requests all."""
    wanted = request.outputs or [RequestedOutput(name=name) for name in outputs]
    written = [_write_output(request, output, outputs[output.name], labels) for output in wanted]
    return [tensor for tensor, _ in written], [binary for _, binary in written if binary is not None]


def _write_output(
    request: InferenceRequest, output: RequestedOutput, values: NDArray[Any], labels: Sequence[str]
) -> tuple[dict[str, Any], bytes | None]:
    """Return one output's JSON, and its binary data, which is None if the JSON holds the values."""
    wanted = output.parameters or OutputParameters()
    if wanted.classification and output.name != OUTPUT_NAME:
        raise KcnnError(f"The classification parameter is for {OUTPUT_NAME!r}, not for {output.name!r}.")
    as_binary = wanted.binary_data
    if as_binary is None:
        as_binary = request.parameters is not None and request.parameters.binary_data_output
    if top := min(wanted.classification, len(labels)):
        values = np.array([[f"{row[i]:.6f}:{i}:{labels[i]}" for i in ranking(row, top)] for row in values])
    tensor: dict[str, Any] = {"name": output.name, "datatype": _DATATYPES[values.dtype.kind], "shape": values.shape}
    if not as_binary:
        return tensor | {"data": values.ravel().tolist()}, None
    if tensor["datatype"] == "BYTES":
        binary = b"".join(struct.pack("<I", len(text)) + text for text in map(str.encode, values.ravel().tolist()))
    else:
        binary = values.astype(values.dtype.newbyteorder("<")).tobytes()
    return tensor | {"parameters": {"binary_data_size": len(binary)}}, binary
