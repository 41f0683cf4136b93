"""Arbitrary messages: no crash, no leak, and never "beam on"."""

import asyncio
import gc

import grpc
import pytest
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message_factory import GetMessageClass
from hypothesis import given, settings
from hypothesis import strategies as st

from sonolock.client import Client
from sonolock.server.calls import SERVICE
from sonolock.server.hosted import HostedSession
from sonolock.v1 import tracking_pb2 as pb
from tests.server.rig import Bare, beaming, image, request, seeded
from tests.serving import ThreadServer, wait_for

SCALARS = {
    Field.TYPE_DOUBLE: st.floats() | st.sampled_from([0.5, 1.0, 0.0]),
    Field.TYPE_UINT32: st.integers(0, 4) | st.integers(0, 2**32 - 1),
    Field.TYPE_UINT64: st.integers(0, 4) | st.integers(0, 2**64 - 1),
    Field.TYPE_ENUM: st.integers(-1, 3),
    Field.TYPE_BOOL: st.booleans(),
    Field.TYPE_STRING: st.sampled_from(["a", "b", "é" * 9000]) | st.text(max_size=4),
    Field.TYPE_BYTES: st.binary(max_size=16),
}


def values(descriptor):
    def of(field):
        kind = field.message_type
        if kind and kind.GetOptions().map_entry:
            return st.dictionaries(*map(of, kind.fields), max_size=2)
        one = messages(kind) if kind else SCALARS[field.type]
        return st.lists(one, max_size=3) if field.is_repeated else one

    return st.fixed_dictionaries({}, optional={f.name: of(f) for f in descriptor.fields})


def messages(descriptor):
    return values(descriptor).map(lambda fields: GetMessageClass(descriptor)(**fields))


def payloads(descriptor):
    return messages(descriptor).map(lambda m: m.SerializeToString()) | st.binary(max_size=12)


@pytest.fixture(scope="module")
def own_server():
    """Ends by checking that nothing is left, and that a bystander never noticed."""
    with ThreadServer(max_sessions=500) as server, Client(server.address) as client:
        client.info()
        idle_tasks = len(asyncio.all_tasks(server._loop))
        bystander = beaming(client, frame_period_s=9)
        yield server, client, bystander
        for info in client.sessions():
            client.attach(info.id).end()
        assert server.manager._scheduler.engine.free_slots == 256

        def left():
            gc.collect()
            mine = server.manager._scheduler
            hosted = [o for o in gc.get_objects() if type(o) is HostedSession]
            return [o for o in hosted if o._scheduler is mine], asyncio.all_tasks(server._loop)

        wait_for(lambda: not left()[0] and len(left()[1]) <= idle_tasks)


@pytest.mark.parametrize("method", list(SERVICE.methods), ids=lambda method: method.name)
def test_any_message_to_any_rpc_gets_a_proper_status(own_server, caplog, method):
    server, client, bystander = own_server
    session = seeded(client)
    session.track(image())
    session.detach()
    session_id = "" if method.name == "OpenSession" else session.id

    @settings(max_examples=40 if method.input_type.fields else 4)
    @given(payloads(method.input_type))
    def check(data):
        call = bare.channel.stream_stream(f"/{SERVICE.full_name}/{method.name}")
        responses = call(iter([data]), metadata=bare.metadata, timeout=120)
        try:
            answer = GetMessageClass(method.output_type).FromString(next(responses, b""))
            assert not getattr(answer, "result", pb.Result()).beam_on
            responses.cancel()
        except grpc.RpcError as error:
            assert error.code().name not in ("INTERNAL", "UNKNOWN", "DEADLINE_EXCEEDED")  # noqa: PT017

    with Bare(server.address, session_id) as bare:
        check()
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []
    assert bystander.track(image()).beam_on


NOT_A_NUMBER = st.sampled_from([float("nan"), float("inf"), -float("inf")])
SPOILERS = st.one_of(
    st.tuples(st.just("sent_at_s"), NOT_A_NUMBER | st.floats(max_value=0) | st.floats(1e10)),
    st.tuples(st.just("captured_at_s"), NOT_A_NUMBER | st.floats(max_value=0) | st.floats(1e10)),
    st.tuples(
        st.just("pixels"),
        st.binary(max_size=9)
        | st.binary(min_size=1, max_size=4).map(lambda b: (b * 57344)[:57344]),
    ),
    st.tuples(st.just("rgb"), st.just(True)),
    st.tuples(st.just("probe_to_room"), st.lists(st.floats(), min_size=1, max_size=15)),
    st.tuples(st.just("geometry"), messages(pb.Geometry.DESCRIPTOR)),
)


def test_a_good_frame_with_one_field_spoilt_never_allows_the_beam(own_server, caplog):
    server, client, _ = own_server

    @given(SPOILERS)
    def check(spoiler):
        name, value = spoiler
        with seeded(client) as session, Bare(server.address, session.id) as bare:
            bare.turn_on(session)
            message = request()
            part = message if name == "sent_at_s" else message.frame
            part.ClearField(name)
            part.MergeFrom(type(part)(**{name: value}))
            result = bare.track(message)
            assert not result.beam_on
            assert result.reasons

    check()
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []
