"""When and where a client tries a call again, and what it raises once it gives up."""

import random
import time
from typing import Any

import grpc

from believer.deploy.errors import DeadlineExceeded, ServingError, Unavailable, from_status

# What a try can end in that `Attempts.pause_after` has a verdict on.
FAILURES = (grpc.RpcError, grpc.FutureTimeoutError, TimeoutError, Unavailable)


class StreamEnded(grpc.RpcError):
    """A stream's status, in the form of a failed call's."""

    def __init__(self, code: grpc.StatusCode, details: str) -> None:
        self.code, self.details = lambda: code, lambda: details


def stream_ended(code: grpc.StatusCode, details: str) -> Exception:
    if code is grpc.StatusCode.OK:
        return Unavailable("the server ended the stream")
    if code is grpc.StatusCode.INTERNAL:  # What gRPC may call a write to a dead connection.
        code = grpc.StatusCode.UNAVAILABLE
    return StreamEnded(code, details)


class Route:
    """The addresses of a server's replicas, and which of them calls go to now."""

    def __init__(self, addresses: list[str]) -> None:
        self.addresses = addresses
        self.current = 0


class Attempts:
    """The tries of one call: it is repeated while the server is unavailable, up to a deadline."""

    _failures = 0
    _outage: ServingError | None = None

    def __init__(self, route: Route, timeout: float) -> None:
        self.replica = route.current  # Where the next try goes.
        self._route = route
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout

    def remaining(self) -> float:
        return max(self._deadline - time.monotonic(), 0.0)

    def pause_after(self, failure: Exception) -> float:
        """Seconds to wait before the next try. Raises a typed error if there should be none."""
        error = self._typed(failure)
        if isinstance(error, DeadlineExceeded):
            raise self._outage or error from None
        if not isinstance(error, Unavailable):
            raise error from None
        self._outage = error
        route = self._route
        if route.current == self.replica:  # Otherwise another call has already moved on.
            route.current = (self.replica + 1) % len(route.addresses)
        self.replica = route.current
        self._failures += 1
        rounds, within_round = divmod(self._failures, len(route.addresses))
        # The second round is at once, since an idle stream may simply have been closed. Jitter
        # keeps the clients of a dead replica from returning together.
        pause = 0.0
        if rounds > 1 and not within_round:
            pause = min(0.005 * 2 ** min(rounds, 7), 0.5) * random.uniform(0.5, 1.0)
        if pause >= self.remaining():
            raise error from None
        return pause

    def _typed(self, failure: Any) -> ServingError:
        if isinstance(failure, ServingError):
            return failure
        address = self._route.addresses[self.replica]
        code = failure.code() if isinstance(failure, grpc.RpcError) else None
        if code in (None, grpc.StatusCode.DEADLINE_EXCEEDED) or not self.remaining():
            return DeadlineExceeded(f"no reply from {address} in {self._timeout:g} s")
        details = failure.details() or ""
        if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
            if "last error" not in details:
                return Unavailable(f"{address} is unavailable: {details}")
            cause = details.rpartition("last error: ")[2].removeprefix("UNKNOWN: ")
            return Unavailable(
                f"cannot reach {address} ({cause[:160]}): is `believer serve` running "
                "there, with the same TLS settings?"
            )
        if code is grpc.StatusCode.UNIMPLEMENTED:
            return ServingError(
                f"{address} is a gRPC server, but not `believer serve`, or is too old for this call"
            )
        return from_status(failure.code().value[0], details)
