"""The less usual ways in which scanners store DICOM pixels."""

import io
import struct

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from sonolock.core.errors import InvalidInputError
from sonolock.sources import open_source
from tests.sources.makers import pictures, pixels_of, shades, write_dicom, write_video

TINTED = np.stack([shades(3) + 12, shades(3), shades(3) - 12], -1)


def rewrite(path, pixel_data=None, syntax=None, **elements):
    dataset = pydicom.dcmread(path)
    if pixel_data is not None:
        dataset.PixelData = pixel_data
    if syntax:
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    dataset.update(elements)
    dataset.save_as(path)
    return path


def jpeg_without(marker, rgb, mode="RGB", **options):
    buffer = io.BytesIO()
    Image.frombytes(mode, rgb.shape[1::-1], rgb.tobytes()).save(buffer, "jpeg", **options)
    data = buffer.getvalue()
    if marker is None:
        return data
    at = data.index(marker) - 4
    return data[:at] + data[at + 2 + int.from_bytes(data[at + 2 : at + 4]) :]


ADOBE_YCBCR = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x01"


@pytest.mark.parametrize(
    ("label", "marker", "options"),
    [
        ("RGB", None, {}),
        ("RGB", b"JFIF", {"subsampling": 2}),
        ("RGB", b"JFIF", {"subsampling": 0}),
        ("RGB", b"JFIF", {"subsampling": 0, "mode": "YCbCr"}),  # RGB, stored unconverted
        ("RGB", None, {"keep_rgb": True}),
        ("RGB", b"Adobe", {"keep_rgb": True}),
        ("YBR_FULL_422", b"JFIF", {}),
        ("YBR_FULL_422", b"JFIF", {"extra": ADOBE_YCBCR}),
        ("YBR_FULL_422", None, {"keep_rgb": True}),
    ],
)
def test_a_jpegs_colour_space_is_its_own_and_not_its_label(tmp_path, label, marker, options):
    frames = encapsulate([jpeg_without(marker, rgb, quality=95, **options) for rgb in TINTED])
    path = write_dicom(tmp_path / "a.dcm", TINTED, "RGB")
    rewrite(path, frames, uid.JPEGBaseline8Bit, PhotometricInterpretation=label)
    assert np.abs(pixels_of(open_source(path)) - TINTED @ (0.299, 0.587, 0.114)).max() < 3


def test_12_bit_jpeg(tmp_path):
    ramps = np.tile(np.arange(0, 256, 4), (2, 48, 1))
    stored = ramps.astype(np.uint16) << 4
    frames = [imagecodecs.jpeg8_encode(frame, level=98, bitspersample=12) for frame in stored]
    path = write_dicom(tmp_path / "a.dcm", stored, bits=12)
    rewrite(path, encapsulate(frames), uid.JPEGExtended12Bit)
    assert np.abs(pixels_of(open_source(path)) - ramps).max() < 3


@pytest.mark.parametrize("is_subsampled", [True, False])
def test_uncompressed_ybr_422(tmp_path, is_subsampled):
    ybr = np.stack([pictures(), pictures(seed=1), pictures(seed=2)], -1)
    pairs = np.concatenate([pictures().reshape(-1, 2), ybr.reshape(-1, 3)[::2, 1:]], 1)
    path = write_dicom(tmp_path / "a.dcm", ybr, "YBR_FULL")
    stored = pairs if is_subsampled else ybr
    rewrite(path, stored.tobytes(), PhotometricInterpretation="YBR_FULL_422")
    assert np.array_equal(pixels_of(open_source(path)), pictures())
    assert np.array_equal(pixels_of(open_source(path), 3), pictures()[3:])


@pytest.mark.parametrize(
    ("name", "codec", "syntax"),
    [
        ("a.mp4", "libx264", uid.MPEG4HP41),
        ("a.ts", "libx264", uid.MPEG4HP41F),
        ("a.h264", "libx264", uid.MPEG4HP41),
        ("a.mpg", "mpeg2video", uid.MPEG2MPML),
    ],
)
def test_an_embedded_video_reads_as_the_video_does(tmp_path, name, codec, syntax):
    video = write_video(tmp_path / name, shades(), codec)
    path = write_dicom(tmp_path / "a.dcm", shades(), FrameTime=50, PixelSpacing=[0.4, 0.4])
    stream = encapsulate([video.read_bytes()], fragments_per_frame=3, has_bot=False)
    source = open_source(rewrite(path, stream, syntax))
    assert (source.info.fps, source.info.spacing_mm) == (20, (0.4, 0.4))
    assert np.array_equal(pixels_of(source, 7), pixels_of(open_source(video))[7:])
    with pytest.raises(InvalidInputError, match="damaged: it holds 12 of its 15 frames"):
        open_source(rewrite(path, NumberOfFrames=15))


@pytest.mark.parametrize("packing", [None, "implicit", "deflated"])
def test_philips_cartesian_volumes(tmp_path, packing):
    path = write_dicom(tmp_path / "a.dcm", pictures(12), packing=packing, FrameTime=250)
    rewrite(path, NumberOfFrames=3, PhysicalDeltaX=0.08, PhysicalDeltaY=0.09)
    with pytest.raises(InvalidInputError, match="pixels of 12 images, but its header describes 3"):
        open_source(path)
    dataset = pydicom.dcmread(path)
    block = dataset.private_block(0x3001, "Philips3D", create=True)
    block.add_new(1, "UL", 4)
    block.add_new(3, "UN", struct.pack("<d", 0.1))
    dataset.save_as(path)
    source = open_source(path)
    assert (source.info.spacing_mm, source.info.fps) == ((0.8, 0.9, 1.0), 4)
    assert np.array_equal(pixels_of(source, 1), pictures(12).reshape(3, 4, 48, 64)[1:])


def test_big_endian_words_of_8_bit_frames_of_odd_size(tmp_path):
    frames = pictures(3, (5, 7))
    dataset = pydicom.dcmread(path := write_dicom(tmp_path / "a.dcm", frames))
    swapped = pydicom.Dataset({element.tag: element for element in dataset})
    swapped.file_meta, swapped.preamble = dataset.file_meta, dataset.preamble
    swapped.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian
    swapped.add_new("PixelData", "OW", np.frombuffer(dataset.PixelData, "u2").byteswap().tobytes())
    pydicom.dcmwrite(path, swapped, implicit_vr=False, little_endian=False, force_encoding=True)
    assert np.array_equal(pixels_of(open_source(path)), frames)


def test_a_file_without_a_preamble(tmp_path):
    dataset = pydicom.Dataset()
    dataset.update(pydicom.dcmread(write_dicom(tmp_path / "a.dcm", pictures())))
    dataset.save_as(tmp_path / "a.dcm", implicit_vr=True)
    assert np.array_equal(pixels_of(open_source(tmp_path / "a.dcm")), pictures())


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (uid.RTStructureSetStorage, "RT Structure Set, which holds no image; give it to"),
        (uid.RTPlanStorage, "RT Plan, which holds no image"),
        (uid.ComprehensiveSRStorage, "SR, which holds no image"),
    ],
)
def test_what_holds_no_image_is_named_and_not_called_damaged(tmp_path, kind, cause):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = kind, "1.2.3"
    dataset.save_as(tmp_path / "a.dcm", implicit_vr=True, enforce_file_format=True)
    with pytest.raises(InvalidInputError, match=cause):
        open_source(tmp_path / "a.dcm")


def test_a_dose_grid_is_no_cine(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", pictures(3), GridFrameOffsetVector=[0, 2, 4])
    with pytest.raises(InvalidInputError, match="slices of a volume"):
        open_source(path)


def test_a_truncated_cine_is_refused_at_once_and_in_plain_words(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", pictures())
    path.write_bytes(path.read_bytes()[:-360])
    with pytest.raises(InvalidInputError, match="damaged: it holds 15000 of 15360 bytes of pixels"):
        open_source(path)
