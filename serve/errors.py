"""The errors that a request can get, and their HTTP statuses."""

from kcnn.errors import KcnnError, TooLargeError


class RequestError(KcnnError):
    """An error that is sent to the client with the HTTP status `status`."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def status_of(error: KcnnError) -> int:
    """Return the HTTP status for `error`. An error that names no status is the client's fault."""
    if isinstance(error, RequestError):
        return error.status
    return 413 if isinstance(error, TooLargeError) else 400


def busy_error(reason: str) -> RequestError:
    """Return the 503 error that asks a client to try again, for a `reason` such as "its queue is full"."""
    return RequestError(503, f"The server is busy: {reason}. Try again in a second.")


def internal_error() -> RequestError:
    return RequestError(500, "The server failed on this request. Its log has the cause.")


def gpu_lost_error() -> RequestError:
    return RequestError(503, "The server's GPU has failed, and its log has the cause. Send requests to another server.")
