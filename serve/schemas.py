"""The descriptions of requests and replies in the OpenAPI document."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from kcnn.metadata import INPUT_NAME
from kcnn.recipe import Recipe
from kcnn.rejecting import Reject
from kcnn.serve.options import DEFAULT_TOP, MAX_LENGTH

API_DESCRIPTION = (
    "This page is for programmers. Send an image to `POST /predict`. Pass a part only if the reply's `reject` is "
    "present and false, and act on no other key. The schema `Predicted`, at the bottom, "
    "explains each key. The routes under `/v2` are for clients of KServe and Triton, and give `reject` as an output."
)
_BINARY = {"type": "string", "format": "binary"}
_GREY_PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg=="
_BASE64 = {"type": "string", "description": "An image file in base64, or a data URL.", "examples": [_GREY_PNG]}
_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "top_k": (
        "How many classes to list.",
        {"type": "integer", "minimum": 1, "maximum": 999_999_999, "default": DEFAULT_TOP},
    ),
    "model": ("By default the first model.", {"type": "string"}),
    "threshold": (
        "Flag scores under this as `uncertain`, and leave the model's reject rule as it is. If the request names a "
        "class in `reject` too, this is instead the probability from which an image is rejected.",
        {"type": "number", "minimum": 0, "maximum": 1},
    ),
    "target_precision": (
        "In place of `threshold`: flag enough that this share of the unflagged predictions is right.",
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
    ),
    "target_recall": (
        "This changes which images are rejected. It sets the reject threshold so as to catch this share of a class, "
        "such as `dent=0.95`, or of the classes of `reject`. Do not give `threshold` too.",
        {"type": "string"},
    ),
    "reject": (
        "The name of a class that must not be missed, in place of the model's own rule. Repeat it to sum the "
        "probabilities of several. Without a threshold or target, it rejects from 0.5, or from the model's own "
        "threshold if that is lower.",
        {"type": "array", "items": {"type": "string"}},
    ),
    "id": (
        "Your own name for the part, such as its serial number. It comes back in the reply, and goes in the log of "
        "`--keep`, where the images of one `id` are one group.",
        {"type": "string", "maxLength": MAX_LENGTH},
    ),
}


def _predict_request(form: dict[str, Any], json: dict[str, Any], *raw_types: str) -> dict[str, Any]:
    """Describe a predict route's request, given its form fields, its JSON fields and the types of its raw body."""
    parameters = [
        {"name": name, "in": "query", "description": description, "schema": schema}
        for name, (description, schema) in _OPTIONS.items()
    ]
    content = {
        kind: {"schema": {"type": "object", "required": list(fields), "properties": fields}}
        for kind, fields in (("multipart/form-data", form), ("application/json", json))
    } | {kind: {"schema": _BINARY} for kind in raw_types}
    return {"parameters": parameters, "requestBody": {"required": True, "content": content}}


PREDICT_REQUEST = _predict_request({"file": _BINARY}, {"image": _BASE64}, "application/octet-stream")
BATCH_REQUEST = _predict_request(
    {"file": {"type": "array", "items": _BINARY}}, {"images": {"type": "array", "items": _BASE64}}
)


def _parameters(**fields: tuple[str, str]) -> dict[str, Any]:
    """Describe a `parameters` object of the Open Inference Protocol, given each key's type and description."""
    properties = {name: {"type": kind, "description": text} for name, (kind, text) in fields.items()}
    return {"type": "object", "properties": properties}


_TENSOR = {
    "type": "object",
    "required": ["name", "shape", "datatype"],
    "properties": {
        "name": {"const": INPUT_NAME},
        "shape": {"type": "array", "items": {"type": "integer", "minimum": 1}},
        "datatype": {"enum": ["UINT8", "BYTES"]},
        "data": {"type": "array", "items": {}, "description": "Pixels, flat or nested, or image files in base64."},
        "parameters": _parameters(
            binary_data_size=(
                "integer",
                "In place of `data`: how many raw bytes follow the JSON. The header "
                "`Inference-Header-Content-Length` then gives the length of the JSON.",
            )
        ),
    },
}
_OUTPUT = {
    "type": "object",
    "required": ["name"],
    "properties": {
        "name": {"type": "string", "description": "One of the outputs that `/v2/models/{name}` lists."},
        "parameters": _parameters(
            binary_data=("boolean", "Whether this output follows the reply's JSON as raw bytes."),
            classification=("integer", "For `probabilities`: list this many best classes, as `score:index:label`."),
        ),
    },
}
_INFERENCE = {
    "type": "object",
    "required": ["inputs"],
    "properties": {
        "inputs": {"type": "array", "items": _TENSOR, "minItems": 1, "maxItems": 1},
        "outputs": {"type": "array", "items": _OUTPUT},
        "id": {"type": "string"},
        "parameters": _parameters(binary_data_output=("boolean", "The default for each output's `binary_data`.")),
    },
    "examples": [{"inputs": [{"name": INPUT_NAME, "datatype": "BYTES", "shape": [1], "data": [_GREY_PNG]}]}],
}
INFER_REQUEST = {"requestBody": {"required": True, "content": {"application/json": {"schema": _INFERENCE}}}}


class Error(BaseModel):
    error: str = Field(description="What is wrong, and what to do.", examples=["A sentence that names the problem."])


ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Error, "description": "The request cannot be served as it is."},
    "503": {"model": Error, "description": "The server is busy or stopping. Try again after `Retry-After` seconds."},
}


def example_reply(reply: object, media_type: str = "application/json") -> dict[int | str, dict[str, Any]]:
    """Return a route's `responses` with this example, for a reply that has no schema of its own."""
    return {"200": {"content": {media_type: {"example": reply}}}}


def _without_defaults(schema: dict[str, Any]) -> None:
    for field in schema["properties"].values():
        field.pop("default", None)


class Reply(BaseModel):
    # A default only marks a key as optional. A client that took an absent `reject` for false would pass every part.
    model_config = ConfigDict(json_schema_extra=_without_defaults)


class Score(Reply):
    label: str = Field(description="The class that the score is for.")
    score: float = Field(description="The probability of the label. With a `defect_score`, it is not a true chance.")


class Prediction(Score):
    label: str = Field(description="The most likely class. It can be a good class although the image is rejected.")
    top: list[Score] = Field(description="The likeliest classes, the best first.")
    uncertain: bool = Field(
        False,
        description="The label is in doubt: its score is under the threshold, or it is a good class although the image "
        "is rejected. It is false for a sure defect, so never pass a part on this key. Act on `reject`.",
    )
    unfamiliar: bool = Field(False, description="The image is unlike the training images. Absent without that check.")
    reject: bool = Field(
        False,
        description="The key to act on. True if a bad class is too likely, or the image cannot be judged. False only "
        "if it was judged and passed. Absent if the model has no reject rule, which does not mean that it passed.",
    )
    reason: str = Field(
        "",
        description="Why it was rejected: `defect` (for any bad class, whatever its name), `unfamiliar`, "
        "`out_of_range` or `wrong_size`. Else absent.",
    )
    defect_score: float = Field(
        0,
        description="How unlike the good parts the strangest place is, from 0 to 1. It is not a chance: 0.5 is where "
        "the model was set to reject. Absent unless the model learnt from good parts (`kcnn train --good`).",
    )
    where: list[int] = Field(
        [],
        description="The left, top, right and bottom of that place, in the pixels of the upright image as it was sent. "
        "Present only if `defect_score` reaches the reject threshold.",
    )
    out_of_range: bool = Field(
        False, description="Most pixels of a 16-bit or float image are beyond the trained range."
    )
    wrong_size: bool = Field(
        False,
        description="The image has another shape than the training images, or was already cut to the model's region. "
        "Absent unless the training images had one shape, and the model has a region or a reject rule.",
    )
    calibrated: bool = Field(
        True,
        examples=[False],
        description="Present, and false, only if training had no unseen images to fit the scores to. They are then not "
        "chances. Scores that come with a `defect_score` are never chances, even without this key.",
    )


_VERSION = (
    "A short name for this export of the model. Log it to know later which model gave an answer. It is the training "
    "run's name and the first 8 characters of the checksum that `kcnn export` stored in the file. That checksum covers "
    "the network, its weights and its settings, such as thresholds, so it is neither `sha256` nor `weights_sha256`."
)


class Provenance(Reply):
    model: str = Field(description="The name of the model that answered.")
    sha256: str = Field(description="The hash of the model file that answered.")
    version: str = Field("", description=f"{_VERSION} Absent if the file stores no checksum.")
    threshold: float = Field(
        0,
        description="The threshold for rejecting if the request set the reject rule, and otherwise that for "
        "`uncertain`. Absent unless the request set or chose one.",
    )
    id: Any = Field("", description="The request's `id`, as it was sent. Absent if it had none.")


class Predicted(Prediction, Provenance):
    pass


_FILENAME = "The file's name in the form, or null if it was sent without one."


class FilePrediction(Prediction):
    filename: str | None = Field(description=_FILENAME)


class FileError(Error):
    filename: str | None = Field(description=_FILENAME)
    status: int = Field(description="The HTTP status that this file would have got alone.")


class PredictedBatch(Provenance):
    results: list[FilePrediction | FileError] = Field(description="One for each file, in order.")


_SOURCE = {"model": "parts", "sha256": "1f9a92d0…", "version": "run-5c0e71b4"}
_TOP = [{"label": "defect", "score": 0.97}, {"label": "good", "score": 0.03}]
_PREDICTION = {**_TOP[0], "top": _TOP, "uncertain": False, "unfamiliar": False, "reject": True, "reason": "defect"}
PREDICT_REPLY = example_reply(_PREDICTION | _SOURCE)
BATCH_REPLY = example_reply({"results": [{"filename": "part.jpg", **_PREDICTION}], **_SOURCE})


class ModelInfo(BaseModel):
    name: str = Field(description="What a request calls the model.", examples=[_SOURCE["model"]])
    sha256: str = Field(description="The hash of the model file.", examples=[_SOURCE["sha256"]])
    version: str = Field(
        description=f"{_VERSION} If the file stores no checksum, this is the start of `sha256`.",
        examples=[_SOURCE["version"]],
    )
    provenance: dict[str, Any] = Field(
        description="Where the model came from: the names of its `run`, `network` and `data`, the hashes "
        "`weights_sha256` and `data_hash`, the number of training `images`, and how many were `labelled`. "
        "`estimate` is the accuracy that training measured on unseen images, or null: the `mean_class_accuracy`, "
        "its 95% `interval`, and the `count` of those images.",
        examples=[{"run": "run", "network": "compact", "data": "photos", "images": 900, "labelled": 60}],
    )
    provider: str = Field(
        description="What runs the model, in ONNX Runtime's words: the CPU or a GPU.", examples=["CPUExecutionProvider"]
    )
    labels: list[str] = Field(
        description="The classes, in the order of `probabilities`.", examples=[["defect", "good"]]
    )
    recipe: dict[str, Any] = Field(
        description="How the server turns a file into the model's input. You need it only to send pixels to `/v2`.\n\n"
        "- `height`, `width`: the input's size in pixels.\n"
        "- `channels`: 3 for RGB, or 1 for grey.\n"
        "- `fit`: whether to `stretch`, `crop` or `pad` an image of other proportions.\n"
        "- `region`: the left, top, right and bottom of the area to use, as shares of the sides, or null for all.\n"
        "- `levels`: the values that become 0 and 255 in an image of over 8 bits, or null for its type's range.\n"
        "- `background`: the colour of padding and of transparent pixels.\n"
        "- `jpeg_reduction`: a large JPEG may be decoded up to this many times smaller.\n"
        "- `bands`: which of a file's channels to use, counted from 1, if it has extra ones.\n"
        "- `orientation`, `colour_space`, `resample`: an image is turned upright by its EXIF tag, converted to sRGB, "
        "and resized with a bilinear filter that smooths.",
        examples=[Recipe(64, 64).to_dict()],
    )
    threshold: float | None = Field(
        description="An answer that scores under this is flagged as `uncertain`.", examples=[0.8]
    )
    reject: Reject | None = Field(
        description="The model's own reject rule, or null if it has none.",
        examples=[{"classes": ["defect"], "threshold": 0.5}],
    )
    false_rejects: float | None = Field(
        description="The share of good parts that a `--good` model is set to reject.", examples=[0.05]
    )
    calibrated: bool = Field(
        description="Whether the scores were fitted to images that the model had not seen. If so they are chances, "
        "unless the model has `false_rejects`: its scores were fitted to reject that share of good parts."
    )
    outputs: list[str] = Field(
        description="The ONNX file's outputs: `probabilities`, then any of `defect_map` (a grid with "
        "one value for each 16 × 16 pixels of the input, row by row from the top. Higher is more defective, "
        "and -5, 0 and 5 stand for defect scores of about 0.01, 0.5 and 0.99), "
        "`unfamiliarity` (over 1 if the image is unfamiliar) and `embedding` (numbers that are "
        "close for similar images).",
        examples=[["probabilities", "unfamiliarity"]],
    )


class ModelList(BaseModel):
    models: list[ModelInfo] = Field(description="The first is the default.")
    keeps_images: bool = Field(description="Whether the server saves some of the images that it is sent (`--keep`).")
