"""Downloading files with the Hugging Face hub's client, with short retries and with advice for each failure."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import httpx2
import huggingface_hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]
from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars

from kcnn.errors import KcnnError

log = logging.getLogger(__name__)

RETRY_SECONDS = 15
"""Retries stop after this long. By itself, the client would wait out a rate limit five times, or 23 minutes."""
TRIES = 3
BUSY = {408, 429, 500, 502, 503, 504}
"""The client would sleep and retry after a reply with one of these statuses."""


class _BusyError(Exception):
    """The server replied with a `BUSY` status, and asked for a wait of `seconds`, which may be 0."""

    def __init__(self, response: httpx2.Response) -> None:
        limit, after = parse_ratelimit_headers(response.headers), response.headers.get("Retry-After", "")
        self.status = response.status_code
        self.seconds = limit.reset_in_seconds if limit and not limit.remaining else int(after) if after.isdigit() else 0


def download_file(model: str, name: str, revision: str | None) -> Path | None:
    """Download one file of a model, and return its path in the hub's cache, or None if the model has no such file."""
    started, attempt = time.monotonic(), 0
    while True:
        attempt += 1
        try:
            return _download(model, name, revision)
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:  # The client raises its HTTP library's errors as well as its own.
            wait = max(attempt, error.seconds if isinstance(error, _BusyError) else 0)
            transient = isinstance(error, _BusyError | httpx2.NetworkError | httpx2.RemoteProtocolError)
            if not transient or attempt == TRIES or time.monotonic() + wait > started + RETRY_SECONDS:
                raise KcnnError(f"{model} cannot be downloaded: {_advice(model, error)}") from error
            if isinstance(error, _BusyError):
                log.info("%s is busy (HTTP %d). Trying again in %d s.", host(), error.status, wait)
            time.sleep(wait)


def host() -> str:
    """Return the host name of the hub, or of the mirror in `HF_ENDPOINT`."""
    return httpx2.URL(constants.ENDPOINT).host


def _download(model: str, name: str, revision: str | None) -> Path:
    hide_bars = not (sys.stderr.isatty() or are_progress_bars_disabled())
    with _raising_when_busy(), disable_progress_bars() if hide_bars else nullcontext():
        # This request fails at once if the network does not answer. The download would wait for six minutes.
        huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(model, name, revision=revision))
        return Path(huggingface_hub.hf_hub_download(model, name, revision=revision))


def _advice(model: str, error: Exception) -> str:
    """Return the reason that a download failed, and what the user can do about it."""
    page = f"{constants.ENDPOINT}/{model}"
    by_hand = f"copy the files of {page} to DIR/{model} and set KCNN_MODELS=DIR"
    match error:
        case _BusyError(status=429):
            when = f"in {error.seconds} seconds" if error.seconds else "later"
            return f"{host()} limits this address's requests (HTTP 429). Try again {when}, or set HF_TOKEN for more."
        case _BusyError():
            return f"{host()} is out of order (HTTP {error.status}). Try again later."
        case errors.GatedRepoError():
            return f"it is gated. Ask for access at {page}, then set HF_TOKEN or run `hf auth login`."
        case errors.RevisionNotFoundError():
            return f"{host()} lacks the revision that kcnn was measured with. To use another, {by_hand}."
        case errors.HfHubHTTPError() if "Invalid credentials" in str(error):
            return f"{host()} refuses your token. Renew HF_TOKEN, or remove it and run `hf auth logout`."
        case errors.HfHubHTTPError() if error.response.status_code in (401, 404):  # 401 hides private models.
            return f"{host()} has no such model. Check its spelling. If it is private, set HF_TOKEN."
        case errors.HfHubHTTPError():
            return f"{host()} refuses it (HTTP {error.response.status_code}). Check the proxy, or {by_hand}."
        case errors.OfflineModeIsEnabled():
            return f"HF_HUB_OFFLINE is set, and this machine does not have it. Unset that, or {by_hand}."
        case httpx2.TransportError():
            return f"{host()} cannot be reached ({str(error) or 'no answer'}). Check the network, or {by_hand}."
        case errors.LocalEntryNotFoundError():
            return f"something other than {host()} answered. Check the proxy and HF_ENDPOINT, or {by_hand}."
        case OSError() if error.strerror:
            return f"{constants.HF_HUB_CACHE} cannot be written ({error.strerror}). Set HF_HOME to another folder."
    return f"{' '.join(str(error).split()).rstrip('.')}. Try again, or {by_hand}."


@contextmanager
def _raising_when_busy() -> Iterator[None]:
    """Make the hub's client raise `_BusyError` during the block, where it would otherwise sleep and retry."""

    def interrupt(response: httpx2.Response) -> None:
        if response.status_code in BUSY:
            raise _BusyError(response)

    hooks = huggingface_hub.get_session().event_hooks["response"]
    hooks.append(interrupt)
    # Xet downloads go through a client of their own, which would retry in silence for minutes.
    without_xet, constants.HF_HUB_DISABLE_XET = constants.HF_HUB_DISABLE_XET, True
    try:
        yield
    finally:
        hooks.remove(interrupt)
        constants.HF_HUB_DISABLE_XET = without_xet
