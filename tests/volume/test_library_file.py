import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from sonolock.core.errors import InvalidInputError, LimitError
from sonolock.core.observation import State
from sonolock.volume.library import MAX_BYTES, Library, _digest
from sonolock.volume.tracker import TargetTracker


def rewritten(library, name, change):
    """A file with one array changed, under a checksum that is right."""
    arrays = safetensors.numpy.load(library.to_bytes())
    arrays[name] = np.array(change(arrays[name]), order="C")
    return safetensors.numpy.save(arrays | {"sha256": _digest(arrays)})


@pytest.mark.parametrize(("name", "preset"), [("library", "fast"), ("paper_library", "paper")])
def test_round_trip(request, name, preset, tmp_path):
    library = request.getfixturevalue(name)
    library.save(tmp_path / "target.lib")
    loaded = Library.load(tmp_path / "target.lib")
    assert loaded.preset == preset
    assert loaded.to_bytes() == library.to_bytes()


@given(data=st.data())
def test_any_cut_or_flipped_bit_is_noticed(paper_library, data):
    whole = bytearray(paper_library.to_bytes())
    at = data.draw(st.integers(0, 1000) | st.integers(0, len(whole) - 1))
    with pytest.raises(InvalidInputError, match="damaged"):
        Library.from_bytes(whole[:at])
    whole[at] ^= 1 << data.draw(st.integers(0, 7))
    with pytest.raises(InvalidInputError, match=r"damaged|version"):
        Library.from_bytes(whole)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("classes.forest.children", lambda a: a + len(a)),
        ("classes.forest.children", lambda a: a - 1),
        ("classes.forest.children", lambda a: a[1:]),
        ("classes.forest.roots", lambda a: a + 10**9),
        ("classes.forest.bits", lambda a: a + 198),
        ("classes.forest.classes", lambda a: a + 250),
        ("classes.forest.classes", lambda a: a.astype("i4")),
        ("classes.prototypes", lambda a: a[:, :3]),
        ("classes.prototypes", lambda a: a[:0]),
        ("classes.fast_threshold", lambda a: 0.0),
        ("appearance.fine.points_mm", lambda a: a * np.nan),
        ("appearance.fine.greys", lambda a: a[1:]),
        ("appearance.coarse.weights", lambda a: 0 * a),
        ("shapes.cubes", lambda a: np.ones((1, 99, 99, 99), "u1")),
        ("shapes.step_mm", lambda a: np.inf),
        ("radius_mm", lambda a: [a, a]),
    ],
)
def test_an_array_out_of_bounds_is_named(library, name, change):
    with pytest.raises(InvalidInputError, match=f"damaged: {name}"):
        Library.from_bytes(rewritten(library, name, change))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("version", lambda a: 2, "format version 2, and this release reads version 1"),
        ("preset", lambda a: a[1:], "preset is unknown"),
        ("preset", lambda a: np.frombuffer(b"paper", "u1"), "a shape is missing"),
        ("shapes.cubes", lambda a: 0 * a, "a shape is missing"),
    ],
)
def test_other_faults_are_named(library, name, change, message):
    with pytest.raises(InvalidInputError, match=message):
        Library.from_bytes(rewritten(library, name, change))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("classes.forest.children", lambda a: 0 * a),  # every path is a loop
        ("appearance.fine.greys", lambda a: 0 * a),
        ("appearance.fine.gradients", lambda a: 0 * a),
        ("appearance.fine.points_mm", lambda a: 0 * a),
        ("appearance.fine.weights", lambda a: 0 * a + 1),
        ("appearance.coarse.weights", lambda a: 0 * a + 0.5),
    ],
)
def test_nonsense_within_bounds_tracks_nothing(library, treatment, name, change):
    tracker = TargetTracker(Library.from_bytes(rewritten(library, name, change)))
    assert tracker.track(treatment[0].frame, with_mask=True).state is not State.TRACKING


def test_other_files_are_refused_by_name(tmp_path):
    np.savez(tmp_path / "pickled.npz", np.array([{}]))
    safetensors.numpy.save_file({"weight": np.zeros(3)}, tmp_path / "weights")
    for name in ("pickled.npz", "weights"):
        with pytest.raises(InvalidInputError, match=f"{name}: .*another kind of file"):
            Library.load(tmp_path / name)
    with pytest.raises(InvalidInputError, match=r"cannot read the library .*absent"):
        Library.load(tmp_path / "absent")
    with pytest.raises(LimitError, match="64 MiB"):
        Library.from_bytes(bytes(MAX_BYTES + 1))
