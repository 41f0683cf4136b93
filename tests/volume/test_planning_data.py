"""Contours from a planning system: where each ends up in the scan, and which are refused."""

from dataclasses import replace

import highdicom
import nibabel
import numpy as np
import pytest
import SimpleITK
from pydicom import uid
from pydicom.sr.codedict import codes
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

from sonolock.cli.main import build_app
from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Geometry
from sonolock.igtl.calibration import px_to_mm
from sonolock.offline.contours import DrawnOn, find_masks, read_on_grid
from sonolock.offline.registration import Axes, Moving, Registration
from sonolock.sources import open_source
from sonolock.sources.volumes import write_mask, write_volume
from tests.sources.makers import write_plus
from tests.sources.planning import (
    CT_FRAME,
    US_FRAME,
    circle,
    item,
    sphere,
    write_enhanced_us,
    write_registration,
    write_structure_set,
)


def turn(*vector):
    return Rotation.from_rotvec(vector).as_matrix()


def grid_round(centre_mm, size_px, spacing_mm, axes):
    origin_mm = centre_mm - axes @ (np.subtract(size_px, 1) * spacing_mm / 2)
    return Geometry(size_px, spacing_mm, tuple(origin_mm), tuple(axes.ravel()))


def ball(grid, centre_mm, radius_mm):
    points_mm = grid.to_mm(np.indices(grid.shape).transpose(1, 2, 3, 0)[..., ::-1])
    return np.linalg.norm(points_mm - centre_mm, axis=-1) <= radius_mm


def ball_mm3(radius_mm):
    return 4 / 3 * np.pi * radius_mm**3


SCAN = grid_round(np.array([40, -70, 120]), (64, 60, 48), (0.7, 0.8, 1.0), turn(0.2, -0.4, 1.0))
CENTRE, ASIDE = np.array([43.3, -72.1, 121.7]), np.array([33.0, -62.0, 114.0])
FLAT, OBLIQUE = np.eye(3), turn(0.7, 0.3, -0.2)
CT = grid_round(CENTRE + 1.1, (51, 45, 21), (0.9, 1.1, 2.0), FLAT)
SCAN_TO_CT = np.eye(4)
SCAN_TO_CT[:3, :3], SCAN_TO_CT[:3, 3] = turn(0.03, -0.02, 0.04), (4, -3, 2)
CT_TO_SCAN, CENTRE_IN_CT = np.linalg.inv(SCAN_TO_CT), SCAN_TO_CT[:3] @ (*CENTRE, 1)


@pytest.fixture(autouse=True)
def scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels = np.full(SCAN.shape, 90, np.uint8)
    write_enhanced_us(tmp_path / "us.dcm", [pixels], SCAN)
    write_volume(tmp_path / "us.nrrd", pixels, SCAN, False)


def target(path, *segments, scan="us.dcm", registration=None, spacing_mm=None):
    """Return the centre and the volume of the target, as `library build` reads it."""
    source = open_source(scan, spacing_mm)
    (mask,) = find_masks(path, source, None, segments, registration).values()
    grid = source.geometry
    points_px = np.argwhere(read_on_grid(mask, grid, bool(spacing_mm)))[:, ::-1]
    return grid.to_mm(points_px.mean(axis=0)), len(points_px) * np.prod(grid.spacing_mm)


def check(found, centre_mm, volume_mm3):
    assert found[0] == pytest.approx(centre_mm, abs=0.15)
    assert found[1] == pytest.approx(volume_mm3, rel=0.03)


@pytest.mark.parametrize(
    ("axes", "step_mm", "places"),
    [(FLAT, 3, 2), (FLAT, 1.25, 1), (OBLIQUE, 2, 2), (OBLIQUE, 0.4, 2), (FLAT[[2, 0, 1]], 2, 2)],
)
@pytest.mark.parametrize("scan", ["us.dcm", "us.nrrd"])
def test_a_structure_is_chosen_by_name_in_any_plane(tmp_path, scan, axes, step_mm, places):
    rois = {"Liver": sphere(CENTRE, 90, 9), "GTV 1": sphere(CENTRE, 9, step_mm, axes)[::-1]}
    path = write_structure_set(tmp_path / "RS.1.2", rois, places=places)
    check(target(path, "gtv 1", scan=scan), CENTRE, ball_mm3(9))


def test_structures_are_listed_and_joined(tmp_path):
    rois = {"GTV": sphere(CENTRE, 8), "Node": sphere(ASIDE, 4, 1), "Core": sphere(CENTRE, 5)}
    path = write_structure_set(tmp_path / "rs.dcm", rois)
    with pytest.raises(InvalidInputError, match=r"'GTV', 'Node', 'Core'.*--segment"):
        target(path)
    check(target(path, "all"), (8 * CENTRE + ASIDE) / 9, ball_mm3(8) + ball_mm3(4))


@pytest.mark.parametrize("style", ["CLOSED_PLANAR", "CLOSEDPLANAR_XOR", "keyhole"])
def test_holes_islands_and_separate_outlines_in_a_slice(tmp_path, style):
    discs = [((0, 0), 9, 1), ((2, 0), 5.5, -1), ((2, 1), 2, 1), ((-11, 8), 2.5, 1)]
    outlines = []
    for z in range(-4, 5, 2):
        outer, hole, *rest = (circle(CENTRE + OBLIQUE @ (*c, z), r, OBLIQUE) for c, r, _ in discs)
        keyhole = np.vstack([outer, outer[:1], hole[:1], hole[::-1]])
        outlines += [*rest, keyhole] if style == "keyhole" else [hole, *rest, outer]
    kind = style.replace("keyhole", "CLOSED_PLANAR")
    areas = [sign * np.pi * radius**2 for _, radius, sign in discs]
    middle = np.average([centre for centre, *_ in discs], axis=0, weights=areas)
    found = target(write_structure_set(tmp_path / "rs.dcm", {"GTV": outlines}, kind=kind))
    check(found, CENTRE + OBLIQUE @ (*middle, 0), 10 * sum(areas))


def test_a_repeated_outline_and_a_gap_between_two_parts(tmp_path):
    up = np.array([0, 0, 8])
    outlines = 2 * sphere(CENTRE + up, 5, 1) + sphere(CENTRE - up, 5, 1)
    path = write_structure_set(tmp_path / "rs.dcm", {"GTV": outlines})
    check(target(path), CENTRE, 2 * ball_mm3(5))


@pytest.mark.parametrize(
    ("outlines", "message"),
    [
        ([], "no closed outlines"),
        (sphere(CENTRE, 8)[:1], "single slice"),
        ([sphere(CENTRE, 8)[n] for n in (0, 1, 3, 5, 7)], "skip slices"),
        ([circle(np.add(CENTRE, (0, 0, z)), 5) for z in (0, 2, 5, 7)], "unevenly spaced"),
        ([*sphere(CENTRE, 8), circle(CENTRE, 8, OBLIQUE)], "parallel planes"),
        (sphere(np.add(CENTRE, (0, 0, 20)), 8), r"\d% .*outside.*z 135 to 149 mm, and the scan x"),
        (sphere(CENTRE * (-1, -1, 1), 8), "100% .* spans x -51 to -35.*RAS values labelled LPS"),
    ],
)
def test_a_structure_that_cannot_be_right_is_refused(tmp_path, outlines, message):
    with pytest.raises(InvalidInputError, match=message):
        target(write_structure_set(tmp_path / "rs.dcm", {"GTV": outlines}))


@pytest.mark.parametrize("undefined_lengths", [False, True])
def test_a_cut_structure_set_is_refused(tmp_path, undefined_lengths):
    path, rois = tmp_path / "rs.dcm", {"GTV": sphere(CENTRE, 8)}
    whole = write_structure_set(path, rois, undefined_lengths=undefined_lengths).read_bytes()
    starts = [n for n in range(len(whole)) if whole.startswith(b"\xfe\xff\x00\xe0", n)]
    for end in (*starts, *range(500, len(whole) - 20, 997)):
        path.write_bytes(whole[:end])
        with pytest.raises(InvalidInputError, match=r"rs\.dcm"):
            target(path)


def write_segmentation(path, grid, kind, frame=US_FRAME, **masks):
    image = item(
        **dict.fromkeys(("PatientID", "PatientName", "PatientBirthDate", "PatientSex"), ""),
        **dict.fromkeys(("StudyID", "StudyDate", "StudyTime", "AccessionNumber"), ""),
        **{f"{level}InstanceUID": uid.generate_uid() for level in ("Study", "Series", "SOP")},
        SOPClassUID=uid.CTImageStorage,
        Modality="CT",
        FrameOfReferenceUID=frame,
        Rows=4,
        Columns=4,
        PixelSpacing=[1, 1],
        SliceThickness=1,
        ImagePositionPatient=[0, 0, 0],
        ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
    )
    voxels = np.stack(list(masks.values()), axis=-1)
    if kind == "FRACTIONAL":
        voxels = np.where(voxels, 0.8, 0.1)
    volume = highdicom.Volume(
        voxels,
        px_to_mm(grid)[:, [2, 1, 0, 3]],
        "PATIENT",
        frame,
        channels={"SegmentNumber": list(range(1, len(masks) + 1))},
    )
    segments = [
        highdicom.seg.SegmentDescription(n, name, codes.SCT.Tissue, codes.SCT.Tissue, "MANUAL")
        for n, name in enumerate(masks, 1)
    ]
    identity = (uid.generate_uid(), 1, uid.generate_uid(), 1, "Maker", "Model", "1", "1")
    highdicom.seg.Segmentation([image], volume, kind, segments, *identity).save_as(path)
    return path


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
@pytest.mark.parametrize("axes", [FLAT, OBLIQUE], ids=["axial", "oblique"])
def test_a_dicom_segmentation(tmp_path, kind, axes):
    grid = grid_round(CENTRE + 1.1, CT.size_px, CT.spacing_mm, axes)
    masks = {"Node": ball(grid, ASIDE, 4), "GTV": ball(grid, CENTRE, 8)}
    path = write_segmentation(tmp_path / "seg.dcm", grid, kind, **masks)
    with pytest.raises(InvalidInputError, match="2 segments: 'Node', 'GTV'"):
        target(path)
    for name, voxels in masks.items():
        centre_mm = grid.to_mm(np.argwhere(voxels).mean(axis=0)[::-1])
        check(target(path, name), centre_mm, voxels.sum() * np.prod(grid.spacing_mm))
    with pytest.raises(InvalidInputError, match=r"Segmentation.*as --masks"):
        open_source(path)


def test_a_segmentation_that_leaves_out_the_slices_between_two_parts(tmp_path):
    voxels = ball(SCAN, CENTRE, 8)
    voxels[np.flatnonzero(voxels.any(axis=(1, 2)))[3:6]] = False
    source = open_source("us.dcm")
    path = write_segmentation(tmp_path / "seg.dcm", SCAN, "BINARY", GTV=voxels)
    mask = find_masks(path, source, None)[0]
    assert np.array_equal(read_on_grid(mask, source.geometry, False), voxels)


def test_a_label_map_in_ras_on_another_grid(tmp_path):
    labels = 3 * ball(CT, CENTRE, 9) + 5 * ball(CT, ASIDE, 3)
    to_ras = np.diag([-1, -1, 1, 1]) @ px_to_mm(CT)
    image = nibabel.as_closest_canonical(nibabel.Nifti1Image(labels.T.astype("u1"), to_ras))
    image.to_filename("labels.nii.gz")
    check(target(tmp_path / "labels.nii.gz", "3"), CENTRE, ball_mm3(9))


def test_a_scan_with_no_place_takes_only_what_was_drawn_on_it(tmp_path):
    plain, centre_mm = Geometry(SCAN.size_px, SCAN.spacing_mm), np.array([20.0, 25.0, 22.0])
    write_volume(tmp_path / "plain.mha", np.ones(plain.shape, np.uint8), plain, False)
    write_enhanced_us("apex.dcm", [np.ones(plain.shape, np.uint8)], SCAN, in_patient=False)
    for name, spacing_mm in (("crop.nrrd", (0.5,) * 3), ("ct.nrrd", (1.5,) * 3)):
        grid = grid_round(centre_mm, (50, 50, 50), spacing_mm, FLAT)
        write_mask(tmp_path / name, ball(grid, centre_mm, 9), grid)
    path = write_structure_set(tmp_path / "rs.dcm", {"GTV": sphere(centre_mm, 9)})
    check(target(tmp_path / "crop.nrrd", scan="plain.mha"), centre_mm, ball_mm3(9))
    for mask in (path, tmp_path / "ct.nrrd"):
        with pytest.raises(InvalidInputError, match=r"origin is zero.*--same-frame"):
            target(mask, scan="plain.mha")
    with pytest.raises(InvalidInputError, match="frame of reference"):
        target(path, scan="apex.dcm")
    with pytest.raises(InvalidInputError, match="--spacing replaces"):
        target(tmp_path / "crop.nrrd", scan="plain.mha", spacing_mm=0.9)
    check(target(path, scan="plain.mha", registration=Registration()), centre_mm, ball_mm3(9))


@pytest.fixture
def on_ct(tmp_path):
    """A structure that also fits in the scan with no transform, or with a reversed one."""
    return write_structure_set(tmp_path / "rs.dcm", {"GTV": sphere(CENTRE_IN_CT, 6, 1)}, CT_FRAME)


def test_another_frame_of_reference_needs_a_transform(on_ct):
    with pytest.raises(InvalidInputError, match=f"{CT_FRAME} and its scan in {US_FRAME}.*--transf"):
        target(on_ct)


@pytest.mark.parametrize("name", ["a.tfm", "a.txt", "a.h5"])
@pytest.mark.parametrize("moving", Moving)
def test_an_itk_transform_moves_the_contour_as_itk_moves_an_image(tmp_path, on_ct, moving, name):
    matrix = SCAN_TO_CT if moving is Moving.MASKS else CT_TO_SCAN
    pivot = np.array([10.0, 20.0, 30.0])
    shift = matrix[:3] @ (*pivot, 1) - pivot
    transform = SimpleITK.AffineTransform(matrix[:3, :3].ravel(), shift, pivot)
    SimpleITK.WriteTransform(SimpleITK.CompositeTransform([transform]), name)
    registration = Registration(tmp_path / name, moving)
    check(target(on_ct, registration=registration), CENTRE, ball_mm3(6))
    if moving is Moving.MASKS:
        write_mask(tmp_path / "ct.mha", ball(CT, CENTRE_IN_CT, 9), CT)
        ct, us = SimpleITK.ReadImage("ct.mha"), SimpleITK.ReadImage("us.nrrd")
        moved = SimpleITK.Resample(ct, us, transform, SimpleITK.sitkNearestNeighbor)
        SimpleITK.WriteImage(moved, "moved.mha")
        found = target(tmp_path / "ct.mha", registration=registration)
        check(found, *target(tmp_path / "moved.mha"))


@pytest.mark.parametrize("axes", Axes)
@pytest.mark.parametrize("moving", Moving)
def test_a_plain_matrix_maps_the_points_of_what_moves(tmp_path, on_ct, moving, axes):
    matrix = CT_TO_SCAN if moving is Moving.MASKS else SCAN_TO_CT
    signs = np.array([-1, -1, 1, 1] if axes is Axes.RAS else [1, 1, 1, 1])
    np.savetxt("m.txt", matrix * np.outer(signs, signs))
    registration = Registration(tmp_path / "m.txt", moving, axes)
    check(target(on_ct, registration=registration), CENTRE, ball_mm3(6))


@pytest.mark.parametrize("scan", ["us.dcm", "us.nrrd"])
def test_a_dicom_registration_gives_its_own_direction(tmp_path, on_ct, scan):
    path, rotation, shift = tmp_path / "reg.dcm", SCAN_TO_CT.copy(), np.eye(4)
    rotation[:3, 3], shift[:3, 3] = 0, SCAN_TO_CT[:3, 3]
    for frames in ((US_FRAME, CT_FRAME, CT_TO_SCAN), (CT_FRAME, US_FRAME, rotation, shift)):
        write_registration(path, *frames)
        check(target(on_ct, scan=scan, registration=Registration(path)), CENTRE, ball_mm3(6))
    write_registration(path, US_FRAME, "1.9", CT_TO_SCAN)
    with pytest.raises(InvalidInputError, match=rf"registers .* 1\.9, .* contours in {CT_FRAME}"):
        target(on_ct, scan=scan, registration=Registration(path))


def run(line):
    words = line.split()
    return CliRunner().invoke(build_app(words[0]), words, catch_exceptions=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--transform m.txt", "which way it goes"),
        ("--transform m.txt --moving scan", "which axes"),
        ("--transform columns.txt --moving scan --axes lps", "row by row"),
        ("--transform mirror.txt --moving scan --axes RAS", "mirrors"),
        ("--transform voxels.txt --moving scan --axes lps", "scales lengths by 0.3"),
        ("--transform spline.tfm --moving masks", "not a linear"),
        ("--transform CUT.TFM --moving masks", "lacks its Parameters or FixedParameters"),
        ("--transform two.tfm --moving masks", "several transforms"),
        ("--transform spline.tfm --moving masks --axes ras", "always in LPS"),
        ("--transform us.dcm", "not a Spatial Registration"),
        ("--transform absent.tfm", "does not exist"),
        ("--transform m.txt --same-frame", "either"),
        ("--moving scan", "describe a --transform"),
    ],
)
def test_a_transform_that_could_be_misread_is_refused(tmp_path, on_ct, options, message):
    np.savetxt("m.txt", SCAN_TO_CT)
    np.savetxt("columns.txt", SCAN_TO_CT.T)
    np.savetxt("mirror.txt", np.diag([-1, 1, 1, 1]))
    np.savetxt("voxels.txt", np.diag([0.3, 0.3, 0.3, 1]))
    SimpleITK.WriteTransform(SimpleITK.BSplineTransform(3), "spline.tfm")
    shift = "Transform: TranslationTransform_double_3_3\nParameters: 1 0 0\nFixedParameters:\n"
    (tmp_path / "two.tfm").write_text("#Insight Transform File V1.0\n" + 2 * shift)
    (tmp_path / "CUT.TFM").write_text("#Insight Transform File V1.0\n" + shift[:-17])
    with pytest.raises(InvalidInputError, match=message):
        run(f"library build us.dcm --masks rs.dcm --out a.lib {options}")


def test_a_contour_outside_the_fan_is_refused_and_still_drawn(tmp_path):
    pixels = np.zeros(SCAN.shape, np.uint8)
    pixels[..., :12] = 90
    write_enhanced_us("us.dcm", [pixels], SCAN)
    write_structure_set(tmp_path / "rs.dcm", {"GTV": sphere(CENTRE, 6)})
    with pytest.raises(InvalidInputError, match=r"100% .* scanned fan, at x 3[78] to 49"):
        run("library build us.dcm --masks rs.dcm --out a.lib --overlay a.png")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_from_a_structure_set_to_a_track(tmp_path, training, treatment):
    plain = training[0].frame.geometry
    grid = replace(plain, origin_mm=SCAN.origin_mm, direction=SCAN.direction)
    planned_mm, *treated_mm = (
        grid.to_mm(plain.to_px(shot.centre_mm)) for shot in (training[1], *treatment[:2])
    )
    write_enhanced_us("plan.dcm", [shot.frame.pixels for shot in training[:2]], grid)
    write_enhanced_us("day1.dcm", [shot.frame.pixels for shot in treatment[:2]], grid)
    write_volume(tmp_path / "plan.nrrd", training[1].frame.pixels, grid, False)
    write_structure_set(tmp_path / "rs.dcm", {"Body": [], "GTV": sphere(planned_mm, 8)})
    options = "--masks rs.dcm --segment GTV --out a.lib"
    assert "check it with --overlay" in run(f"library build plan.nrrd {options}").stderr
    result = run(f"library build plan.dcm --frame 1 {options}")
    assert result.stderr == ""
    _, volume_ml, _, _, centre, *_ = result.stdout.splitlines()[1].split()
    check((np.array(centre.split(","), float), 1e3 * float(volume_ml)), planned_mm, ball_mm3(8))
    run("track day1.dcm --library a.lib --out a.csv")
    rows = np.genfromtxt("a.csv", delimiter=",", names=True)
    found_mm = np.column_stack([rows[f"{axis}_mm"] for axis in "xyz"])
    assert np.abs(found_mm - treated_mm).max() < 0.5


def test_a_mask_of_a_flipped_plus_volume_must_say_which_way_round_it_is(tmp_path):
    pixels = np.full((2, 20, 24, 30), 90, np.uint8)
    pixels[:, 3:7, 4:9, 5:11] = 200
    stored = pixels[0] == 200
    source = open_source(
        write_plus(tmp_path / "a.igs.mha", pixels, None, (), "UNA", "0.7 0.7 0.7 1")
    )
    lesion = next(source.images()) == 200

    def read(path, drawn_on=None):
        mask = find_masks(path, source, 0, drawn_on=drawn_on)[0]
        return read_on_grid(mask, source.geometry, False)

    for drawn_on, voxels in ((DrawnOn.STORED, stored), (DrawnOn.FLIPPED, lesion)):
        write_mask(path := tmp_path / "mask.nrrd", voxels, source.geometry)
        assert np.array_equal(read(path, drawn_on), lesion)
    with pytest.raises(InvalidInputError, match=r"flipped along x and y.*--drawn-on stored"):
        read(path)
    masks = (pixels == 200).astype(np.uint8)
    path = write_plus(tmp_path / "masks.igs.mha", masks, None, (), "UNA", "0.7 0.7 0.7 1")
    assert np.array_equal(read(path), lesion)
    assert np.array_equal(read(path, DrawnOn.STORED), lesion)
