"""A 3D target from a point and a radius."""

from sonolock.core.errors import InvalidInputError
from sonolock.viewer.commands import PickTarget, typed_in
from sonolock.viewer.scene import Still


def library_for(command: PickTarget, clicked: Still) -> bytes:
    """Learn the target from the one volume in which it was picked. This takes seconds."""
    # Imported late, since the kernels and scikit-learn are slow to load.
    from sonolock.volume.build import build_library
    from sonolock.volume.views import Example, ball

    volume = clicked.frame
    if volume.geometry.ndim != 3 or not volume.geometry.contains(command.centre_px):
        raise InvalidInputError("a target's centre must be a point inside a volume")
    with typed_in("radius"):
        mask = ball(
            volume.geometry, volume.geometry.point_to_mm(command.centre_px), command.radius_mm
        )
    return build_library([Example(volume, mask)])[0].to_bytes()
