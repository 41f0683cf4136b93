"""A faulty server: a relay on a socket of its own, in front of a sound one."""

import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import grpc

from sonolock.client import Client
from sonolock.v1 import tracking_pb2 as pb

_OPTIONS = [("grpc.http2.max_ping_strikes", 0), ("grpc.enable_http_proxy", 0)]


def _changed(messages, kind, change):
    for data in messages:
        change(message := kind.FromString(data))
        yield message.SerializeToString()


def _delayed(messages, delay_s):
    """Hold each message back without slowing the stream, as a long pipeline does."""
    line = queue.SimpleQueue()

    def read():
        with suppress(grpc.RpcError):
            for data in messages:
                line.put((time.monotonic() + delay_s, data))
        line.put(None)

    threading.Thread(target=read, daemon=True).start()
    for due_s, data in iter(line.get, None):
        time.sleep(max(0, due_s - time.monotonic()))
        yield data


@contextmanager
def relayed(server, *, spacing=(1, 1), delay_s=0.0, result=lambda result: None):
    """Yield a client whose server scales the spacing, gets frames late, or edits its results."""

    def rescale(frame):
        spacing_mm = frame.geometry.spacing_mm
        spacing_mm[:] = [mm * factor for mm, factor in zip(spacing_mm, spacing, strict=False)]

    def forward(method, requests, context):
        if method.endswith("/InitLandmark"):
            requests = _changed(requests, pb.InitLandmarkRequest, lambda m: rescale(m.seed.frame))
        if method.endswith("/TrackFrame"):
            requests = _changed(requests, pb.TrackFrameRequest, lambda m: rescale(m.frame))
            requests = _delayed(requests, delay_s)
        metadata = [pair for pair in context.invocation_metadata() if "sonolock" in pair[0]]
        responses = channel.stream_stream(method)(requests, metadata=metadata)
        context.add_callback(responses.cancel)
        context.send_initial_metadata(responses.initial_metadata() or ())
        if method.endswith("/WatchSession"):
            responses = _changed(responses, pb.WatchSessionResponse, lambda m: result(m.result))
        try:
            yield from responses
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())

    class Everything(grpc.GenericRpcHandler):
        def service(self, call):
            return grpc.stream_stream_rpc_method_handler(lambda *a: forward(call.method, *a))

    relay = grpc.server(ThreadPoolExecutor(12), [Everything()], options=_OPTIONS)
    port = relay.add_insecure_port("127.0.0.1:0")
    relay.start()
    try:
        with (
            grpc.insecure_channel(server.address, _OPTIONS) as channel,
            Client(f"127.0.0.1:{port}", timeout_s=30) as client,
        ):
            yield client
    finally:
        relay.stop(0).wait()
