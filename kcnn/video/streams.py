"""A network stream, through PyAV."""

import ssl
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from socket import create_connection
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
    with suppress(OSError, ValueError):
        if (parts := urlsplit(address)).scheme in _TLS_PORTS and parts.hostname:
            context, place = ssl.create_default_context(cafile=certificate), parts.port or _TLS_PORTS[parts.scheme]
            try:
                with create_connection((parts.hostname, place), READ_SECONDS) as plain:
                    context.wrap_socket(plain, server_hostname=parts.hostname).close()
            except ssl.SSLCertVerificationError as error:
                reason = error.verify_message.rstrip(".")
                return f"Its certificate is not trusted ({reason}). Give the camera's own with --certificate FILE."
    return None
