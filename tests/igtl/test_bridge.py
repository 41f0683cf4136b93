"""The whole chain over real sockets: scanner, bridge, service and client."""

import signal
import socket
import time
from dataclasses import replace

import numpy as np
import pytest

from sonolock.client import Window
from sonolock.core.errors import InvalidInputError
from sonolock.igtl import hub
from sonolock.igtl.calibration import ProbeCalibration, px_to_mm
from sonolock.igtl.contents import (
    Image,
    Point,
    decode_image,
    decode_points,
    decode_string,
    decode_transform,
    encode_image,
    encode_points,
    encode_string,
    encode_transform,
)
from sonolock.igtl.messages import Message, encode
from sonolock.igtl.references import read_reference
from sonolock.phantom.playing import PROBE_TO_ROOM
from sonolock.v1.tracking_pb2 import Snapshot
from tests.igtl.rig import IE33, PATIENT, gate_fields
from tests.serving import LocalServer, wait_for

# A quarter turn and a shift, as a scanner might place its image.
PLACED = np.array([[0, -0.5, 0, 40], [0.5, 0, 0, -9], [0, 0, 1, 3], [0, 0, 0, 1]])


def points(shot, placed=PLACED):
    truth = zip("ab", shot.truth_px, strict=True)
    return [Point(name, tuple(placed[:3] @ (*point_px, 0, 1))) for name, point_px in truth]


def assert_at(answer, expected):
    assert list(answer["points"]) == [point.name for point in expected]
    for point in expected:
        assert answer["points"][point.name].position_mm == pytest.approx(point.position_mm, abs=1)


def test_points_in_and_out_are_in_the_scanners_coordinates(rig):
    rig = rig()
    assert rig.ask("status").startswith("error: there is no session")
    rig.scan(px_to_world=PLACED)
    assert "placed b" in rig.ask(encode_points("F", points(rig.shot), 0))
    rig.scan(px_to_world=PLACED)
    rig.ask("zero")
    moved = rig.scan(2.0, px_to_world=PLACED)
    assert_at(moved, points(rig.shot))
    assert decode_transform(moved["Target"])[:3, 3] == pytest.approx((0, 2, 0), abs=0.5)


def test_a_list_sent_again_moves_only_the_points_that_changed(rig):
    rig = rig()
    rig.scan(px_to_world=PLACED)
    a, _ = points(rig.shot)
    rig.ask(encode_points("F", [a], 0))
    rig.scan(2.0, px_to_world=PLACED), rig.scan(4.0, px_to_world=PLACED)
    _, b = points(rig.shot)
    assert "placed a" not in rig.ask(encode_points("F", [a, b], 0))
    assert_at(rig.scan(4.0, px_to_world=PLACED), points(rig.shot))
    assert rig.ask(encode_points("F", [b], 0)) == "removed a"
    assert "off the image's plane" in rig.ask(encode_points("F", [b, Point("c", (0, 0, 90))], 0))


@pytest.mark.parametrize("by", ["freezing", "timestamp"])
def test_a_point_can_be_placed_on_an_earlier_frame(rig, by):
    rig = rig(listen_images="0")
    rig.call(rig.record(rig.bridge.viewers.port))
    rig.scan(px_to_world=PLACED)
    earlier, stamp_s = rig.shot, rig.stamp_s
    if by == "freezing":
        rig.ask("freeze")
    rig.scan(2.0, px_to_world=PLACED), rig.scan(4.0, px_to_world=PLACED)
    rig.ask(encode_points("F", points(earlier), 0 if by == "freezing" else stamp_s))
    wait_for(lambda: len(rig.scan(4.0, px_to_world=PLACED)["points"]) == 2)
    assert_at(rig.scan(4.0, px_to_world=PLACED), points(rig.shot))
    shown = decode_image(rig.of("Image")[-1])
    assert shown.px_to_world == pytest.approx(PLACED)
    assert np.array_equal(shown.samples.squeeze(), earlier.frame.pixels) == (by == "freezing")


def test_the_gate_follows_the_window_and_beats_between_frames(rig):
    rig = rig()
    rig.beam_on()
    count = len(rig.of("Gate"))
    beats = wait_for(lambda: len(gates := rig.of("Gate")[count:]) >= 3 and gates)
    fields = [gate_fields(decode_string(beat)) for beat in beats]
    assert np.all(np.diff([int(field["sequence"]) for field in fields]) == 1)
    ends_s = [b.stamp_s + int(f["valid_ms"]) / 1e3 for b, f in zip(beats, fields, strict=True)]
    assert 0 < ends_s[0] - rig.stamp_s < 10.5
    assert np.ptp(ends_s) < 0.1, "a heartbeat must not prolong an old result"
    rig.scan(2.0)
    outside = rig.scan(4.5)
    assert (outside["beam"], outside["valid_ms"]) == ("hold", "0")
    assert "out_of_window" in outside["reasons"]
    assert decode_transform(outside["Target"])[:3, 3] == pytest.approx((4.5, 0, 0), abs=1)
    assert "window -inf:inf,-2:2" in rig.ask("window any,-2:2")
    assert "disarmed" in rig.scan(4.5)["reasons"]
    assert rig.ask("arm 1").startswith("error: the session is at revision")
    rig.arm()
    wait_for(lambda: rig.scan(4.5)["beam"] == "on")
    rig.ask("disarm")
    rig.await_hold("disarmed")


def test_silence_holds_and_takes_the_positions_back(rig):
    rig = rig(fps=2)
    rig.beam_on()
    rig.await_hold("silence")
    wait_for(lambda: not decode_points(rig.of("Tracked")[-1]))
    assert {message.header_version for message in rig.received} == {1}


def test_slicer_gets_an_empty_list_with_a_body(rig):
    rig = rig()
    rig.tell(Message("STATUS", "", 0, bytes(31), {"dummy": "dummy"}))  # as Slicer greets a server
    rig.ask("status")
    emptied = rig.scan()["Tracked"]
    assert (emptied.header_version, len(emptied.metadata), decode_points(emptied)) == (2, 1, [])


def test_an_idle_plus_server_is_redialled_although_it_sends_status(rig, monkeypatch, caplog):
    monkeypatch.setattr("sonolock.igtl.scanner.IDLE_S", 0.5)
    rig, status = rig(), Message("STATUS", "", 0, bytes(31))
    wait_for(lambda: rig.emit(status) or "no IMAGE came for 0.5 s" in caplog.text)


def test_two_poses_whose_names_are_cut_to_the_same_are_refused(rig, caplog):
    rig = rig(pose_name="TransducerToReference")
    poses = (("TransducerToReference", PROBE_TO_ROOM), ("TransducerToReference2", np.eye(4)))
    rig.emit(*(encode_transform(name, matrix, 5.0) for name, matrix in poses))
    wait_for(lambda: "give one of them a shorter name" in caplog.text)


@pytest.mark.parametrize("how", ["closed", "bad crc", "too large"])
def test_a_broken_scanner_connection_holds_is_redialled_and_disarms(rig, how):
    rig = rig()
    rig.beam_on()
    (writer,) = rig.scanner._clients
    data = bytearray(encode(encode_image("Image", rig.image(), time.time())))
    data[-1 if how == "bad crc" else 44] ^= 1
    rig.soon(writer.close) if how == "closed" else rig.soon(writer.write, data)
    rig.await_hold("silence")
    answer = rig.scan()
    assert (answer["beam"], list(answer["points"])) == ("hold", ["a"])
    assert "disarmed" in answer["reasons"]
    rig.arm()
    wait_for(lambda: rig.scan()["beam"] == "on")


def test_one_bad_frame_or_timestamp_holds_and_then_passes(rig):
    rig = rig()
    rig.beam_on()
    blank = Image(np.full((1, 9, 9, 1), np.nan), PLACED)
    for reason, image, ahead_s in (
        ("time_leapt_ahead", rig.image(), 3600),
        ("time_went_back", rig.image(), -3600),
        ("bad_frame", blank, 0),
    ):
        rig.emit(encode_image("Image", image, time.time() + ahead_s))
        rig.await_hold(reason)
        wait_for(lambda: rig.scan()["beam"] == "on")


def test_a_zoom_holds_and_a_second_stream_is_ignored(rig):
    rig = rig()
    rig.beam_on()
    other = Image(np.zeros((1, 9, 9, 1), np.uint8), PLACED)
    assert rig.scan(beside=lambda at_s: [encode_image("Webcam", other, at_s)])["beam"] == "on"
    zoomed = rig.scan(px_to_world=np.diag([0.45, 0.45, 1, 1]))
    assert "geometry_changed" in zoomed["reasons"]
    assert not zoomed["points"]


def test_the_probes_pose_gives_room_coordinates_and_holds_when_invalid_or_silent(rig):
    calibration = ProbeCalibration(np.eye(4), 2, max_pose_age_s=1.0)
    window = Window((-3, -np.inf, -3), (3, np.inf, 3))
    name = "TransducerToReference"  # one letter more than a header holds
    rig = rig(pose_name=name, calibration=calibration, session=replace(PATIENT, window=window))

    def pose(matrix):
        return lambda stamp_s: [encode_transform(name, matrix, stamp_s)]

    rig.beam_on(beside=pose(PROBE_TO_ROOM))
    to_room = PROBE_TO_ROOM @ px_to_mm(rig.shot.frame.geometry)
    assert_at(rig.scan(beside=pose(PROBE_TO_ROOM)), points(rig.shot, to_room)[:1])
    raised = PROBE_TO_ROOM + np.outer((0, 0, 5, 0), (0, 0, 0, 1))
    wait_for(lambda: "out_of_window" in rig.scan(beside=pose(raised))["reasons"])
    wait_for(lambda: "pose_missing" in rig.scan(beside=pose(np.eye(4)))["reasons"])
    wait_for(lambda: rig.scan(beside=pose(PROBE_TO_ROOM))["beam"] == "on")
    silent = wait_for(lambda: "pose_stale" in (answer := rig.scan())["reasons"] and answer)
    assert (silent["beam"], silent["points"]) == ("hold", {})


def test_a_frozen_or_restarted_service_holds_and_the_session_comes_back_disarmed(rig):
    with LocalServer() as first:
        rig = rig(first.address, fps=2)
        rig.beam_on()
        reference = rig.call(rig.bridge.session.info()).reference
        wait_for(
            lambda: (
                rig.scan()
                and Snapshot.FromString(rig.bridge._keeper.snapshot).HasField("reference")
            )
        )
        first.process.send_signal(signal.SIGSTOP)
        rig.await_hold("expired")
        first.process.kill()
    rig.await_hold("disconnected")
    with LocalServer(port=first.address.rpartition(":")[2]):
        answer = wait_for(lambda: (answer := rig.scan())["points"] and answer)
        assert "disarmed" in answer["reasons"]
        assert rig.call(rig.bridge.session.info()).reference == reference


def test_a_reference_is_saved_at_the_console_only_and_serves_another_day(rig, tmp_path):
    today, path = rig(), tmp_path / "reference.json"
    today.beam_on()
    assert "only from the bridge's own terminal" in today.ask(f"save {path}")
    assert not path.exists()
    assert "saved" in today.call(today.bridge.command(f"save {path}"))
    assert "exists" in today.call(today.bridge.command(f"save {path}"))
    landmarks_px = {"a": tuple(today.shot.truth_px[0] + (10, 0))}
    tomorrow = rig(reference=read_reference(path), landmarks_px=landmarks_px)
    assert decode_transform(tomorrow.scan(5.0)["Target"])[0, 3] == pytest.approx(5, abs=1)


@pytest.mark.parametrize(
    "text", ["", "fire", "arm now", "zero -1", "window 2,5", "window 3:-3,any", "landmark 1,2"]
)
def test_a_bad_command_is_answered_and_changes_nothing(rig, text):
    rig = rig()
    revision = rig.scan()["revision"]
    assert rig.ask(text).startswith("error: ")
    assert rig.scan()["revision"] == revision


def test_other_computers_need_leave_to_connect_and_to_operate(rig):
    with pytest.raises(InvalidInputError, match="--allow-insecure"):
        hub.Hub("0.0.0.0:0")
    for remote_control, expected in ((False, "may only watch"), (True, "disarmed at")):
        started = rig(remote_control=remote_control)
        started.scan()
        started.call(started.bridge._answer(encode_string("Command", "disarm", 0), is_local=False))
        assert expected in decode_string(wait_for(lambda s=started: s.of("Reply"))[0])


def test_a_stalled_or_malformed_client_is_cut_off_and_the_rest_are_served(rig):
    rig = rig()
    clients = rig.bridge.clients
    with socket.create_connection(("127.0.0.1", clients.port)) as malformed:
        wait_for(lambda: len(clients) == 2)
        malformed.sendall(b"?" * 58)
        wait_for(lambda: len(clients) == 1)
    with socket.create_connection(("127.0.0.1", clients.port)):
        wait_for(lambda: len(clients) == 2)
        filler = encode_string("Filler", "x" * 8000, 0)
        wait_for(lambda: rig.soon(clients.send, filler) or len(clients) == 1)
    assert rig.scan()["beam"] == "hold"


@pytest.mark.parametrize("is_calibrated", [False, True])
def test_a_volumes_target_and_position_are_in_the_same_coordinates(rig, volumes, is_calibrated):
    library, *shots = volumes
    grid, calibration = shots[0].frame.geometry, None
    embedded = truth = np.diag([-1, -1, 1, 1]) @ px_to_mm(grid)
    if is_calibrated:  # and sent in the probe's frame, as by Plus
        embedded = IE33 * (*grid.spacing_mm / np.linalg.norm(IE33[:3, :3], axis=0), 1)
        calibration, truth = ProbeCalibration(embedded, 3, PROBE_TO_ROOM), PROBE_TO_ROOM @ embedded
    rig = rig(library=library, calibration=calibration, session=replace(PATIENT, window=None))
    first, later = (Image(shot.frame.pixels[..., None], embedded, is_lps=False) for shot in shots)
    start_mm, end_mm = (truth[:3] @ (*grid.to_px(shot.centre_mm), 1) for shot in shots)
    rig.scan(image=first)
    assert "reference set" in rig.ask("zero")
    answer = wait_for(lambda: "Target" in (answer := rig.scan(image=later)) and answer)
    assert_at(answer, [Point("target", tuple(end_mm))])
    assert decode_transform(answer["Target"])[:3, 3] == pytest.approx(end_mm - start_mm, abs=1)
