"""The routes of the Open Inference Protocol (KServe V2), which Triton's and KServe's clients speak."""

from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Path, Request, Response
from numpy.typing import NDArray
from pydantic_core import to_json

from kcnn import __version__
from kcnn.decision import FLAGS, Prediction
from kcnn.errors import KcnnError
from kcnn.metadata import INPUT_NAME, OUTPUT_NAME
from kcnn.serve import tensors
from kcnn.serve.errors import RequestError, status_of
from kcnn.serve.model import ServedModel
from kcnn.serve.options import from_query
from kcnn.serve.replies import json_reply
from kcnn.serve.schemas import INFER_REQUEST, example_reply
from kcnn.serve.service import service_of
from kcnn.serve.status import health
from kcnn.serve.uploads import Upload

JSON_LENGTH_HEADER = "inference-header-content-length"
MODEL_PATH = "/models/{name}"
VERSION_PATH = MODEL_PATH + "/versions/{version}"
VERDICT: dict[str, tuple[str, tuple[Any, ...]]] = {
    **dict.fromkeys(FLAGS, ("BOOL", (False,))),
    "reason": ("BYTES", ("",)),
    "defect_score": ("FP32", (0.0,)),
    "where": ("INT32", (0, 0, 0, 0)),
}
"""These keys of a prediction are outputs too, if the model has them. Each has its datatype, and the values that stand
for it in a prediction that lacks the key."""
ModelName = Annotated[str, Path(description="A model's name, as `/models` lists it.")]

_SERVER = {
    "name": "kcnn",
    "version": __version__,
    "extensions": ["binary_tensor_data", "classification", "model_configuration"],
}
_EXAMPLE_METADATA = {
    "name": "parts",
    "versions": ["1f9a92d0…"],
    "platform": "onnx_onnxv1",
    "inputs": [{"name": INPUT_NAME, "datatype": "UINT8", "shape": [-1, 64, 64, 3]}],
    "outputs": [{"name": OUTPUT_NAME, "datatype": "FP32", "shape": [-1, 2]}],
}
_EXAMPLE_CONFIG = {
    "name": "parts",
    "platform": "onnxruntime_onnx",
    "backend": "onnxruntime",
    "max_batch_size": 256,
    "input": [{"name": INPUT_NAME, "data_type": "TYPE_UINT8", "format": "FORMAT_NHWC", "dims": [64, 64, 3]}],
    "output": [{"name": OUTPUT_NAME, "data_type": "TYPE_FP32", "dims": [2]}],
}
_EXAMPLE_OUTPUTS = {
    "model_name": "parts",
    "model_version": "1f9a92d0…",
    "outputs": [
        {"name": OUTPUT_NAME, "datatype": "FP32", "shape": [1, 2], "data": [0.97, 0.03]},
        {"name": "reject", "datatype": "BOOL", "shape": [1, 1], "data": [True]},
    ],
}

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])


@router.get("", responses=example_reply(_SERVER))
async def server_metadata() -> dict[str, Any]:
    """Return the server's name and version, and the optional parts of the protocol that it supports.

    Only a client of KServe or Triton needs these `extensions`:

    - `binary_tensor_data`: tensors may follow the JSON as raw bytes, which is smaller and faster.
    - `classification`: a request may ask for the best classes by name, in place of all the probabilities.
    - `model_configuration`: `/v2/models/{name}/config` describes a model in Triton's format.
    """
    return _SERVER


@router.get(MODEL_PATH, responses=example_reply(_EXAMPLE_METADATA))
@router.get(VERSION_PATH, include_in_schema=False)
async def model_metadata(request: Request, name: ModelName) -> dict[str, Any]:
    """Return the model's version, and the names, types and shapes of its input and outputs.

    In a shape, -1 stands for the number of images. The input's height, width and channels follow it. `versions` holds
    the model file's `sha256`, and `platform` is the protocol's name for an ONNX model.
    """
    session = (model := _requested_model(request, name)).session
    return {
        "name": name,
        "versions": [session.sha256],
        "platform": "onnx_onnxv1",
        "inputs": [{"name": INPUT_NAME, "datatype": "UINT8", "shape": [-1, *session.image_shape]}],
        "outputs": [
            {"name": output, "datatype": kind, "shape": [-1, *shape]}
            for output, (kind, shape) in _outputs(model).items()
        ],
    }


@router.get(MODEL_PATH + "/config", responses=example_reply(_EXAMPLE_CONFIG))
@router.get(VERSION_PATH + "/config", include_in_schema=False)
async def model_config(request: Request, name: ModelName) -> dict[str, Any]:
    """Describe the model in Triton's format, for the clients that ask for it.

    `dims` is the shape for one image, and `max_batch_size` is the most images in one request. `FORMAT_NHWC` means the
    order image, row, column, channel. `platform` and `backend` are Triton's names for ONNX Runtime.
    """
    session = (model := _requested_model(request, name)).session
    image = {"name": INPUT_NAME, "data_type": "TYPE_UINT8", "format": "FORMAT_NHWC", "dims": session.image_shape}
    return {
        "name": name,
        "platform": "onnxruntime_onnx",
        "backend": "onnxruntime",
        "max_batch_size": service_of(request).settings.limits.max_queue,
        "input": [image],
        "output": [
            {"name": output, "data_type": "TYPE_STRING" if kind == "BYTES" else f"TYPE_{kind}", "dims": shape}
            for output, (kind, shape) in _outputs(model).items()
        ],
    }


@router.get(MODEL_PATH + "/ready", responses=example_reply({"name": "parts", "ready": True}))
@router.get(VERSION_PATH + "/ready", include_in_schema=False)
async def model_ready(request: Request, name: ModelName) -> dict[str, Any]:
    """Answer 200 if the model exists and the server is ready."""
    _requested_model(request, name)
    await health(request)
    return {"name": name, "ready": True}


@router.post(MODEL_PATH + "/infer", openapi_extra=INFER_REQUEST, responses=example_reply(_EXAMPLE_OUTPUTS))
@router.post(VERSION_PATH + "/infer", include_in_schema=False)
async def infer(request: Request, name: ModelName) -> Response:
    """Run the model on image files or pixels. The example sends one grey PNG, and works with any model.

    - `inputs` holds one tensor. For n files, its `datatype` is `BYTES`, its `shape` is `[n]`, and `data` lists the
      files in base64. For pixels, they are `UINT8`, `[n, height, width, channels]`, and numbers from 0 to 255.
    - `outputs` is optional, and names the outputs that you want, such as `[{"name": "reject"}]`. The default is all.
    - `parameters` is optional. With `{"binary_data_output": true}`, the outputs follow the reply's JSON as raw bytes.
    - `id` is optional, and comes back in the reply. It also goes in the log of `--keep`.

    Outputs that are named like keys of `/predict`'s reply mean the same, but are never absent. So `reason` is empty for
    an image that passed, and `where` is 0, 0, 0, 0 if no place reaches the threshold. The schema `ModelInfo`
    explains `defect_map`, `unfamiliarity` and `embedding`, under `outputs`.

    The reply's `probabilities` has a row for each image, in the order of the `labels` in `/models`. `reject` is an
    output only if the model has a reject rule. `model_version` is the model file's `sha256`.
    """
    service = service_of(request)
    model = _requested_model(request, name)
    from_query(request.scope["query_string"], known=())
    names = _outputs(model)
    with Upload(service, request) as upload:
        inference, data = tensors.read_request(
            await upload.read(), upload.headers.get(JSON_LENGTH_HEADER.encode()), names
        )
        tensor = inference.inputs.pop()
        service.engine.check_image_count(tensors.image_count(tensor, model.session.image_shape))
        futures = service.engine.submit(model, tensors.read_images(tensor, data), request_id=inference.id)
        del tensor  # Numbers parsed from JSON take far more memory than the upload is charged for.
        outcomes = [await future for future in futures]
    results = []
    for index, outcome in enumerate(outcomes):
        if isinstance(outcome, KcnnError):  # A tensor has no place for one element's error.
            raise RequestError(status_of(outcome), f"Image {index}: {outcome}")
        results.append(outcome)
    batch = {name: np.stack([each.outputs[name][each.row] for each in results]) for name in model.session.output_shapes}
    if keys := [key for key in names if key in VERDICT]:
        predictions = [result.prediction(model.decision, 1) for result in results]
        batch |= {key: _verdict_tensor(key, predictions) for key in keys}
    outputs, binary = tensors.write_outputs(inference, batch, model.session.metadata.labels)
    reply: dict[str, Any] = {"model_name": name, "model_version": model.session.sha256, "outputs": outputs}
    if inference.id is not None:
        reply["id"] = inference.id
    if "out_of_range" not in names and any(result.image.out_of_range for result in results):
        reply["parameters"] = {"out_of_range": True}  # A model of 8-bit images has no such output.
    if not binary:
        return json_reply(reply)
    head = to_json(reply)
    return Response(
        b"".join([head, *binary]), headers={JSON_LENGTH_HEADER: str(len(head))}, media_type="application/octet-stream"
    )


def _outputs(model: ServedModel) -> dict[str, tuple[str, tuple[int, ...]]]:
    """Return the datatype and one image's shape of each output: the graph's own, and then the model's verdict."""
    tensors = {name: ("FP32", shape) for name, shape in model.session.output_shapes.items()}
    keys = (key for key in model.decision.further_keys() if key in VERDICT)
    return tensors | {key: (VERDICT[key][0], (len(VERDICT[key][1]),)) for key in keys}


def _verdict_tensor(key: str, predictions: list[Prediction]) -> NDArray[Any]:
    """Return one key of the predictions as a tensor, with a row for each image."""
    kind, absent = VERDICT[key]
    rows = [np.atleast_1d(prediction.get(key, absent)) for prediction in predictions]
    return np.array(rows, {"FP32": np.float32, "INT32": np.int32}.get(kind))


def _requested_model(request: Request, name: str) -> ServedModel:
    """Return the model that the path names, or raise a 404 error. A version is a hash, or `1` for the current one."""
    model = service_of(request).models.get(name)
    version = request.path_params.get("version", "1")
    request.scope["kcnn.version"] = model.version
    if version not in ("1", model.session.sha256):
        raise RequestError(404, f"{name} has no version {version!r:.200}. It is at {model.session.sha256}.")
    return model
