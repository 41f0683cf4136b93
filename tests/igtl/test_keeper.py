"""What outlives a bridge or a service: the session, its snapshot and saved references."""

import json
from dataclasses import replace

import numpy as np
import pytest

from sonolock.client import AsyncSession, UnavailableError, Window
from sonolock.core.errors import LimitError, NotFoundError, PreconditionError
from sonolock.core.state import Reference
from sonolock.igtl.calibration import ProbeCalibration, px_to_mm
from sonolock.igtl.contents import Image, decode_transform, encode_image
from sonolock.igtl.references import read_reference
from tests.igtl.rig import PATIENT
from tests.serving import wait_for


@pytest.fixture
def name(request, client):
    name = f"room-{abs(hash(request.node.name))}"
    yield name
    if name in [info.id for info in client.sessions()]:
        client.attach(name).end()


def failure_of(rig, image=None):
    rig.emit(encode_image("Image", image or rig.image(), 0))
    wait_for(rig.running.done)
    return str(rig.running.exception())


def test_a_restarted_bridge_takes_its_session_over_disarmed(rig, client, name):
    first = rig(session_id=name)
    first.beam_on()
    first.ask("window -2:2,-2:2")
    first.arm()
    before = client.attach(name).info()
    first.crash()
    # The landmark is a pixel of an image that is long gone, and the spacing is rounded otherwise.
    second = rig(session_id=name, landmarks_px={"a": (60, 60)}, spacing_mm=(0.500001,))
    answer = wait_for(lambda: "Target" in (answer := second.scan(1.0)) and answer)
    assert (answer["beam"], "disarmed" in answer["reasons"]) == ("hold", True)
    assert decode_transform(answer["Target"])[:3, 3] == pytest.approx((1, 0, 0), abs=0.5)
    after = client.attach(name).info()
    assert (after.epoch, after.reference) == (before.epoch, before.reference)
    assert after.settings.window == Window((-2, -2), (2, 2))
    second.arm()
    wait_for(lambda: second.scan(1.0)["beam"] == "on")
    second.close()
    with pytest.raises(NotFoundError):
        client.attach(name)


def test_a_bridge_that_is_alive_keeps_its_session(rig, name, monkeypatch):
    monkeypatch.setattr("sonolock.igtl.takeover.FEEDER_WAIT_S", 0.3)
    first = rig(session_id=name)
    first.beam_on()
    with pytest.raises(PreconditionError, match="being fed by another bridge"):
        rig(session_id=name)
    assert first.scan()["beam"] == "on"


def test_options_that_contradict_the_session_are_refused_and_nothing_is_lost(rig, client, name):
    first = rig(session_id=name)
    first.beam_on()
    reference = client.attach(name).info().reference
    first.crash()
    in_room = {"calibration": ProbeCalibration(np.eye(4), 2, np.eye(4))}
    for options, message in (
        ({"spacing_mm": (0.52,)}, "had 256x224 pixels of 0.5x0.5 mm"),
        ({"session": replace(PATIENT, scanner_delay_s=0.05)}, "it has --scanner-delay-ms 0"),
        ({"session": replace(PATIENT, quorum=1)}, "it has --quorum 0"),
        ({"session": replace(PATIENT, breath_hold=True)}, "it lacks --breath-hold"),
        ({"session": replace(PATIENT, window=None), **in_room}, "it has no calibration"),
        ({"reference": replace(reference, positions_mm={"a": (1, 2)})}, "another reference"),
    ):
        refused = rig(session_id=name, **options)
        assert message in failure_of(refused)
        refused.close()
    last = rig(session_id=name, reference=reference)
    assert wait_for(lambda: "Target" in last.scan())


def test_a_session_of_volumes_is_taken_over_only_with_its_library(rig, name, volumes):
    library, shot, _ = volumes
    image = Image(shot.frame.pixels[..., None], px_to_mm(shot.frame.geometry))
    options = {"session_id": name, "session": replace(PATIENT, window=None)}
    first = rig(library=library, **options)
    first.scan(image=image)
    first.ask("zero")
    first.crash()
    refused = rig(library=library[::-1], **options)
    assert "another --library" in failure_of(refused, image)
    refused.close()
    second = rig(library=library, **options)
    assert wait_for(lambda: "Target" in second.scan(image=image))


def test_a_session_that_was_found_is_renewed_by_an_edit_while_no_images_come(rig, client, name):
    session = client.session(settings=PATIENT, session_id=name, lease_s=60)
    session.detach()
    revision = client.attach(name).info().revision
    rig(session_id=name)
    assert wait_for(lambda: client.attach(name).info().revision > revision)


@pytest.mark.parametrize("error", [LimitError, UnavailableError])
def test_a_failed_snapshot_neither_stops_the_bridge_nor_brings_back_an_old_one(
    rig, client, name, monkeypatch, caplog, error
):
    async def fail(_):
        raise error("it is too large")

    rig = rig(session_id=name)
    rig.beam_on()
    wait_for(lambda: rig.bridge._keeper.snapshot)
    monkeypatch.setattr(AsyncSession, "snapshot", fail)
    rig.ask("zero")
    rig.arm()
    wait_for(lambda: rig.scan()["beam"] == "on" and "it is too large" in caplog.text)
    client.attach(name).end()
    wait_for(lambda: "no_reference" in rig.scan()["reasons"])
    assert "landmarks none" in rig.ask("status")


def test_a_saved_reference_serves_only_on_its_grid(rig, client, name, tmp_path):
    today, path = rig(), tmp_path / "reference.json"
    today.beam_on()
    today.call(today.bridge.command(f"save {path}"))
    assert json.loads(path.read_text())["geometry"]["spacing_mm"] == [0.5, 0.5]
    tomorrow = rig(reference=read_reference(path), session_id=name)
    zoomed = tomorrow.image(px_to_world=np.diag([0.52, 0.52, 1, 1]))
    assert "was made on 256x224 pixels of 0.5x0.5" in failure_of(tomorrow, zoomed)
    assert name not in [info.id for info in client.sessions()]


def test_a_confirmed_reference_takes_the_scanners_grid_before_any_landmark(rig, phantom):
    x_px, y_px = phantom.at(0).truth_px[0]
    rig = rig(reference=Reference({"a": (0.5 * x_px - 2, 0.5 * y_px)}), confirm_grid=True)
    rig.scan()
    rig.ask(f"landmark a={x_px:.2f},{y_px:.2f}")
    assert decode_transform(rig.scan()["Target"])[:3, 3] == pytest.approx((2, 0, 0), abs=0.5)
    assert rig.call(rig.bridge.session.info()).reference.geometry == phantom.geometry
