"""What surrounds every RPC: authentication, parsing, and errors as status codes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import grpc
from google.protobuf import any_pb2
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from sonolock.core.errors import InvalidInputError, LimitError, SonolockError
from sonolock.server.logs import log
from sonolock.server.metrics import Metrics
from sonolock.server.parsing import parse
from sonolock.server.security import Access, Caller, Context, metadata_of
from sonolock.v1 import tracking_pb2 as pb
from sonolock.wire.errors import code_of
from sonolock.wire.transport import SESSION_KEY

R = TypeVar("R", bound=Message)

SERVICE = pb.DESCRIPTOR.services_by_name["TrackingService"]
WRITE_TIMEOUT_S = 5.0
_MAX_DETAIL = 600  # escaped, twice, it must fit the 8 kB that clients allow for metadata
_REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)
# On the wire a unary request is a stream of one. Reading it ourselves lets a stranger be refused
# before its message is taken in.
_HANDLERS: dict[bool, Callable[..., Any]] = {
    False: grpc.stream_unary_rpc_method_handler,
    True: grpc.stream_stream_rpc_method_handler,
}


@dataclass(frozen=True)
class Call(Generic[R]):
    """One RPC by a known caller. A unary one has its `request`; a stream is read with `read`."""

    context: Context
    caller: Caller
    session_id: str
    request: R

    async def admit(self) -> None:
        """Send the headers, which tell the client that its stream was not refused."""
        await self.context.send_initial_metadata(((SESSION_KEY, self.session_id),))

    async def read(self) -> R | None:
        """Return the next request, or None at the end."""
        data = await self.context.read()
        return parse(type(self.request), data) if isinstance(data, bytes) else None

    async def write(self, response: Message | bytes) -> None:
        try:
            async with asyncio.timeout(WRITE_TIMEOUT_S):
                await self.context.write(response)
        except TimeoutError:
            raise LimitError(f"the client read no answer for {WRITE_TIMEOUT_S:g} s") from None


def add_service(
    server: grpc.aio.Server, servicer: object, access: Access, metrics: Metrics
) -> None:
    """Serve each method of the .proto by the servicer's method of the same name."""
    handlers = {
        method.name: _HANDLERS[method.server_streaming](
            _guarded(method, getattr(servicer, method.name), access, metrics),
            response_serializer=_serialize,
        )
        for method in SERVICE.methods
    }
    generic = grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)
    server.add_generic_rpc_handlers([generic])


def _guarded(
    method: MethodDescriptor,
    handle: Callable[[Call[Any]], Awaitable[Message | None]],
    access: Access,
    metrics: Metrics,
) -> Callable[[Any, Context], Awaitable[Message | None]]:
    kind = GetMessageClass(method.input_type)

    async def guarded(_: object, context: Context) -> Message | None:
        code = grpc.StatusCode.CANCELLED
        try:
            caller = access.identify(context)
            call = Call(context, caller, metadata_of(context, SESSION_KEY), kind())
            if not method.client_streaming:
                if (request := await call.read()) is None:
                    raise InvalidInputError("the call ended without a request")
                call = replace(call, request=request)
            response, code = await handle(call), grpc.StatusCode.OK
            return response
        except grpc.aio.BaseError:  # the client went away while it was being written to
            return None
        except Exception as error:
            code = code_of(error)
            status = _status(error, method.name, context)
        finally:
            metrics.rpcs.labels(method.name, code.name).inc()
        await context.abort_with_status(status)
        return None

    return guarded


def _serialize(response: Message | bytes) -> bytes:
    return response if isinstance(response, bytes) else response.SerializeToString()


def _status(error: Exception, method: str, context: Context) -> grpc.Status:
    """Log an error, and describe it as a google.rpc.Status with an ErrorInfo."""
    code, reason, text = code_of(error), "INTERNAL", "the server failed; its log has the details"
    if isinstance(error, SonolockError):
        reason, text = code.name, str(error).encode()[:_MAX_DETAIL].decode(errors="ignore")
        level = logging.WARNING if code in _REFUSALS else logging.DEBUG
        log(level, "call refused", method=method, code=code.name, peer=context.peer())
    else:
        log(logging.ERROR, "call failed", error, method=method)
    detail = any_pb2.Any()
    detail.Pack(
        error_details_pb2.ErrorInfo(reason=reason, domain="sonolock", metadata={"method": method})
    )
    status: grpc.Status = rpc_status.to_status(
        status_pb2.Status(code=code.value[0], message=text, details=[detail])
    )
    return status
