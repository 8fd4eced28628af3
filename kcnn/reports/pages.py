"""Self-contained HTML pages, with their pictures embedded. Templates escape all text."""

import base64
import functools
import io
import re
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup
from PIL import Image

from kcnn.errors import KcnnError
from kcnn.files import atomic
from kcnn.images.geometry import Pixels
from kcnn.text import counted, percent, score_percent


def render(template: str, **values: Any) -> str:
    """Fill in a template and return the HTML. `template` is a package and a file in it: `kcnn.reports/eval.html`."""
    return _environment().get_template(template).render(values)


def write_page(path: Path, template: str, **values: Any) -> None:
    """Fill in a template, as `render` does, and write the page atomically."""
    with atomic(path) as temporary:
        temporary.write_text(render(template, **values), encoding="utf-8", errors="backslashreplace")


def check_replaceable(path: Path, command: str) -> None:
    """Raise KcnnError if `path` holds anything but an earlier page from the same command."""
    if path.is_file():
        with path.open("rb") as file:
            if f'<meta name="generator" content="kcnn {command}">'.encode() in file.read(1024):
                return
    if path.exists():
        raise KcnnError(f"{path} exists, and is not a page that `kcnn {command}` wrote. Choose another name.")


def breakable(name: str) -> Markup:
    """Return a name as HTML that may wrap after an underscore or a slash, so that no word is split."""
    return Markup("<wbr>").join(re.split(r"(?<=[_/])", name))


def whole_flags(text: str) -> Markup:
    """Return text as HTML in which no line breaks inside a flag such as `--target-recall`."""
    parts = re.split(r"(?<!\S)(--[\w-]+(?: int8)?)", text)
    return Markup().join(Markup("<code>{}</code>").format(part) if k % 2 else part for k, part in enumerate(parts))


def as_image(pixels: Pixels) -> Image.Image:
    """Convert grey or RGB pixels [H, W, C] to a PIL image."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def thumbnail(pixels: Pixels, side: int = 128) -> Image.Image:
    image = as_image(pixels)
    image.thumbnail((side, side))
    return image


def encoded(image: Image.Image, format: str) -> bytes:
    """Return the bytes of the image as a file in `format`, such as "png" or "jpeg"."""
    file = io.BytesIO()
    image.save(file, format, quality=90)
    return file.getvalue()


def data_url(image: Image.Image, format: str = "png") -> str:
    return f"data:image/{format};base64,{base64.b64encode(encoded(image, format)).decode()}"


@functools.cache
def _environment() -> Environment:
    """Return the one Jinja environment, which compiles each template only once."""
    environment = Environment(
        loader=FunctionLoader(_template_text),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "score": score_percent, "counted": counted, "number": "{:,}".format}
    environment.filters |= {"url": data_url, "significant": lambda value: f"{float(f'{value:.2g}'):g}"}
    environment.filters |= {"breakable": breakable, "tail": lambda name: breakable("/".join(Path(name).parts[-2:]))}
    environment.filters["flags"] = whole_flags
    return environment


def _template_text(template: str) -> str:
    package, _, name = template.partition("/")
    return files(package).joinpath(name).read_text(encoding="utf-8")
