"""The floor under the service's round trip: a gRPC server that sends back what it gets.

`Bytes` does not even parse. `Messages` is the echo that generated stubs would give.
"""

import asyncio
import sys

import grpc

from sonolock.v1.tracking_pb2 import Frame
from sonolock.wire.transport import reuse_large_buffers

OPTIONS = [("grpc.max_receive_message_length", -1)]
# By method: how to wrap pixels in a request, serialize it, and parse it.
METHODS = {
    "Bytes": (lambda data: data, None, None),
    "Messages": (lambda data: Frame(pixels=data), Frame.SerializeToString, Frame.FromString),
}


async def echo(_, context):
    while (data := await context.read()) is not grpc.aio.EOF:
        await context.write(data)


async def serve():
    reuse_large_buffers()  # as the service does
    server = grpc.aio.server(options=OPTIONS)
    handlers = {
        name: grpc.stream_stream_rpc_method_handler(echo, parse, serialize)
        for name, (_, serialize, parse) in METHODS.items()
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("echo", handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(f"127.0.0.1:{port}", flush=True)
    await asyncio.to_thread(sys.stdin.read)
    await server.stop(None)


if __name__ == "__main__":
    asyncio.run(serve())
