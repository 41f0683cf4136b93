"""Enhanced US Volumes, structure sets and registrations, written with pydicom."""

import numpy as np
from pydicom import Dataset, uid

from tests.sources.makers import write_dicom

US_FRAME, CT_FRAME = "1.2.3.4", "1.2.3.5"


def item(**elements):
    dataset = Dataset()
    for keyword, value in elements.items():
        setattr(dataset, keyword, value)
    return dataset


def decimals(values, places=6):
    return [f"{value:.{places}f}" for value in np.ravel(values)]


def write_enhanced_us(path, volumes, grid, order=None, in_patient=True, flow=False, **elements):
    """Write volumes 0.25 s apart. `order` shuffles the frames, and `flow` adds Doppler frames."""
    cosines = np.reshape(grid.direction, (3, 3)).T[:2]
    frames, groups = [], []
    for t, volume in enumerate(volumes):
        for z, image in enumerate(volume):
            for n, kind in enumerate(("TISSUE_INTENSITY", "FLOW_VELOCITY")[: 1 + flow]):
                in_volume_mm = [0.0, 0.0, z * grid.spacing_mm[2]]
                group = item(
                    FrameContentSequence=[item(DimensionIndexValues=[t + 1, z + 1, n + 1])],
                    TemporalPositionSequence=[item(TemporalPositionTimeOffset=0.25 * t)],
                    ImageDataTypeSequence=[item(DataType=kind)],
                    PlanePositionVolumeSequence=[item(ImagePositionVolume=in_volume_mm)],
                )
                if in_patient:
                    position = decimals(grid.to_mm((0, 0, z)))
                    group.PlanePositionSequence = [item(ImagePositionPatient=position)]
                frames.append(~image if n else image)
                groups.append(group)
    shared = item(
        PixelMeasuresSequence=[item(PixelSpacing=decimals(grid.spacing_mm[1::-1]))],
        PlaneOrientationVolumeSequence=[item(ImageOrientationVolume=[1.0, 0, 0, 0, 1.0, 0])],
    )
    if in_patient:
        shared.PlaneOrientationSequence = [item(ImageOrientationPatient=decimals(cosines))]
    order = range(len(frames)) if order is None else order(len(frames))
    return write_dicom(
        path,
        np.array([frames[n] for n in order]),
        SOPClassUID=uid.EnhancedUSVolumeStorage,
        DimensionOrganizationType="3D_TEMPORAL",
        FrameOfReferenceUID=US_FRAME,
        VolumeFrameOfReferenceUID="1.2.3.6",
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=[groups[n] for n in order],
        **elements,
    )


def _save(path, kind, undefined_lengths=False, **elements):
    dataset = item(SOPClassUID=kind, SOPInstanceUID=uid.generate_uid(), **elements)
    for element in dataset.iterall():
        element.is_undefined_length = undefined_lengths and element.VR == "SQ"
    dataset.save_as(path, implicit_vr=True, little_endian=True, enforce_file_format=True)
    return path


def write_structure_set(path, rois, frame=US_FRAME, kind="CLOSED_PLANAR", places=2, **options):
    """Write each name's outlines. The outlines are listed in another order than the names."""
    numbered = list(enumerate(rois.items(), 3))

    def contour(points):
        data = decimals(points, places)
        return item(ContourGeometricType=kind, NumberOfContourPoints=len(points), ContourData=data)

    return _save(
        path,
        uid.RTStructureSetStorage,
        Modality="RTSTRUCT",
        StructureSetROISequence=[
            item(ROINumber=n, ROIName=name, ReferencedFrameOfReferenceUID=frame)
            for n, (name, _) in numbered
        ],
        ROIContourSequence=[
            item(ReferencedROINumber=n, ContourSequence=list(map(contour, outlines)))
            for n, (_, outlines) in reversed(numbered)
        ],
        **options,
    )


def write_registration(path, own_frame, other_frame, *other_to_own):
    def entry(frame, matrices):
        steps = [item(FrameOfReferenceTransformationMatrix=decimals(m)) for m in matrices]
        return item(
            FrameOfReferenceUID=frame, MatrixRegistrationSequence=[item(MatrixSequence=steps)]
        )

    return _save(
        path,
        uid.SpatialRegistrationStorage,
        Modality="REG",
        FrameOfReferenceUID=own_frame,
        RegistrationSequence=[entry(own_frame, [np.eye(4)]), entry(other_frame, other_to_own)],
    )


def circle(centre_mm, radius_mm, axes=None):
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    in_plane = radius_mm * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    return centre_mm + in_plane @ (np.eye(3) if axes is None else axes).T


def sphere(centre_mm, radius_mm, step_mm=2.0, axes=None):
    """A ball's outlines, in the planes of the first two columns of `axes`."""
    normal = (np.eye(3) if axes is None else axes)[:, 2]
    heights_mm = step_mm * (np.arange(-100, 100) + 0.5)
    return [
        circle(centre_mm + h * normal, np.sqrt(radius_mm**2 - h**2), axes)
        for h in heights_mm[np.abs(heights_mm) < radius_mm]
    ]
