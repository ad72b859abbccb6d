"""What can go wrong in serving. The same types are raised in process and across the network."""

import logging

from grpc import StatusCode

from believer.errors import BelieverError


class ModelError(BelieverError):
    """A model file is missing or damaged, or is not one that this version can run."""


class ServingError(BelieverError):
    """A request failed. `code` is its gRPC status."""

    code = StatusCode.INTERNAL


class InvalidRequest(ServingError):
    """The request is malformed, or holds a value that the model cannot take. Nothing changed."""

    code = StatusCode.INVALID_ARGUMENT


class NotFound(ServingError):
    """There is no such model, or the session is unknown, closed or expired."""

    code = StatusCode.NOT_FOUND


class OutOfOrder(ServingError):
    """The step does not follow from the last one that was taken."""

    code = StatusCode.FAILED_PRECONDITION


class StepConflict(ServingError):
    """A step with this number was already taken, with other contents."""

    code = StatusCode.ALREADY_EXISTS


class Overloaded(ServingError):
    """A limit of the server was reached."""

    code = StatusCode.RESOURCE_EXHAUSTED


class Unauthenticated(ServingError):
    """The bearer token is missing or wrong."""

    code = StatusCode.UNAUTHENTICATED


class Unavailable(ServingError):
    """The server or its store cannot be reached. A step may or may not have been taken."""

    code = StatusCode.UNAVAILABLE


class DeadlineExceeded(ServingError):
    """No reply came in time. A step may or may not have been taken."""

    code = StatusCode.DEADLINE_EXCEEDED


def unknown_session() -> NotFound:
    return NotFound("the session is unknown, closed or expired: open a new one")


def internal_error() -> ServingError:
    return ServingError("internal error: see the server's log")


def as_refusal(error: Exception) -> ServingError:
    """What a client is told of `error`. It holds no traceback, and so no request."""
    if isinstance(error, ServingError):
        error.__context__ = None
        return error.with_traceback(None)
    logging.getLogger("believer.serve").error("a call failed", exc_info=error)
    return internal_error()


_BY_NUMBER = {kind.code.value[0]: kind for kind in ServingError.__subclasses__()}


def from_status(number: int, message: str) -> ServingError:
    """The error that a numeric gRPC status stands for."""
    return _BY_NUMBER.get(number, ServingError)(message)
