"""`POST /predict` and `POST /predict/batch`.

They read their own parameters and bodies: FastAPI's general machinery for that would take longer than the model.
"""

import itertools
import re
from time import perf_counter
from typing import Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response

from kcnn.classifier import prediction
from kcnn.errors import KcnnError
from kcnn.serve import forms
from kcnn.serve.errors import status_of
from kcnn.serve.models import Model
from kcnn.serve.replies import Predicted, PredictedBatch, json_reply
from kcnn.serve.service import Service
from kcnn.serve.uploads import Upload

DEFAULT_TOP = 5
MAX_OTHER_FIELDS = 16
FILE_FIELDS = ("file", "files")

router = APIRouter(tags=["Predict"])
_BINARY = {"type": "string", "format": "binary"}
_PARAMETERS = [
    {
        "name": "top_k",
        "in": "query",
        "description": "How many classes to list.",
        "schema": {"type": "integer", "minimum": 1, "maximum": 999_999_999, "default": DEFAULT_TOP},
    },
    {"name": "model", "in": "query", "description": "By default the first model.", "schema": {"type": "string"}},
]


def _describe(file: dict[str, Any], *raw_types: str) -> dict[str, Any]:
    form = {"type": "object", "required": ["file"], "properties": {"file": file}}
    content = {"multipart/form-data": {"schema": form}} | {kind: {"schema": _BINARY} for kind in raw_types}
    return {"parameters": _PARAMETERS, "requestBody": {"required": True, "content": content}}


@router.post("/predict", response_model=Predicted, openapi_extra=_describe(_BINARY, "application/octet-stream"))
async def predict(request: Request) -> Response:
    """Classify one image, sent as the raw body or as the multipart field `file`."""
    service: Service = request.scope["kcnn.service"]
    with Upload(service, request) as upload:
        model, top, files = _parse(service, request, upload, await upload.read())
        if len(files) > 1:
            raise KcnnError(f"/predict takes one image, not {len(files)}. Send several to /predict/batch.")
        began = perf_counter()
        scores = await service.engine.submit(model, [files[0].content])[0]
    if isinstance(scores, KcnnError):
        raise scores
    result = prediction(scores, model.session.metadata, top)
    result["model"], result["sha256"] = model.name, model.session.sha256
    reply = json_reply(result)
    reply.raw_headers.append((b"server-timing", b"predict;dur=%.2f" % (1000 * (perf_counter() - began))))
    return reply


@router.post(
    "/predict/batch", response_model=PredictedBatch, openapi_extra=_describe({"type": "array", "items": _BINARY})
)
async def predict_batch(request: Request) -> Response:
    """Classify each multipart field named `file`. A bad image gets an error in its place, and fails no other."""
    service: Service = request.scope["kcnn.service"]
    results = []
    with Upload(service, request) as upload:
        model, top, files = _parse(service, request, upload, await upload.read())
        for file, future in zip(files, service.engine.submit(model, [file.content for file in files]), strict=True):
            scores = await future
            if isinstance(scores, KcnnError):
                results.append({"filename": file.filename, "error": str(scores), "status": status_of(scores)})
            else:
                results.append({"filename": file.filename, **prediction(scores, model.session.metadata, top)})
    return json_reply({"results": results, "model": model.name, "sha256": model.session.sha256})


def _parse(service: Service, request: Request, upload: Upload, body: bytes) -> tuple[Model, int, list[forms.Part]]:
    """The model, `top_k` and the files of a request. The first two are query parameters or form fields."""
    query = request.scope["query_string"]
    options = dict(parse_qsl(query.decode(errors="replace"), keep_blank_values=True)) if query else {}
    content_type = upload.headers.get(b"content-type", b"")
    if forms.is_form(content_type):
        files = []
        most = service.settings.limits.max_queue + MAX_OTHER_FIELDS
        parts = list(itertools.islice(forms.parts(body, content_type), most + 1))
        for part in parts:
            if part.field in FILE_FIELDS:
                files.append(part)
            elif part.filename is None:
                options[part.field] = part.content[:256].decode(errors="replace")
            else:
                raise KcnnError(f"The form has a file in the field {part.field!r}. Name the field 'file'.")
        service.engine.check_count(len(files))
        if len(parts) - len(files) > MAX_OTHER_FIELDS:
            raise KcnnError(f"The form has over {MAX_OTHER_FIELDS} fields that are not named 'file'.")
    else:
        files = [forms.Part("file", None, body)] if body else []
    if not files:
        raise KcnnError("The request holds no image. Send one as the body, or as the multipart field 'file'.")
    top = options.get("top_k")
    if top is not None and not re.fullmatch(r"[1-9][0-9]{0,8}", top):
        raise KcnnError(f"top_k must be a positive whole number, not {top!r}.")
    return service.models.get(options.get("model")), int(top or DEFAULT_TOP), files
