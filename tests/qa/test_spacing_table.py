"""Whatever a spacing table states is used, or the table is refused."""

import pytest

from sonolock.core.errors import InvalidInputError
from sonolock.qa.spacing import read_facts


def read(tmp_path, header, row, encoding="utf-8"):
    (tmp_path / "spacing.csv").write_text(f"sequence,{header}\na,{row}\n", encoding)
    return read_facts(tmp_path / "spacing.csv")["a"]


@pytest.mark.parametrize(
    ("heading", "value"),
    [
        *((f"Frame Rate ({unit})", 20) for unit in ("1/s", "fps", "Hz", "frames/s", "s⁻¹")),
        ("frames per second", 20),
        ("frame_rate_fps", 20),
        ("Acquisition frequency [Hz]", 20),
        ("Frame time (ms)", 50),
    ],
)
def test_the_rate_under_its_usual_headings(tmp_path, heading, value):
    assert read(tmp_path, f"spacing,{heading}", f"0.4,{value}").fps == pytest.approx(20)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "mac-roman"])
@pytest.mark.parametrize("heading", ["spacing (µm)", "spacing_µm", "Pixel size in µm/px"])
def test_micrometres_however_they_were_saved(tmp_path, heading, encoding):
    assert read(tmp_path, heading, 400, encoding).spacing_mm == pytest.approx([0.4])


@pytest.mark.parametrize(
    ("header", "row", "spacing_mm"),
    [
        ("mm per pixel", "0.4", (0.4,)),
        ("spacing_mm,spacing_z_mm", "0.4,0.9", (0.4, 0.4, 0.9)),
        ("Pixel spacing (y) [cm],Pixel spacing (x) [cm]", "0.03,0.04", (0.4, 0.3)),
        ("spacing,unit,Depth (cm)", "0.04,cm,12", (0.4,)),
    ],
)
def test_every_axis_is_used(tmp_path, header, row, spacing_mm):
    assert read(tmp_path, header, row).spacing_mm == pytest.approx(spacing_mm)


@pytest.mark.parametrize(
    ("header", "row", "cause"),
    [
        ("spacing (mm)\n,cm", "0.4", "no known unit"),
        ("spacing (px/mm)", "2.5", "no known unit"),
        ("spacing (мм),fps", "0.4,20", "no known unit"),
        ("spacing,Frame rate (1/min)", "0.4,600", "no known unit"),
        ("spacing,frame time", "0.4,50", "state the unit"),
        ("spacing_mm,spacing_y_mm", "0.4,0.3", "left unused"),
        ("Axial resolution (mm),fps", "0.4,20", "left unused"),
    ],
)
def test_what_cannot_be_used_is_refused(tmp_path, header, row, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read(tmp_path, header, row)
