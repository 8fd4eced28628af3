"""Read images from JSON: `{"image": ...}` or `{"images": [...]}`, each in base64 or as a data URL."""

import base64
import json
import re
from typing import Annotated, Any

from pydantic import BaseModel, Field, StrictFloat, StrictInt, ValidationError

from kcnn.errors import KcnnError, TooLargeError
from kcnn.serve.options import ID, MAX_LENGTH, MAX_VALUES, OPTIONS, Options, from_fields

MAX_OTHER_VALUES = 1000
"""A body may hold about this many values besides its images."""
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s{0,64}[{\[]")
_DATA_URL = re.compile(rb"\s{0,64}data:[^,]{0,256};base64,", re.IGNORECASE)
_OWN_KEY = re.compile(rf'"(images?|{"|".join(OPTIONS)})"'.encode())
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
Text = Annotated[str, Field(max_length=MAX_LENGTH)]


class JsonBody(BaseModel, extra="allow"):
    """The JSON body of a predict request: its images and its options."""

    image: bytes | None = None
    images: Annotated[list[bytes], Field(fail_fast=True)] = []
    top_k: Text | StrictInt | None = None
    model: Text | None = None
    threshold: Text | StrictFloat | None = None
    target_precision: Text | StrictFloat | None = None
    target_recall: Text | StrictFloat | None = None
    reject: Text | Annotated[list[Text], Field(fail_fast=True, max_length=MAX_VALUES)] | None = None


def is_json(body: bytes) -> bool:
    """Recognise JSON by its first character, since `curl -d` and `fetch` send it under other content types."""
    return _JSON_START.match(body) is not None


def read_json(body: bytes, max_images: int) -> tuple[list[bytes], Options, Any]:
    """Return the image files, the options and any `id` in a JSON body."""
    # A long text is quick to parse, but millions of small values are not. An image takes up to two commas.
    if body.count(b",") > 2 * max_images + MAX_OTHER_VALUES:
        raise TooLargeError(f"The JSON has too many values. It may hold {max_images} images (--max-queue), in base64.")
    try:
        fields = JsonBody.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        raise KcnnError(
            f'Bad JSON request: {describe_first_error(error)}. Send {{"image": BASE64_OR_DATA_URL}}.'
        ) from None
    files = [] if fields.image is None else [from_base64(fields.image, "image")]
    files += [from_base64(text, f"images[{index}]") for index, text in enumerate(fields.images)]
    _refuse_repeated_keys(body)
    pairs = other_fields(fields)
    for name in OPTIONS:
        if (given := getattr(fields, name)) is not None:
            pairs += [(name, str(value)) for value in (given if isinstance(given, list) else [given])]
    return files, from_fields(pairs), (fields.model_extra or {}).get(ID)


def other_fields(parsed: BaseModel) -> list[tuple[str, str]]:
    """Return the fields that the parsed object does not declare, each with its value as text."""
    extra = parsed.model_extra or {}
    return [
        (name, json.dumps(value) if isinstance(value, dict | list) else str(value)) for name, value in extra.items()
    ]


def _refuse_repeated_keys(body: bytes) -> None:
    """Raise KcnnError if valid JSON has two images or two options under one key. The parser keeps only the last."""
    keys = _OWN_KEY.findall(body)
    if len(keys) > len(set(keys)):  # Only then is the slower parser needed, to tell an inner key from an outer one.
        names = [name for name, _ in json.loads(body, object_pairs_hook=list, parse_int=str)]
        if repeated := [name for name in JsonBody.model_fields if names.count(name) > 1]:
            raise KcnnError(f"The JSON has {repeated[0]} twice. Give it once, with a list if it has several values.")


def describe_first_error(error: ValidationError) -> str:
    """Return the first validation error as `field.path: message`, without quoting the input."""
    fault = error.errors(include_input=False)[0]
    # The location also names the member of a union that was tried, such as `constrained-str` or `list[int]`.
    path = ".".join(part for part in map(str, fault["loc"]) if part.replace("_", "").isalnum())
    return f"{path or 'body'}: {fault['msg']}"


def from_base64(text: bytes, name: str) -> bytes:
    """Decode either base64 alphabet. Line breaks, padding and a data URL's prefix are optional. Errors cite `name`."""
    if prefix := _DATA_URL.match(text):
        text = text[prefix.end() :]
    text = text.translate(_FROM_URL_SAFE, b" \t\r\n")
    try:
        return base64.b64decode(text + b"=" * (-len(text) % 4), validate=True)
    except ValueError:
        raise KcnnError(
            f"{name} must be an image file's content in base64, or a base64 data URL. "
            "The server fetches no URL and opens no path."
        ) from None
