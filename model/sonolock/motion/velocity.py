"""A point's velocity, from noisy positions at irregular times."""

from sonolock.core.frame import Vector

NOISE_MM2 = 0.2**2  # the variance of a tracked position
JERK_MM2_S5 = 300.0  # how freely the acceleration changes: more gives less lag and more noise
SPEED_MM_S, ACCELERATION_MM_S2 = 15.0, 20.0  # their usual size, before anything is known
KNOWN_MM_S = 5.0  # a velocity with a larger standard deviation is not given


class VelocityFilter:
    """A Kalman filter of position, velocity and acceleration, which does not lag on a parabola.

    All axes have the same noise, so they share one covariance. It is written out in scalars,
    because at this size a numpy call costs more than the whole step.
    """

    def __init__(self, position_mm: Vector) -> None:
        self.position_mm = position_mm  # with less noise than the measured one
        self._axes = [(mm, 0.0, 0.0) for mm in position_mm]
        self._covariance = (NOISE_MM2, 0.0, 0.0, SPEED_MM_S**2, 0.0, ACCELERATION_MM_S2**2)

    def update(self, step_s: float, position_mm: Vector) -> Vector | None:
        """Take the position `step_s` later. Return mm/s, or None while that is still unsure."""
        # The covariances of position (x), velocity (v) and acceleration (a), moved on in time.
        xx, xv, xa, vv, va, aa = self._covariance
        t, half_t2, jerk = step_s, step_s * step_s / 2, JERK_MM2_S5 * step_s
        x_x, x_v = xx + t * xv + half_t2 * xa, xv + t * vv + half_t2 * va
        x_a, v_a = xa + t * va + half_t2 * aa, va + t * aa
        xx = x_x + t * x_v + half_t2 * x_a + jerk * half_t2 * half_t2 / 5
        xv = x_v + t * x_a + jerk * t * half_t2 / 4
        xa = x_a + jerk * half_t2 / 3
        vv += t * (va + v_a) + jerk * t * t / 3
        va = v_a + jerk * t / 2
        aa += jerk

        total_mm2 = xx + NOISE_MM2
        gain_x, gain_v, gain_a = xx / total_mm2, xv / total_mm2, xa / total_mm2
        kept, vv = 1 - gain_x, vv - gain_v * xv
        self._covariance = (xx * kept, xv * kept, xa * kept, vv, va - gain_v * xa, aa - gain_a * xa)
        axes = []
        for (x, v, a), measured_mm in zip(self._axes, position_mm, strict=True):
            expected_mm = x + t * v + half_t2 * a
            miss = measured_mm - expected_mm
            axes.append((expected_mm + gain_x * miss, v + t * a + gain_v * miss, a + gain_a * miss))
        self._axes = axes
        self.position_mm, velocity_mm_s, _ = zip(*axes, strict=True)
        return velocity_mm_s if vv < KNOWN_MM_S**2 else None
