"""`POST /predict` and `POST /predict/batch`.

They read their own parameters and bodies, which come in three forms and count against the memory for uploads.
"""

import itertools
from time import perf_counter
from typing import Any, NamedTuple

from fastapi import APIRouter, Request, Response

from kcnn.decision import Prediction
from kcnn.errors import KcnnError
from kcnn.metadata import Metadata
from kcnn.serve import forms
from kcnn.serve.errors import status_of
from kcnn.serve.jobs import Answer
from kcnn.serve.json_bodies import is_json, read_json
from kcnn.serve.model import Model
from kcnn.serve.options import (
    DEFAULT_TOP,
    MAX_LENGTH,
    OPTIONS,
    Options,
    from_fields,
    from_query,
    goal_of,
    model_of,
    top_of,
)
from kcnn.serve.replies import Predicted, PredictedBatch, json_reply
from kcnn.serve.service import Service
from kcnn.serve.uploads import Upload
from kcnn.thresholds import Goal

MAX_OTHER_FIELDS = 16
FILE_FIELDS = ("file", "files")

router = APIRouter(tags=["Predict"])
_BINARY = {"type": "string", "format": "binary"}
_BASE64 = {"type": "string", "description": "An image file in base64, or a data URL."}
_PARAMETERS = [
    {
        "name": "top_k",
        "in": "query",
        "description": "How many classes to list.",
        "schema": {"type": "integer", "minimum": 1, "maximum": 999_999_999, "default": DEFAULT_TOP},
    },
    {"name": "model", "in": "query", "description": "By default the first model.", "schema": {"type": "string"}},
    {
        "name": "threshold",
        "in": "query",
        "description": "Flag scores under this as `uncertain`. With `reject`, reject from this probability up.",
        "schema": {"type": "number", "minimum": 0, "maximum": 1},
    },
    {
        "name": "target_precision",
        "in": "query",
        "description": "Or choose the threshold so that this share of the unflagged predictions is right.",
        "schema": {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
    },
    {
        "name": "target_recall",
        "in": "query",
        "description": "Or reject this share of a class, such as `defect=0.95`, or of the classes of `reject`.",
        "schema": {"type": "string"},
    },
    {
        "name": "reject",
        "in": "query",
        "description": "A class that must not be missed. Repeat it to sum the probabilities of several.",
        "schema": {"type": "array", "items": {"type": "string"}},
    },
]


class Asked(NamedTuple):
    """What a request wants to know of each image."""

    model: Model
    metadata: Metadata
    """The model's, with the request's threshold if it sets one."""
    goal: Goal | None
    top: int

    def prediction(self, answer: Answer) -> Prediction:
        return answer.prediction(self.metadata, self.top)

    def provenance(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"model": self.model.name, "sha256": self.model.session.sha256}
        if self.model.session.metadata.version:
            fields["version"] = self.model.version
        if self.goal:
            fields["threshold"] = self.goal.chosen(self.metadata)
        return fields


def _describe(form: dict[str, Any], json: dict[str, Any], *raw_types: str) -> dict[str, Any]:
    content = {
        kind: {"schema": {"type": "object", "required": list(fields), "properties": fields}}
        for kind, fields in (("multipart/form-data", form), ("application/json", json))
    } | {kind: {"schema": _BINARY} for kind in raw_types}
    return {"parameters": _PARAMETERS, "requestBody": {"required": True, "content": content}}


_ONE = _describe({"file": _BINARY}, {"image": _BASE64}, "application/octet-stream")
_MANY = _describe({"file": {"type": "array", "items": _BINARY}}, {"images": {"type": "array", "items": _BASE64}})


@router.post("/predict", response_model=Predicted, openapi_extra=_ONE)
async def predict(request: Request) -> Response:
    """Classify one image, sent as the raw body, as a file in a form, or in JSON."""
    service: Service = request.scope["kcnn.service"]
    with Upload(service, request) as upload:
        asked, files = _parse(request, upload.headers, await upload.read())
        if len(files) > 1:
            raise KcnnError(f"/predict takes one image, not {len(files)}. Send several to /predict/batch.")
        began = perf_counter()
        outcome = await service.engine.submit(asked.model, [files[0].content], asked.metadata)[0]
    if isinstance(outcome, KcnnError):
        raise outcome
    reply = json_reply(asked.prediction(outcome) | asked.provenance())
    reply.raw_headers.append((b"server-timing", b"predict;dur=%.2f" % (1000 * (perf_counter() - began))))
    return reply


@router.post("/predict/batch", response_model=PredictedBatch, openapi_extra=_MANY)
async def predict_batch(request: Request) -> Response:
    """Classify a form's files, or `images` in JSON. A bad image gets an error in its place, and fails no other."""
    service: Service = request.scope["kcnn.service"]
    results = []
    with Upload(service, request) as upload:
        asked, files = _parse(request, upload.headers, await upload.read())
        futures = service.engine.submit(asked.model, [file.content for file in files], asked.metadata)
        for file, future in zip(files, futures, strict=True):
            outcome = await future
            if isinstance(outcome, KcnnError):
                results.append({"filename": file.filename, "error": str(outcome), "status": status_of(outcome)})
            else:
                results.append({"filename": file.filename, **asked.prediction(outcome)})
    return json_reply({"results": results, **asked.provenance()})


def _parse(request: Request, headers: dict[bytes, bytes], body: bytes) -> tuple[Asked, list[forms.Part]]:
    """The options and the files of a request. The options are in the query, the form or the JSON."""
    service: Service = request.scope["kcnn.service"]
    options = from_query(request.scope["query_string"])
    content_type = headers.get(b"content-type", b"")
    if forms.is_form(content_type):
        files, fields = _read_form(service, body, content_type)
        options |= fields
    elif is_json(body):
        images, fields = read_json(body, service.settings.limits.max_queue)
        files = [forms.Part("image", None, image) for image in images]
        options |= fields
    else:
        files = [forms.Part("file", None, body)] if body else []
    if not files:
        raise KcnnError(
            "The request holds no image. Send one as the body, as a file in a multipart form, "
            'or as JSON: {"image": BASE64_OR_DATA_URL}.'
        )
    model = service.models.get(model_of(options))
    request.scope["kcnn.version"] = model.version
    goal = goal_of(options)
    return Asked(model, model.aiming_at(goal) if goal else model.session.metadata, goal, top_of(options)), files


def _read_form(service: Service, body: bytes, content_type: bytes) -> tuple[list[forms.Part], Options]:
    """The files of a form, whatever their fields are called, and its options."""
    most = service.settings.limits.max_queue + MAX_OTHER_FIELDS
    files: list[forms.Part] = []
    others: list[forms.Part] = []
    for part in itertools.islice(forms.parts(body, content_type), most + 1):
        # A browser sends a file input that was left empty as a part with no file name and no content.
        is_file = part.field in FILE_FIELDS or part.filename or (part.filename == "" and part.content)
        (files if is_file else others).append(part)
    service.engine.check_count(len(files))
    if len(others) > MAX_OTHER_FIELDS:
        raise KcnnError(f"The form has over {MAX_OTHER_FIELDS} fields that are not files.")
    if not files:  # Some clients send bytes with no file name.
        unknown = [part for part in others if part.field not in OPTIONS and part.content]
        files = unknown if len(unknown) == 1 else []
    # A character takes up to four bytes, so a value that is cut here is still too long.
    return files, from_fields(
        [(part.field, part.content[: 5 * MAX_LENGTH].decode(errors="replace")) for part in others]
    )
