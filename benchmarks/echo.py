"""A bare gRPC echo server, without protobuf: the floor under the service's round trip."""

import asyncio
import sys

import grpc


async def echo(_, context):
    while (data := await context.read()) is not grpc.aio.EOF:
        await context.write(data)


async def serve():
    server = grpc.aio.server()
    handlers = {"Echo": grpc.stream_stream_rpc_method_handler(echo)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("bare", handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(f"127.0.0.1:{port}", flush=True)
    await asyncio.to_thread(sys.stdin.read)
    await server.stop(None)


if __name__ == "__main__":
    asyncio.run(serve())
