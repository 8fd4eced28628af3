"""A network stream, through PyAV."""

import ssl
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from socket import create_connection
from typing import Any
from urllib.parse import urlsplit

from kcnn.errors import ImageError, KcnnError, needs_extra
from kcnn.video.addresses import display_name
from kcnn.video.connection import Arrival, LostError
from kcnn.video.decoding import Decoder

OPEN_SECONDS = 15
READ_SECONDS = 5
"""A stream that sends no picture for this long is taken as lost."""
_TLS_PORTS = {"https": 443, "rtsps": 322, "rtmps": 443}


class Stream:
    """An open stream. An encrypted one must show a certificate that the system trusts, or that `certificate` does."""

    def __init__(self, address: str, certificate: Path | None) -> None:
        with needs_extra("video"):
            import av
        options = {"rtsp_flags": "prefer_tcp", "tls_verify": "1"}  # UDP loses packets.
        if trusted := certificate or ssl.get_default_verify_paths().cafile:
            options["ca_file"] = str(trusted)
        if certificate and (name := _self_signed_name(address, certificate)):
            options["verifyhost"] = name  # A camera's own certificate names its model, and not its address.
        # Every address gets all the options, since a plain one may redirect to an encrypted one.
        warnings.filterwarnings("ignore", category=av.error.UnusedOptionWarning, module=Decoder.__module__)
        try:
            self._decoder = Decoder(address, container_options=options, timeout=(OPEN_SECONDS, READ_SECONDS))
        except ImageError as error:
            raise LostError(str(error).capitalize()) from None
        except av.FFmpegError as error:
            raise LostError(_distrust(address, certificate) or _reason(error)) from None
        if address.startswith("http") and (self._decoder.stream.frames or self._decoder.container.duration):
            self.close()
            raise KcnnError(f"{display_name(address)} is a file, not a live stream. Download it, and give its path.")

    def arrivals(self) -> Iterator[Arrival]:
        decoder, deadline = self._decoder, time.monotonic() + OPEN_SECONDS
        with suppress(decoder.error):
            for packet in decoder.container.demux():
                if time.monotonic() > deadline or not packet.size:  # Sound may go on after the picture has stopped.
                    break
                if packet.stream_index == decoder.stream.index:
                    for frame, origin, damaged in decoder.decode(packet):
                        deadline = time.monotonic() + READ_SECONDS
                        yield Arrival(origin.arrived, partial(decoder.pixels, frame), damaged)
        raise LostError("It answers, but sends no picture that can be decoded.")

    def close(self) -> None:
        with suppress(self._decoder.error):
            self._decoder.container.close()


def _reason(error: Exception) -> str:
    """Return FFmpeg's reason for a failed connection, with advice, and without the address."""
    reason = str(getattr(error, "strerror", "")).replace("Immediate exit requested", "No answer came")
    if "401" in reason or "403" in reason:
        return f"{reason}. Check the user name and the password."
    return f"{reason}. Check the address, and that the camera is on."


def _distrust(address: str, certificate: Path | None) -> str | None:
    """Return why the server's certificate is not trusted, or None if that is not the fault. FFmpeg does not say."""
    try:
        _servers_certificate(address, ssl.create_default_context(cafile=certificate))
    except ssl.SSLCertVerificationError as error:
        advice = (
            "It is not the one in --certificate" if certificate else "Give the camera's own with --certificate FILE"
        )
        return f"Its certificate is not trusted ({error.verify_message.rstrip('.')}). {advice}."
    except (OSError, ValueError):
        return None
    return None


def _self_signed_name(address: str, certificate: Path) -> str | None:
    """Return the name in the server's certificate, if that is self-signed and is trusted by the file `certificate`."""
    context = ssl.create_default_context(cafile=certificate)
    context.check_hostname = False
    with suppress(OSError, ValueError):
        shown = _servers_certificate(address, context)
        if shown and shown["issuer"] == shown["subject"]:
            fields = [*shown.get("subjectAltName", ()), *chain(*shown["subject"])]
            return next((value for kind, value in fields if kind in ("DNS", "commonName")), None)
    return None


def _servers_certificate(address: str, context: ssl.SSLContext) -> Any:
    """Connect to an encrypted address, and return the certificate that `context` accepts. Return None for any other."""
    if (parts := urlsplit(address)).scheme not in _TLS_PORTS or not parts.hostname:
        return None
    with (
        create_connection((parts.hostname, parts.port or _TLS_PORTS[parts.scheme]), READ_SECONDS) as plain,
        context.wrap_socket(plain, server_hostname=parts.hostname) as encrypted,
    ):
        return encrypted.getpeercert()
