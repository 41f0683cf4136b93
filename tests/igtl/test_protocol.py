"""The parser: against pyigtl in both directions, and on arbitrary bytes."""

import struct
from contextlib import suppress

import numpy as np
import pyigtl
import pytest
from fastcrc import crc64
from hypothesis import given
from hypothesis import strategies as st

from sonolock.core.errors import InvalidInputError
from sonolock.igtl import contents
from sonolock.igtl.contents import Image, Point
from sonolock.igtl.messages import Message, ProtocolError, encode
from sonolock.igtl.scans import Poses, ScanMaker
from sonolock.igtl.settings import BridgeSettings
from tests.igtl.rig import parse

PLACED = np.array([[0.3, -0.2, 0, 5], [0.4, 0.15, 0, -7], [0, 0, 2, 9], [0, 0, 0, 1]])
VOXELS = np.arange(2 * 3 * 4).reshape(2, 3, 4)
DECODERS = (
    contents.decode_image,
    contents.decode_points,
    contents.decode_string,
    contents.decode_transform,
)


def by_pyigtl(message):
    data = encode(message, max_version=2)
    header = pyigtl.MessageBase.parse_header(data[:58])
    theirs = pyigtl.MessageBase.create_message(header["message_type"])
    theirs.unpack(header, data[58:])
    assert data[50:58] == pyigtl.messages.CRC64(data[58:]).to_bytes(8)
    return theirs


def packed(body, version=1, kind=b"IMAGE"):
    return struct.pack(">H12s20sQQQ", version, kind, b"", 0, len(body), crc64.ecma_182(body)) + body


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "f4", "f8"])
@pytest.mark.parametrize("coordinates", ["ras", "lps"])
def test_an_image_from_pyigtl(version, dtype, coordinates):
    theirs = pyigtl.ImageMessage(VOXELS.astype(dtype), PLACED, coordinates, 1.8e9 + 0.25, "US")
    theirs.header_version, theirs.metadata = (
        version,
        {"a": "b", "Größe": "12"} if version > 1 else {},
    )
    message = parse(theirs.pack())
    image = contents.decode_image(message)
    assert (message.device, message.stamp_s) == ("US", 1.8e9 + 0.25)
    assert message.metadata == theirs.metadata
    assert np.array_equal(image.samples[..., 0], VOXELS)
    assert image.px_to_world == pytest.approx(PLACED, abs=1e-5)
    assert image.is_lps == (coordinates == "lps")


def test_big_endian_pixels():
    message = contents.encode_image("", Image(VOXELS[..., None].astype(">u2"), PLACED), 0)
    assert (message.content[4], message.content[-2:]) == (1, b"\0\x17")
    assert np.array_equal(contents.decode_image(message).samples[..., 0], VOXELS)


def test_other_messages_from_pyigtl():
    points = pyigtl.PointMessage([[1, 2, 3], [4, 5, 6]], names=["a", "Gefäß"])
    ours = contents.decode_points(parse(points.pack()))
    assert [(p.name, p.position_mm) for p in ours] == [("a", (1, 2, 3)), ("Gefäß", (4, 5, 6))]
    assert contents.decode_string(parse(pyigtl.StringMessage("zero 2").pack())) == "zero 2"
    matrix = contents.decode_transform(parse(pyigtl.TransformMessage(PLACED).pack()))
    assert matrix == pytest.approx(PLACED)


def test_pyigtl_reads_ours():
    image = by_pyigtl(
        contents.encode_image("US", Image(VOXELS[..., None].astype("u2"), PLACED), 2.5)
    )
    assert (image.device_name, image.timestamp) == ("US", 2.5)
    assert np.array_equal(image.image, VOXELS)
    assert image.ijk_to_world_matrix == pytest.approx(PLACED, abs=1e-5)
    assert by_pyigtl(contents.encode_transform("T", PLACED, 0)).matrix == pytest.approx(PLACED)
    assert by_pyigtl(contents.encode_string("S", "groß", 0)).string == "groß"
    points = by_pyigtl(contents.encode_points("P", [Point("ä" * 40, (1, 2, 3))], 0))
    assert (points.names, points.positions) == (["ä" * 32], [(1, 2, 3)])


def test_an_empty_list_of_points_is_long_enough_for_slicer_to_unpack():
    empty = contents.encode_points("P", [], 0)
    assert len(encode(empty, max_version=2)) > 58 + 12 + 2  # two headers and an empty index
    theirs = by_pyigtl(empty)
    assert (theirs.names, theirs.metadata) == ([], empty.metadata)


def test_a_long_name_matches_its_cut_form_unless_the_metadata_tells_them_apart():
    cut = parse(encode(Message("TRANSFORM", "TransducerToReference", 0, b"")))
    assert cut.is_from("TransducerToReference")
    assert not cut.is_from("TransducerToRef")
    other = Message("TRANSFORM", cut.device, 0, b"", {"IGTL_DEVICE_NAME": "TransducerToReference2"})
    assert other.is_from("TransducerToReference2")
    assert not other.is_from("TransducerToReference")


def test_a_size_past_the_limit_is_refused_from_the_header_alone():
    with pytest.raises(ProtocolError, match="past the limit"):
        parse(packed(bytes(101))[:58], max_bytes=100)


def test_a_web_request_is_not_a_message():
    with pytest.raises(ProtocolError, match="does not speak"):
        parse(b"POST / HTTP/1.1\r\nHost: localhost\r\n" + bytes(58))


@given(st.binary(min_size=1, max_size=200), st.integers(0), st.integers(0, 7))
def test_any_flipped_bit_of_the_body_or_its_crc_is_caught(body, place, bit):
    data = bytearray(packed(body))
    data[50 + place % (8 + len(body))] ^= 1 << bit
    with pytest.raises(ProtocolError, match="CRC"):
        parse(bytes(data))


@given(st.binary(max_size=200), st.integers(0))
def test_a_cut_message_is_never_taken_for_a_whole_one(body, place):
    with pytest.raises(EOFError):
        parse(packed(body)[: place % (58 + len(body))])


@given(st.binary(max_size=300), st.floats(0, 4e9), st.text("abc_ä", min_size=1, max_size=10))
def test_a_message_comes_back(body, stamp_s, device):
    message = parse(encode(Message("SENSOR", device, stamp_s, body)))
    assert (message.kind, message.device, bytes(message.content)) == ("SENSOR", device, body)
    assert message.stamp_s == pytest.approx(stamp_s, abs=1e-6)


def valid_bodies():
    messages = [
        pyigtl.ImageMessage(VOXELS.astype("u1"), PLACED),
        pyigtl.ImageMessage(VOXELS[:1].astype("f4"), PLACED),
        pyigtl.TransformMessage(PLACED),
        pyigtl.PointMessage([1, 2, 3]),
        pyigtl.StringMessage("arm 3"),
    ]
    for message in messages:
        message.header_version, message.metadata = 2, {"TransformStatus": "OK"}
    return [message.pack()[58:] for message in messages]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("valid", [*valid_bodies(), bytes(48)])
@given(
    edits=st.lists(st.tuples(st.integers(0, 130), st.binary(min_size=1, max_size=4)), max_size=4),
    version=st.sampled_from([1, 2, 2, 2]),
)
def test_any_body_with_a_good_crc_gives_a_value_or_our_own_error(valid, edits, version):
    body = bytearray(valid)
    for place, patch in edits:
        body[place : place + len(patch)] = patch
    maker, poses = ScanMaker(BridgeSettings()), Poses()
    for use in (*DECODERS, lambda m: maker.make(m, 0.0), lambda m: poses.add(m, 0.0)):
        with suppress(InvalidInputError):
            message = parse(packed(bytes(body), version))
            assert len(message.content) <= len(body)
            use(message)
