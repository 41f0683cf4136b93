"""Files from real scanners, against each format's own library."""

import av
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk  # noqa: N813
from pydicom.pixels import apply_color_lut

from sonolock.sources import open_source
from tests.sources.makers import pixels_of


def by_its_library(path):
    if path.suffix == ".dcm":
        dataset = pydicom.dcmread(path)
        pixels = pydicom.pixels.pixel_array(dataset, index=0)
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            pixels = apply_color_lut(pixels, dataset) >> 8
        return pixels @ (0.299, 0.587, 0.114) if pixels.ndim == 3 else pixels
    if path.suffix in (".mp4", ".avi"):
        with av.open(str(path)) as video:
            return next(video.decode(video=0)).to_ndarray(format="gray")
    pixels = sitk.GetArrayFromImage(sitk.ReadImage(path.with_suffix(".mha")))
    return pixels[0] if ".igs" in path.name else pixels


@pytest.mark.parametrize(
    ("name", "frames", "spacing_mm", "fps"),
    [
        ("dicom/JPGLosslessP14SV1_1s_1f_8b.dcm", 1, 0.25477, None),
        ("dicom/OBXXXX1A_rle_2frame.dcm", 2, 0.26229, None),
        ("dicom/US1_J2KR.dcm", 1, None, None),
        ("dicom/color3d_jpeg_baseline.dcm", 120, 0.5105, 30),
        ("dicom/examples_ybr_color.dcm", 30, None, 30),
        ("plus/NwirePhantomFreehand.igs.mha", 97, None, 9.453),
        ("plus/NwirePhantomFreehand.igs.nrrd", 97, None, 9.453),
        ("plus/SpinePhantomFreehandReconstructed.mha", 1, 0.5, None),
        ("plus/WaterTankBottomTranslationVideoBuffer.igs.mha", 201, None, 11.483),
        ("video/clarius-ocular-short.mp4", 50, None, 25),
        ("video/subcostal.avi", 273, None, 25),
    ],
)
def test_it_opens_and_looks_right(shared_data, name, frames, spacing_mm, fps):
    path = shared_data / "formats" / name
    source = open_source(path)
    info = source.info
    assert info.frames == frames
    assert (info.spacing_mm and info.spacing_mm[0]) == pytest.approx(spacing_mm, abs=1e-4)
    assert info.fps == pytest.approx(fps, abs=1e-3)
    assert len(pixels_of(source, frames - 1)) == 1
    assert np.abs(next(source.images()) - by_its_library(path).astype(float)).mean() < 0.5
