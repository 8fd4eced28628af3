"""The routes `POST /predict` and `POST /predict/batch`.

Both parse their requests without FastAPI, since a body comes in three formats and counts against the upload memory.
"""

import itertools
from time import perf_counter
from typing import Any, NamedTuple

from fastapi import APIRouter, Request, Response

from kcnn.decision import Decision
from kcnn.errors import KcnnError
from kcnn.serve import options, schemas
from kcnn.serve.errors import status_of
from kcnn.serve.forms import FormPart, is_form, split_form
from kcnn.serve.json_bodies import is_json, read_json
from kcnn.serve.model import ServedModel
from kcnn.serve.replies import json_reply
from kcnn.serve.service import Service, service_of
from kcnn.serve.uploads import Upload

MAX_OTHER_FIELDS = 16
"""A form may have this many fields that are not files."""
FILE_FIELDS = ("file", "files")
"""A field with one of these names is a file even if it has no file name."""

router = APIRouter(tags=["Predict"])


class PredictRequest(NamedTuple):
    """A parsed request: its images, the model and the decision to apply, and how many classes to list."""

    files: list[FormPart]
    model: ServedModel
    decision: Decision
    top: int
    id: Any
    """The client's own name for the request, or None."""

    def provenance(self) -> dict[str, Any]:
        """Return the reply's fields that name the model which answered, and any `id` and threshold of the request."""
        fields: dict[str, Any] = {"model": self.model.name, "sha256": self.model.session.sha256}
        if self.model.session.metadata.version:
            fields["version"] = self.model.version
        if self.decision.requested_threshold is not None:
            fields["threshold"] = self.decision.requested_threshold
        if self.id is not None:
            fields["id"] = self.id
        return fields


@router.post(
    "/predict", response_model=schemas.Predicted, openapi_extra=schemas.PREDICT_REQUEST, responses=schemas.PREDICT_REPLY
)
async def predict(request: Request) -> Response:
    """Classify one image, sent as the raw body, as a file in a form, or in JSON."""
    service = service_of(request)
    with Upload(service, request) as upload:
        parsed = _parse_request(request, upload.headers, await upload.read())
        if len(parsed.files) > 1:
            raise KcnnError(f"/predict takes one image, not {len(parsed.files)}. Send several to /predict/batch.")
        began = perf_counter()
        outcome = await service.engine.submit(parsed.model, [parsed.files[0].content], parsed.decision, parsed.id)[0]
    if isinstance(outcome, KcnnError):
        raise outcome
    reply = json_reply(outcome.prediction(parsed.decision, parsed.top) | parsed.provenance())
    reply.raw_headers.append((b"server-timing", b"predict;dur=%.2f" % (1000 * (perf_counter() - began))))
    return reply


@router.post(
    "/predict/batch",
    response_model=schemas.PredictedBatch,
    openapi_extra=schemas.BATCH_REQUEST,
    responses=schemas.BATCH_REPLY,
)
async def predict_batch(request: Request) -> Response:
    """Classify a form's files, or `images` in JSON. An unreadable file gets an error, and fails no other."""
    service, results = service_of(request), []
    with Upload(service, request) as upload:
        parsed = _parse_request(request, upload.headers, await upload.read())
        futures = service.engine.submit(
            parsed.model, [file.content for file in parsed.files], parsed.decision, parsed.id
        )
        for file, future in zip(parsed.files, futures, strict=True):
            outcome = await future
            if isinstance(outcome, KcnnError):
                results.append({"filename": file.filename, "error": str(outcome), "status": status_of(outcome)})
            else:
                results.append({"filename": file.filename, **outcome.prediction(parsed.decision, parsed.top)})
    return json_reply({"results": results, **parsed.provenance()})


def _parse_request(request: Request, headers: dict[bytes, bytes], body: bytes) -> PredictRequest:
    """Read the files and options of a request."""
    service = service_of(request)
    query = options.from_query(request.scope["query_string"], (*options.OPTIONS, options.ID))
    fields, own_id = options.Options(), None
    content_type = headers.get(b"content-type", b"")
    if is_form(content_type):
        files, fields, own_id = _read_form(service, body, content_type)
    elif is_json(body):
        images, fields, own_id = read_json(body, service.settings.limits.max_queue)
        files = [FormPart("image", None, image) for image in images]
    else:
        files = [FormPart("file", None, body)] if body else []
    if not files:
        raise KcnnError(
            "The request holds no image. Send one as the body, as a file in a multipart form, "
            'or as JSON: {"image": BASE64_OR_DATA_URL}.'
        )
    given = options.combined(query, fields)
    model = service.models.get(options.model_name(given))
    request.scope["kcnn.version"] = model.version
    decision = model.decision_for(options.goal(given))
    return PredictRequest(files, model, decision, options.top_k(given), options.request_id(query, own_id))


def _read_form(
    service: Service, body: bytes, content_type: bytes
) -> tuple[list[FormPart], options.Options, str | None]:
    """Return the files of a form, whatever their fields are called, and the form's options and `id`."""
    max_parts = service.settings.limits.max_queue + MAX_OTHER_FIELDS
    files: list[FormPart] = []
    others: list[FormPart] = []
    for part in itertools.islice(split_form(body, content_type), max_parts + 1):
        # A browser sends a file input that was left empty as a part with no file name and no content.
        is_file = part.field in FILE_FIELDS or part.filename or (part.filename == "" and part.content)
        (files if is_file and part.field not in options.OPTIONS else others).append(part)
    service.engine.check_image_count(len(files))
    if len(others) > MAX_OTHER_FIELDS:
        raise KcnnError(f"The form has over {MAX_OTHER_FIELDS} fields that are not files.")
    if not files:  # Some clients send bytes with no file name.
        unknown = [part for part in others if part.field not in (*options.OPTIONS, options.ID) and part.content]
        files = unknown if len(unknown) == 1 else []
    # A character takes up to four bytes, so a value that is cut here is still refused as too long.
    pairs = [(part.field, part.content[: 5 * options.MAX_LENGTH].decode(errors="replace")) for part in others]
    return files, options.from_fields(pairs), dict(pairs).get(options.ID)
