import numpy as np
import pydicom
import pytest
from pydicom.pixels import convert_color_space

from sonolock.core.errors import InvalidInputError
from sonolock.sources import open_source
from tests.sources.makers import pictures, pixels_of, region, shades, write_dicom

LEFT, RIGHT = region((0, 0, 31, 39), (0.02, 0.03)), region((32, 0, 63, 39), (0.05, 0.05))
ECG = region((0, 40, 63, 47), (0.01, 0.1), spatial_format=4, units=(4, 0))


@pytest.mark.parametrize(
    "packing", [None, "implicit", "deflated", "rle", "jpeg2000", "lossless jpeg"]
)
@pytest.mark.parametrize("bits", [8, 12, 16])
def test_lossless_packings(tmp_path, packing, bits):
    stored = pictures() if bits == 8 else pictures().astype(np.uint16) << (bits - 8)
    source = open_source(write_dicom(tmp_path / "IM0001", stored, packing=packing, bits=bits))
    assert np.array_equal(pixels_of(source), pictures())
    assert np.array_equal(pixels_of(source, 3), pictures()[3:])


def test_lossless_jpeg_of_12_bit_precision(tmp_path):
    # GDCM writes 16 bits. Stating 12 instead lowers the first prediction, and so every sample.
    stored = (pictures().astype(np.uint16) << 4) + (1 << 15) - (1 << 11)
    path = write_dicom(tmp_path / "a.dcm", stored, "MONOCHROME1", "lossless jpeg")
    path.write_bytes(path.read_bytes().replace(b"\xff\xc3\x00\x0b\x10", b"\xff\xc3\x00\x0b\x0c"))
    dataset = pydicom.dcmread(path)
    dataset.BitsStored, dataset.HighBit = 12, 11
    dataset.save_as(path)
    assert np.array_equal(pixels_of(open_source(path)), 255 - pictures())


def test_signed_lossless_jpeg(tmp_path):
    stored = pictures().astype(np.int16) - 128 << 4
    plain, packed = (
        pixels_of(open_source(write_dicom(tmp_path / "a.dcm", stored, packing=packing, bits=12)))
        for packing in (None, "lossless jpeg")
    )
    assert np.array_equal(plain, packed)


def test_an_unknown_compression_is_named(tmp_path):
    dataset = pydicom.dcmread(path := write_dicom(tmp_path / "a.dcm", pictures(), packing="jpeg"))
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEG2000MC
    dataset.save_as(path)
    with pytest.raises(InvalidInputError, match=r"JPEG 2000 Part 2.*export it uncompressed"):
        pixels_of(open_source(path))


@pytest.mark.parametrize(
    ("photometric", "packing"),
    [
        *(("RGB", packing) for packing in (None, "jpeg", "rle", "lossless jpeg")),
        *(("YBR_FULL", packing) for packing in (None, "lossless jpeg")),
    ],
)
def test_colour_becomes_luma(tmp_path, photometric, packing):
    rgb = np.stack([shades(), 255 - shades(), shades() // 2], -1)
    stored = convert_color_space(rgb, "RGB", photometric)
    source = open_source(write_dicom(tmp_path / "a.dcm", stored, photometric, packing))
    assert np.abs(pixels_of(source) - rgb @ (0.299, 0.587, 0.114)).max() < 3


def test_a_palette_is_applied(tmp_path):
    table = np.random.default_rng(1).permutation(256)
    palette = {}
    for colour in ("Red", "Green", "Blue"):
        palette[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        palette[f"{colour}PaletteColorLookupTableData"] = (table << 8).astype("<u2").tobytes()
    path = write_dicom(tmp_path / "a.dcm", pictures(), "PALETTE COLOR", "rle", **palette)
    assert np.array_equal(pixels_of(open_source(path)), table[pictures()])


def test_monochrome1_is_inverted(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", 255 - pictures(), "MONOCHROME1")
    assert np.array_equal(pixels_of(open_source(path)), pictures())


@pytest.mark.parametrize(
    ("regions", "landmarks", "expected"),
    [
        ([ECG, LEFT], [], (0.2, 0.3)),
        ([LEFT, RIGHT, ECG], [(5, 5), (20, 30)], (0.2, 0.3)),
        ([LEFT, RIGHT, ECG], [(40, 5)], (0.5, 0.5)),
        ([region((0, 0, 64, 48), (0.04, 0.04), flags=1), RIGHT], [(40, 5)], (0.5, 0.5)),
        ([LEFT, RIGHT], [], "no landmark picks one"),
        ([LEFT, RIGHT], [(5, 5), (40, 5)], "regions of different spacing"),
        ([LEFT, ECG], [(5, 45)], "5,45 lies in no calibrated 2D region"),
        ([region((0, 0, 64, 48), (0.04, 0.04), flags=1), ECG], [(5, 45)], "no calibrated"),
        ([ECG], [], "no calibrated 2D"),
        ([region((0, 0, 127, 95), (0.02, 0.02))], [(5, 5)], "resized or cropped"),
        ([region((0, 0, 63, 47), (0.1, 0.1))], [], "placeholder"),
        ([region((0, 0, 63, 47), (0.0, 0.0))], [], "no calibrated 2D"),
        ([region((0, 0, 63, 47), (2.0, 2.0))], [], "20x20 mm is not from"),
    ],
)
def test_spacing_is_that_of_the_landmarks_region(tmp_path, regions, landmarks, expected):
    path = write_dicom(tmp_path / "a.dcm", pictures(1), SequenceOfUltrasoundRegions=regions)
    source = open_source(path, landmarks_px=landmarks)
    if isinstance(expected, tuple):
        assert source.info.spacing_mm == expected
        return
    assert source.info.spacing_mm is None
    with pytest.raises(InvalidInputError, match=f"{expected}.*--spacing"):
        source.frames()
    assert open_source(path, 0.7, landmarks_px=landmarks).info.spacing_mm == (0.7, 0.7)


def test_the_calibrated_regions_are_given_where_they_fit(tmp_path):
    for regions, boxes in (
        ([LEFT, ECG, region((32, 5, 64, 48), (0.02, 0.03))], ((0, 0, 31, 39), (32, 5, 63, 47))),
        ([region((0, 0, 127, 95), (0.02, 0.02))], ()),
    ):
        path = write_dicom(tmp_path / "a.dcm", pictures(), SequenceOfUltrasoundRegions=regions)
        assert open_source(path).calibrated_regions_px == boxes


def test_pixel_spacing_names_the_rows_first(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", pictures(), PixelSpacing=[0.2, 0.3])
    assert open_source(path).info.spacing_mm == (0.3, 0.2)


@pytest.mark.parametrize(
    ("elements", "expected_s"),
    [
        ({"FrameTime": 40, "CineRate": 10}, [0, 0.04, 0.08]),
        ({"FrameTimeVector": [0, 30, 70], "FrameTime": 40}, [0, 0.03, 0.1]),
        ({"FrameTimeVector": [0, 0, 400], "CineRate": 25}, [0, 0.2, 0.4]),
        ({"FrameTimeVector": [0, 400, 0], "CineRate": 25}, [0, 0.2, 0.4]),
        ({"FrameTimeVector": [30, 70], "CineRate": 25}, [0, 0.03, 0.1]),
        ({"FrameTimeVector": [0, 0, 0], "CineRate": 25}, [0, 0.04, 0.08]),
        ({"FrameTimeVector": [0, 50, 50, 50, 50], "CineRate": 25}, [0, 0.05, 0.1]),
        ({"FrameTimeVector": [0, 50, 50, 400, 50], "CineRate": 25}, None),
        ({"FrameTimeVector": [0, 90, -40], "CineRate": 25}, None),
        ({"FrameTime": 0, "CineRate": 10}, [0, 0.1, 0.2]),
        ({"RecommendedDisplayFrameRate": 10}, None),
    ],
)
def test_timing(tmp_path, elements, expected_s):
    source = open_source(write_dicom(tmp_path / "a.dcm", pictures(3), **elements))
    times_s = source.info.fps and [source.time_of(n) for n in range(3)]
    assert times_s == (expected_s and pytest.approx(expected_s))


def write_series(folder, prefix="", series="1.2.3", regions=(LEFT,) * 3):
    stamps = ("20270101235959.900", "20270101235959.950", "20270102000000.100")
    for n, name in enumerate(("Z9", "A1.DCM", "1.2.840.5")):
        write_dicom(
            folder / f"{prefix}{name}",
            pictures(3)[n : n + 1],
            InstanceNumber=n + 9,
            SeriesInstanceUID=series,
            AcquisitionDateTime=stamps[n],
            SequenceOfUltrasoundRegions=[regions[n]],
        )


def test_single_frames_are_ordered_and_timed_by_their_headers(tmp_path):
    write_series(tmp_path)
    (tmp_path / "DICOMDIR").write_bytes(bytes(128) + b"DICM")
    frames = list(open_source(tmp_path).frames())
    assert np.array_equal([frame.pixels for frame in frames], pictures(3))
    assert [frame.captured_at_s for frame in frames] == pytest.approx([0, 0.05, 0.2], abs=1e-5)
    assert frames[0].geometry.spacing_mm == (0.2, 0.3)


def test_a_zoom_within_a_series_is_refused(tmp_path):
    write_series(tmp_path, regions=(LEFT, LEFT, RIGHT))
    with pytest.raises(InvalidInputError, match=r"changes from 0.2x0.3 mm .* in 1.2.840.5"):
        open_source(tmp_path).frames()


def test_two_series_or_two_cines_are_not_one_sequence(tmp_path):
    (series := tmp_path / "series").mkdir()
    write_series(series)
    write_series(series, "b", "1.2.4")
    with pytest.raises(InvalidInputError, match="more than one series"):
        open_source(series)
    write_dicom(tmp_path / "1.dcm", pictures())
    assert open_source(tmp_path).info.frames == 5
    write_dicom(tmp_path / "2.dcm", pictures())
    with pytest.raises(InvalidInputError, match="name the file"):
        open_source(tmp_path)


def test_a_cine_with_fewer_frames_than_it_states(tmp_path):
    dataset = pydicom.dcmread(write_dicom(tmp_path / "a.dcm", shades(5), packing="jpeg"))
    dataset.NumberOfFrames = 7
    dataset.save_as(tmp_path / "a.dcm")
    with pytest.raises(InvalidInputError, match="truncated or damaged"):
        pixels_of(open_source(tmp_path / "a.dcm"))


def test_the_slices_of_a_volume_are_not_taken_for_a_cine(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", pictures(), DimensionOrganizationType="3D_TEMPORAL")
    with pytest.raises(InvalidInputError, match="slices of a volume"):
        open_source(path)
