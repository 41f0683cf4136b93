"""Small files in each format, written by the format's own library."""

import io
import zlib
from fractions import Fraction

import av
import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate


def pictures(count=5, shape=(48, 64), seed=0):
    """Frames that all differ, and that no flip or transpose leaves alike."""
    return np.random.default_rng(seed).integers(0, 256, (count, *shape), np.uint8)


def shades(count=12, shape=(48, 64)):
    """Frames that lossy codecs keep apart: each is a ramp on a level of its own."""
    ramp = np.linspace(0, 20, shape[1]) + np.zeros(shape)
    return np.array([20 + 8 * (n % 25) + ramp for n in range(count)], np.uint8)


def pixels_of(source, start=0):
    return np.array(list(source.images(start)))


def write_video(
    path, frames, codec="libx264", times_ms=None, options=None, rotation=0, aspect=None
):
    with av.open(str(path), "w", options=options) as film:
        stream = film.add_stream(codec, 25, {"g": "5", "bf": "2"})
        stream.height, stream.width = frames[0].shape
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        if rotation:
            stream.set_display_rotation(rotation)
        if times_ms:
            stream.codec_context.time_base = Fraction(1, 1000)
        for n, pixels in enumerate(frames):
            picture = av.VideoFrame.from_ndarray(pixels, "gray")
            if times_ms:
                picture.pts, picture.time_base = times_ms[n], Fraction(1, 1000)
            film.mux(stream.encode(picture))
        film.mux(stream.encode(None))
    return path


def region(box, delta_cm, spatial_format=1, units=(3, 3), flags=0):
    item = pydicom.Dataset()
    item.RegionSpatialFormat, item.RegionFlags = spatial_format, flags
    item.RegionLocationMinX0, item.RegionLocationMinY0 = box[:2]
    item.RegionLocationMaxX1, item.RegionLocationMaxY1 = box[2:]
    item.PhysicalUnitsXDirection, item.PhysicalUnitsYDirection = units
    item.PhysicalDeltaX, item.PhysicalDeltaY = delta_cm
    return item


def write_dicom(path, frames, photometric="MONOCHROME2", packing=None, bits=None, **elements):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.Modality = uid.UltrasoundMultiFrameImageStorage, "US"
    dataset.set_pixel_data(
        frames[0] if len(frames) == 1 else frames, photometric, bits or 8 * frames.itemsize
    )
    for keyword, value in elements.items():
        setattr(dataset, keyword, value)
    if packing == "rle":
        dataset.compress(uid.RLELossless, encoding_plugin="pydicom")
    elif packing == "implicit":
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    elif packing == "deflated":
        dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    elif packing in ("jpeg", "jpeg2000"):
        dataset.PixelData = encapsulate([_packed(f, packing) for f in frames], has_bot=False)
        dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
        is_jpeg = packing == "jpeg"
        syntax = uid.JPEGBaseline8Bit if is_jpeg else uid.JPEG2000Lossless
        dataset.file_meta.TransferSyntaxUID = syntax
        if is_jpeg and photometric == "RGB":
            dataset.PhotometricInterpretation = "YBR_FULL_422"
    dataset.save_as(path, enforce_file_format=True)
    if packing == "lossless jpeg":
        _to_lossless_jpeg(path)
    return path


def _packed(frame, packing):
    buffer = io.BytesIO()
    options = {"quality": 95} if packing == "jpeg" else {"no_jp2": True}
    Image.fromarray(frame).save(buffer, packing, **options)
    return buffer.getvalue()


def _to_lossless_jpeg(path):
    import gdcm

    reader, change, writer = (
        gdcm.ImageReader(),
        gdcm.ImageChangeTransferSyntax(),
        gdcm.ImageWriter(),
    )
    reader.SetFileName(str(path))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.JPEGLosslessProcess14_1))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(str(path))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()


def write_plus(path, frames, times_s=None, invalid=(), orientation="MFA", spacing="0.4 0.3 1"):
    """Write a Plus sequence as .mha, .mhd or .nrrd."""
    sizes, packed = " ".join(map(str, frames.shape[::-1])), zlib.compress(frames.tobytes())
    is_nrrd = path.suffix == ".nrrd"
    equals, status = (":=", "Status") if is_nrrd else (" = ", "ImageStatus")
    per_frame = "".join(
        f"Seq_Frame{n:04d}_Timestamp{equals}{times_s[n] if times_s else 100 + n / 10}\n"
        f"Seq_Frame{n:04d}_{status}{equals}{'INVALID' if n in invalid else 'OK'}\n"
        for n in range(len(frames))
    )
    if is_nrrd:
        x, y, _ = spacing.split()
        header = (
            f"NRRD0004\ndimension: 3\nencoding: raw\nkinds: domain domain list\nsizes: {sizes}\n"
            f"space dimension: 2\nspace directions: ({x},0) (0,{y}) none\ntype: uint8\n"
            f"ultrasound image orientation:={orientation}\n{per_frame}\n"
        )
        path.write_bytes(header.encode() + frames.tobytes())
        return path
    data = path.with_suffix(".zraw") if path.suffix == ".mhd" else None
    header = (
        f"ObjectType = Image\nNDims = {frames.ndim}\nCompressedData = True\nDimSize = {sizes}\n"
        f"ElementSpacing = {spacing}\nElementType = MET_UCHAR\n"
        f"UltrasoundImageOrientation = {orientation}\n{per_frame}"
        f"ElementDataFile = {data.name if data else 'LOCAL'}\n"
    )
    path.write_bytes(header.encode() + (b"" if data else packed))
    if data:
        data.write_bytes(packed)
    return path


def write_nrrd(path, stored, *lines):
    """Write bytes under a header of which `lines` give all but the type, sizes and encoding."""
    sizes = " ".join(map(str, stored.shape[::-1]))
    start = f"NRRD0005\ntype: uint8\ndimension: {stored.ndim}\nsizes: {sizes}\nencoding: raw"
    path.write_bytes("\n".join([start, *lines, "\n"]).encode() + stored.astype("u1").tobytes())
    return path


def write_pngs(folder, frames, name="{:05d}.png"):
    folder.mkdir(exist_ok=True)
    for number, frame in enumerate(frames, 1):
        Image.fromarray(frame).save(folder / name.format(number))
    return folder
