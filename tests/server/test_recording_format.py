"""The file itself: its pixels, its index, and what is left of it after a kill or damage."""

import io
import struct
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from mcap.exceptions import EndOfFile
from mcap.reader import NonSeekingReader, SeekingReader
from mcap.writer import Writer

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Frame, Geometry
from sonolock.core.journal import EntryKind, JournalEntry
from sonolock.core.result import Result
from sonolock.server import packing, recorder
from sonolock.server.archive import Archive
from sonolock.server.recorder import Recorder
from sonolock.server.recording import Recording
from sonolock.server.settings import ServerSettings
from sonolock.sources import open_source
from sonolock.v1.recording_pb2 import Event, PackedPixels, RecordingHeader
from sonolock.wire.results import encode_result

RELEASED = Path(__file__).parents[1] / "released/78f0d04/session.mcap"
rng = np.random.default_rng(3)


def frame_of(pixels, axes=2, pose=None):
    return Frame(pixels, Geometry(pixels.shape[:axes][::-1], (0.5,) * axes), 1.5, pose)


def speckled(shape, count):
    """Frames that share their speckle, and wrap round at both ends of the grey scale."""
    speckle = rng.integers(0, 256, shape, np.uint8)
    return [speckle + rng.integers(0, 3, shape, np.uint8) for _ in range(count)]


def record(file, frames, hurry=lambda _: False):
    """Write a frame a second, with an edit and a journal entry before every third."""
    with Recorder(file, RecordingHeader(opened_utc_s=1e9)) as writer:
        for n, frame in enumerate(frames):
            if n % 3 == 0:
                writer.journal(JournalEntry(EntryKind.EDIT, n, 1e9 + n, 0, n, 0, False, ()))
                writer.step(Event(at_s=n, disarm={}), None, None)
            writer.step(Event(at_s=n, frame={}), frame, encode_result(Result(sequence=n)), hurry(n))


def recorded(path, frames, **options):
    with path.open("wb") as file:
        record(file, frames, **options)
    return Recording(path)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(recorder, "CHUNK_BYTES", 3000)
    monkeypatch.setattr(packing, "MOST_CHAIN_PIXELS", 5 * 24 * 32)
    return [frame_of(pixels) for pixels in speckled((24, 32), 30)]


@pytest.mark.parametrize("hurry", [lambda _: False, lambda _: True, lambda n: n % 2])
def test_every_kind_of_frame_comes_back_exactly_in_any_order(tmp_path, hurry):
    colour = speckled((30, 40, 3), 3)
    frames = [
        *(frame_of(pixels, pose=np.eye(4)) for pixels in speckled((200, 300), 3)),
        *(frame_of(pixels[..., ::-1]) for pixels in colour),
        *(frame_of(pixels) for pixels in speckled((90, 40), 2)),  # as tall as the three planes
        *(frame_of(pixels.T, axes=3) for pixels in speckled((9, 8, 3), 3)),
        *(frame_of(np.asfortranarray(pixels)) for pixels in colour),
        *(frame_of(np.full(shape, 255, np.uint8)) for shape in ((1, 1), (1, 1), (5, 1), (1, 5))),
    ]
    recording = recorded(tmp_path / "a.mcap", frames, hurry=hurry)
    in_order = [step.frame for step in recording.steps() if step.result]
    for n in rng.permutation(len(frames)):
        for back in (in_order[n], next(recording.steps(recording.contents.offsets[n])).frame):
            assert np.array_equal(back.pixels, frames[n].pixels)
            assert np.array_equal(back.probe_to_room, frames[n].probe_to_room)
            assert (back.geometry, back.captured_at_s) == (frames[n].geometry, 1.5)


def test_lasting_speckle_is_stored_once_and_grey_in_colour_costs_little(tmp_path):
    def size_bytes(images):
        return recorded(tmp_path / "a.mcap", map(frame_of, images)).path.stat().st_size

    grey, nothing = speckled((200, 300), 20), size_bytes([])
    assert size_bytes(grey) - nothing < 0.45 * np.size(grey)
    assert size_bytes(np.stack([grey] * 3, -1)) < 1.05 * size_bytes(grey)


@pytest.mark.parametrize("clip", ["eth01/clip.mp4", "pocus-liver/clip.mpeg"])
def test_real_breathing_takes_under_a_third_of_its_pixels(shared_data, tmp_path, clip):
    source = open_source(shared_data / "liver-labelled" / clip, (0.4, 0.4), 20)
    frames = [frame for frame, _ in zip(source.frames(), range(60), strict=False)]
    recording = recorded(tmp_path / "a.mcap", frames)
    assert recording.path.stat().st_size < sum(frame.pixels.size for frame in frames) / 3
    back = [step.frame.pixels for step in recording.steps() if step.frame]
    assert np.array_equal(back, [frame.pixels for frame in frames])


def test_a_recorder_that_is_behind_takes_the_quicker_codec(tmp_path, monkeypatch):
    monkeypatch.setattr("sonolock.server.archive.BEHIND_S", 50)
    archive = Archive(RecordingHeader(opened_utc_s=1e9), ServerSettings(record_dir=tmp_path), print)
    for late_s, pixels in zip((100, 0), speckled((24, 32), 2), strict=True):
        archive.step(Event(at_s=time.monotonic() - late_s, seed={}), frame_of(pixels))
    archive.close()
    with next(tmp_path.iterdir()).open("rb") as file:
        packed = [m.data for *_, m in SeekingReader(file).iter_messages(["/pixels"])]
    assert [PackedPixels.FromString(one).WhichOneof("coded") for one in packed] == [
        "zstd",
        "jpeg_ls",
    ]


def test_the_makers_reader_finds_every_message_by_the_index(tmp_path, small_chunks):
    with recorded(tmp_path / "a.mcap", small_chunks).path.open("rb") as file:
        reader = SeekingReader(file, validate_crcs=True)
        summary = reader.get_summary()
        assert len(summary.chunk_indexes) == summary.statistics.chunk_count > 4
        assert len(list(reader.iter_messages())) == summary.statistics.message_count
        events = [Event.FromString(m.data) for *_, m in reader.iter_messages(["/events"])]
        assert [event.at_s for event in events if event.HasField("frame")] == list(range(30))


class Witness(io.BytesIO):
    """Keeps the file as it is after every write, which is each way that a kill can leave it."""

    def __init__(self):
        super().__init__()
        self.states = []

    def write(self, data):
        super().write(data)
        self.states.append(self.getvalue())


def results_by_the_makers_reader(data):
    reader, count = NonSeekingReader(io.BytesIO(data), validate_crcs=True), 0
    with suppress(EndOfFile, struct.error):
        for _ in reader.iter_messages(["/results"], log_time_order=False):
            count += 1
    return count


def test_a_kill_after_any_write_loses_no_whole_step(tmp_path, small_chunks):
    record(file := Witness(), small_chunks[:12])
    path, counts = tmp_path / "killed.mcap", []
    for state in file.states[3:]:
        path.write_bytes(state)
        recording = Recording(path)
        steps = [step for step in recording.steps() if step.result]
        assert list(recording.contents.offsets) == [step.offset for step in steps]
        assert all(
            np.array_equal(s.frame.pixels, small_chunks[n].pixels) for n, s in enumerate(steps)
        )
        entries = [entry.sequence for entry in recording.journal()]
        assert entries == list(range(0, len(steps), 3)) or not steps
        assert len(steps) <= results_by_the_makers_reader(state) <= len(steps) + 1  # one is cut off
        counts.append(len(steps))
    assert counts == sorted(counts)
    assert set(counts) == set(range(13))


def test_a_late_moment_is_found_without_reading_what_came_before(tmp_path, small_chunks):
    recording = recorded(path := tmp_path / "a.mcap", small_chunks)
    journal, offsets = list(recording.journal()), recording.contents.offsets
    data = bytearray(path.read_bytes())
    data[offsets[1] : offsets[1] + 100] = bytes(100)
    path.write_bytes(data[: offsets[-1] + 50])  # and it was never finished
    recording = Recording(path)
    assert list(recording.journal()) == journal
    step = next(recording.steps(recording.contents.offsets[recording.contents.in_force(27.5)]))
    assert np.array_equal(step.frame.pixels, small_chunks[27].pixels)
    with pytest.raises(InvalidInputError, match=f"damaged.*past byte {offsets[1]}"):
        list(recording.steps())


@pytest.mark.parametrize("hurry", [False, True])
def test_damage_is_an_error_and_never_other_pixels(tmp_path, small_chunks, hurry):
    recording = recorded(path := tmp_path / "a.mcap", small_chunks[:9], hurry=lambda _: hurry)
    whole, offsets, refused = path.read_bytes(), recording.contents.offsets, 0
    for place in rng.integers(offsets[0], offsets[-1], 150):
        path.write_bytes(
            whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
        )
        try:
            frames = [step.frame for step in Recording(path).steps() if step.frame]
        except InvalidInputError:
            refused += 1
            continue
        assert all(any(np.array_equal(f.pixels, g.pixels) for g in small_chunks) for f in frames)
    assert refused > 50


def test_version_1_has_the_same_contents_without_an_index():
    recording = Recording(RELEASED)
    steps = [step for step in recording.steps() if step.result]
    assert (recording.header.version, recording.coverage.is_complete) == (1, True)
    assert list(recording.contents.times_s) == [step.event.at_s for step in steps]
    last = recording.contents.last_frame(len(steps))
    again = next(recording.steps(recording.contents.offsets[last]))
    assert np.array_equal(again.frame.pixels, steps[last].frame.pixels)


def test_a_file_that_another_program_compressed_is_refused_with_the_reason(tmp_path):
    writer = Writer(str(path := tmp_path / "a.mcap"))
    writer.start()
    writer.add_message(writer.register_channel("/header", "protobuf", 0), 0, b"", 0)
    writer.finish()
    with pytest.raises(InvalidInputError, match="another program has compressed it"):
        Recording(path)
