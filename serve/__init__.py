"""The HTTP server: `create_app` for an ASGI server of your own, and the `Limits` that it keeps to."""

import importlib
from typing import TYPE_CHECKING, Any

from kcnn.serve.settings import Limits

if TYPE_CHECKING:
    from kcnn.serve.app import create_app

__all__ = ["Limits", "create_app"]


def __getattr__(name: str) -> Any:
    """Import `create_app` on first use, so that the command line and the supervisor never load FastAPI."""
    if name == "create_app":
        return importlib.import_module("kcnn.serve.app").create_app
    raise AttributeError(f"module 'kcnn.serve' has no attribute {name!r}")
