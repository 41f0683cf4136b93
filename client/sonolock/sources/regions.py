"""The pixel spacing of a DICOM image, from its ultrasound regions."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydicom import Dataset

from sonolock.core.frame import Vector
from sonolock.sources.reader import Box, UnknownSpacingError, format_size

_SPATIAL_2D = 1
CENTIMETRES = 3  # the only unit of length that the standard allows a region


@dataclass(frozen=True)
class Region:
    """A rectangle of the image. M-mode, Doppler spectra and traces have no spacing."""

    box_px: Box
    spacing_mm: Vector | None
    low_priority: bool = False  # it lies beneath any region that overlaps it

    def holds(self, point_px: Vector) -> bool:
        left, top, right, bottom = self.box_px
        return left <= point_px[0] <= right and top <= point_px[1] <= bottom

    def fits(self, size_px: tuple[int, ...]) -> bool:
        # Some scanners count the far edge one past the last pixel.
        return self.box_px[2] <= size_px[0] and self.box_px[3] <= size_px[1]


def regions_of(dataset: Dataset) -> tuple[Region, ...]:
    """Return the ultrasound regions or, without any, the whole image if it has a spacing."""
    if items := dataset.get("SequenceOfUltrasoundRegions"):
        return tuple(map(_region, items))
    for group in dataset.get("SharedFunctionalGroupsSequence") or ():
        for measures in group.get("PixelMeasuresSequence") or ():
            dataset.PixelSpacing = measures.get("PixelSpacing")
    if not dataset.get("PixelSpacing"):
        return ()
    between_rows, between_columns = map(float, dataset.PixelSpacing)
    return (Region((0, 0, dataset.Columns, dataset.Rows), (between_columns, between_rows)),)


def calibrated_boxes(regions: Sequence[Region], size_px: tuple[int, ...]) -> tuple[Box, ...]:
    """Return the 2D regions, or none if the image was resized after they were written."""
    spatial = [region for region in regions if region.spacing_mm]
    if not all(region.fits(size_px) for region in spatial):
        return ()
    boxes = (region.box_px for region in spatial)
    return tuple((x, y, min(r, size_px[0] - 1), min(b, size_px[1] - 1)) for x, y, r, b in boxes)


def spacing_at(
    regions: Sequence[Region], size_px: tuple[int, ...], landmarks_px: Sequence[Vector]
) -> Vector:
    """Return the one spacing that holds at all the landmarks or, without any, everywhere."""
    spatial = [region for region in regions if region.spacing_mm]
    if not spatial:
        raise UnknownSpacingError("it has no calibrated 2D ultrasound region")
    for region in spatial:
        if not region.fits(size_px):
            raise UnknownSpacingError(
                f"its calibrated region reaches pixel {region.box_px[2:]} of an image of "
                f"{format_size(size_px)}, so the image was resized or cropped after calibration"
            )
    # A landmark outside the image is the tracker's to refuse, in plainer words.
    image = Region((0, 0, size_px[0] - 1, size_px[1] - 1), None)
    chosen = [r for point in landmarks_px if image.holds(point) for r in _at(regions, point)]
    first, *others = sorted({r.spacing_mm for r in chosen or spatial if r.spacing_mm})
    if others:
        both = f"({format_size(first)} and {format_size(others[-1])} mm)"
        raise UnknownSpacingError(
            f"the landmarks lie in regions of different spacing {both}"
            if chosen
            else f"its regions differ in spacing {both}, and no landmark picks one"
        )
    return first


def _at(regions: Sequence[Region], point_px: Vector) -> list[Region]:
    holding = [region for region in regions if region.holds(point_px)]
    on_top = [region for region in holding if not region.low_priority]
    if spatial := [region for region in on_top or holding if region.spacing_mm]:
        return spatial
    raise UnknownSpacingError(
        f"the landmark at {point_px[0]:g},{point_px[1]:g} lies in no calibrated 2D region"
    )


def _region(item: Dataset) -> Region:
    left, top, right, bottom = (
        item.get(f"RegionLocation{corner}") or 0 for corner in ("MinX0", "MinY0", "MaxX1", "MaxY1")
    )
    is_2d = item.get("RegionSpatialFormat", _SPATIAL_2D) == _SPATIAL_2D
    spacing_mm = steps_mm(item) if is_2d else None
    return Region((left, top, right, bottom), spacing_mm, bool((item.get("RegionFlags") or 0) & 1))


def steps_mm(item: Dataset, unstated_unit: int | None = None) -> Vector | None:
    """Return Physical Delta X and Y, if both are lengths."""
    units = {item.get(f"PhysicalUnits{axis}Direction", unstated_unit) for axis in "XY"}
    steps_cm = (item.get("PhysicalDeltaX"), item.get("PhysicalDeltaY"))
    if units != {CENTIMETRES} or not all(steps_cm):
        return None
    return tuple(round(10 * abs(step), 9) for step in steps_cm)
