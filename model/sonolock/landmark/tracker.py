"""The landmarks of one session, tracked in one batch."""

from sonolock.core.errors import InvalidInputError, NotFoundError
from sonolock.core.frame import Frame, Vector
from sonolock.core.observation import Observation, SeedReport, SeedWarning, State
from sonolock.core.state import check_point
from sonolock.landmark.bound import error_bound_mm
from sonolock.landmark.engine import Engine, Work, together
from sonolock.landmark.follower import Follower
from sonolock.landmark.patches import to_pixels, to_point
from sonolock.landmark.structure import surroundings

_FAINT_PROMINENCE = 1.7  # bare speckle seldom reaches it, and nine in ten vessels do
_BLANK_PROMINENCE = 0.01
_CLOSE_LIKENESS = 0.6  # any vessel scores about 0.5 for any other


class LandmarkTracker:
    """Its verbs return work for the engine to run, and it reads no clock."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.followers: dict[str, Follower] = {}

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.followers)

    def seed(self, name: str, frame: Frame, position_px: Vector) -> Work[SeedReport]:
        """Start following a point, or start again under an existing name, and judge the choice."""
        check_point(name, position_px, frame.geometry)
        position = to_point(frame, position_px)
        prominence, is_near_edge = surroundings(frame, position)
        if prominence < _BLANK_PROMINENCE:
            raise InvalidInputError(
                f"the image is blank round {position_px[0]:g},{position_px[1]:g}; "
                "choose a point inside the fan, on a frame that shows tissue"
            )
        slot = self.followers[name].slot if name in self.followers else self._engine.acquire()
        follower = self.followers[name] = Follower(
            slot, self._engine.preset.policy, frame, position
        )
        yield from follower.seed(frame)
        return _judge(follower, prominence, is_near_edge)

    def track(self, frame: Frame) -> Work[dict[str, Observation]]:
        """Find every landmark in the next frame."""
        followers = dict(self.followers)
        states = yield from together([follower.follow(frame) for follower in followers.values()])
        return {
            name: self._observe(follower, state, frame)
            for (name, follower), state in zip(followers.items(), states, strict=True)
        }

    def remove(self, name: str) -> None:
        if name not in self.followers:
            raise NotFoundError(f"there is no landmark {name!r}")
        self._engine.release(self.followers.pop(name).slot)

    def close(self) -> None:
        for name in self.names:
            self.remove(name)

    def _observe(self, follower: Follower, state: State, frame: Frame) -> Observation:
        reading = follower.reading
        if reading is None or state is State.LOST:
            return Observation(apce=reading.apce if reading else None)
        position_px = to_pixels(frame, follower.position)
        position_mm = frame.geometry.point_to_mm(position_px)
        is_bounded = state is State.TRACKING
        bound_mm = error_bound_mm(reading, self._engine.weights.bound) if is_bounded else None
        return Observation(state, position_px, position_mm, bound_mm, reading.apce)


def _judge(follower: Follower, prominence: float, is_near_edge: bool) -> SeedReport:
    likeness = max((one.score for one in follower.history.lookalikes), default=0.0)
    faults = {
        SeedWarning.LOW_STRUCTURE: prominence < _FAINT_PROMINENCE,
        SeedWarning.NEAR_EDGE: is_near_edge,
        SeedWarning.LOOKALIKE: likeness > _CLOSE_LIKENESS,
    }
    warnings = tuple(warning for warning, applies in faults.items() if applies)
    quality = prominence / (prominence + _FAINT_PROMINENCE) * 0.6 ** len(warnings)
    return SeedReport(quality, warnings)
