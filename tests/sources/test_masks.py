"""Mask files that hold more than one structure."""

import numpy as np
import pytest

from sonolock.core.errors import InvalidInputError
from sonolock.sources.masks import MaskFile
from tests.sources.makers import pictures, write_nrrd

LABELS = pictures(1, (6, 7, 8))[0] % 3
TARGET, VESSEL = LABELS == 1, LABELS == 2
STEPS = "(0.5,0,0) (0,0.5,0) (0,0,0.5)"
NAMES = ("Segment0_Name:=Target", "Segment1_Name:=Gefäß")
LAYERS = (f"space directions: none {STEPS}", "kinds: list domain domain domain", *NAMES)
FILES = {
    "one layer": (
        LABELS,
        *(f"space directions: {STEPS}", *NAMES, "Segment0_LabelValue:=1", "Segment1_LabelValue:=2"),
    ),
    "a layer each": (
        np.stack([TARGET, VESSEL], -1),
        *(*LAYERS, "Segment0_LabelValue:=1", "Segment1_LabelValue:=1", "Segment1_Layer:=1"),
    ),
    "before label values": (np.stack([TARGET, VESSEL], -1), *LAYERS),
}


def target(path, *segments):
    (voxels,) = (np.array(list(slices)) for slices in MaskFile(path, segments).masks())
    return voxels


@pytest.mark.parametrize("layout", FILES)
def test_a_segment_is_chosen_by_name(tmp_path, layout):
    path = write_nrrd(tmp_path / "a.seg.nrrd", *FILES[layout])
    with pytest.raises(InvalidInputError, match=r"'Target', 'Gefäß'.*--segment"):
        target(path)
    with pytest.raises(InvalidInputError, match="no segment 'liver', only 'Target'"):
        target(path, "liver")
    assert np.array_equal(target(path, "target"), TARGET)
    assert np.array_equal(target(path, "Gefäß"), VESSEL)
    assert np.array_equal(target(path, "all"), TARGET | VESSEL)


def test_a_mask_that_states_no_spacing_has_the_placeholder(tmp_path):
    assert MaskFile(write_nrrd(tmp_path / "a.nrrd", TARGET)).geometry.spacing_mm == (1, 1, 1)


def test_a_label_map_is_chosen_from_by_value(tmp_path):
    path = write_nrrd(tmp_path / "a.nrrd", 7 * LABELS)
    with pytest.raises(InvalidInputError, match="'7', '14'"):
        target(path)
    assert np.array_equal(target(path, "14"), VESSEL)
    assert np.array_equal(target(path, "7", "14"), TARGET | VESSEL)
    assert np.array_equal(target(write_nrrd(path, 255 * TARGET)), TARGET)
