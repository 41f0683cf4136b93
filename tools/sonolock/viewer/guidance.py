"""How today's view differs from the plan's, in the pixels in which the page draws it."""

import math
from typing import Any

import numpy as np

from sonolock.core.frame import Geometry
from sonolock.core.plan import PlanComparison
from sonolock.session.restored import MATCH_DEG, MATCH_MM


def describe_guidance(
    comparison: PlanComparison | None, geometry: Geometry | None
) -> dict[str, Any] | None:
    if comparison is None or geometry is None:
        return None
    offset = comparison.view_offset
    if len(offset.pivot_mm) != geometry.ndim:
        return None
    today_px = geometry.to_px(offset.pivot_mm)
    planned_px = geometry.to_px(np.subtract(offset.pivot_mm, offset.shift_mm))
    is_near = math.hypot(*offset.shift_mm) <= MATCH_MM
    is_near &= math.hypot(*offset.rotation_deg) <= MATCH_DEG
    is_beyond_doubt = math.hypot(*offset.shift_mm) > offset.shift_bound_mm
    # The image's axes may be flipped or turned within its physical frame, and the screen's are not.
    axes = np.reshape(geometry.direction, (geometry.ndim, -1))
    turn_deg = np.multiply(offset.rotation_deg, np.linalg.det(axes))
    return {
        "lines": comparison.lines(),
        "today_px": today_px.tolist(),
        "planned_px": planned_px.tolist(),
        "shift_mm": (offset.shift_mm @ axes).tolist(),
        "turn_deg": (turn_deg @ axes if geometry.ndim == 3 else turn_deg).tolist(),
        "is_same_phase": comparison.is_same_phase,
        # A rough offset that is within its bound may be nothing but the breath.
        "needs_move": not is_near if comparison.is_same_phase else is_beyond_doubt,
        "is_matched": comparison.is_same_phase and is_near,
    }
