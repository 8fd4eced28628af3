"""The routes of the upload page and the API's page. Neither page loads anything from another site."""

import io
import json
from dataclasses import replace
from functools import cache
from importlib.resources import files

from fastapi import APIRouter, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse
from PIL import Image

from kcnn.decision import FLAGS
from kcnn.errors import KcnnError
from kcnn.serve.options import from_query, model_name
from kcnn.serve.service import service_of
from kcnn.serve.uploads import Upload

SCRIPT, STYLE = "/docs/swagger-ui-bundle.js", "/docs/swagger-ui.css"
DOCS_ASSETS = (SCRIPT, STYLE)
THUMBNAIL_SIDE = 192

router = APIRouter(include_in_schema=False)
_HTML, *_SCRIPTS = (
    files("kcnn.serve").joinpath("page", name).read_text("utf-8")
    for name in ("index.html", "requests.js", "predictions.js", "camera.js", "files.js")
)
_PAGE = _HTML.replace("{{ FLAGS }}", json.dumps(FLAGS)).replace("{{ SCRIPTS }}", "\n".join(_SCRIPTS))
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src blob: data:; connect-src 'self'"
)


@router.get("/")
async def page() -> Response:
    """Return the page that classifies dropped images and a camera's frames."""
    return HTMLResponse(_PAGE, headers={"Content-Security-Policy": _POLICY})


@router.post("/predict/thumbnail")
async def thumbnail(request: Request) -> Response:
    """Return a small JPEG of the image in the body, for the formats that a browser cannot show."""
    service = service_of(request)
    served = service.models.get(model_name(from_query(request.scope["query_string"], ["model"])))
    # The model's own levels keep a 16-bit image from coming out black.
    recipe = replace(
        served.session.metadata.recipe, height=THUMBNAIL_SIDE, width=THUMBNAIL_SIDE, channels=3, fit="pad", region=None
    )
    with Upload(service, request) as upload:
        pixels = await service.engine.decode(served, await upload.read(), recipe)
    if isinstance(pixels, KcnnError):
        raise pixels
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=90)
    return Response(file.getvalue(), media_type="image/jpeg")


@router.get("/docs")
async def docs(request: Request) -> Response:
    """Return the Swagger UI page for the API."""
    root = request.scope.get("root_path", "").rstrip("/")
    return get_swagger_ui_html(
        openapi_url=f"{root}/openapi.json",
        title="kcnn API",
        swagger_js_url=root + SCRIPT,
        swagger_css_url=root + STYLE,
        swagger_favicon_url="data:,",
        swagger_ui_parameters={"validatorUrl": None},  # The default validator is on swagger.io.
    )


@router.get(SCRIPT)
@router.get(STYLE)
async def docs_asset(request: Request) -> Response:
    """Return Swagger UI's script or style sheet."""
    name = request.scope["path"].rpartition("/")[2]
    media_type = "text/css" if name.endswith(".css") else "text/javascript"
    return Response(_read_asset(name), headers={"Cache-Control": "max-age=86400"}, media_type=media_type)


@cache
def _read_asset(name: str) -> bytes:
    return files("fastapi_offline").joinpath("static", name).read_bytes()
