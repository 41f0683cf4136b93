"""A live session on a scripted patient, so that each rule can be tested to the millimetre."""

from dataclasses import replace

import numpy as np

from sonolock.core.frame import Frame, Geometry
from sonolock.core.observation import Observation, SeedReport, State
from sonolock.core.settings import Purpose, SessionSettings, Window
from sonolock.session.session import Session
from sonolock.session.timeline import Arrival

GEOMETRY = Geometry((128, 128), (1.0, 1.0))
VESSELS = {"a": (20.0, 30.0), "b": (60.0, 30.0), "c": (100.0, 30.0)}
GAINS = {"a": 1.0, "b": 1.2, "c": 0.9}  # the liver deforms
BOUND_MM = 0.5
PERIOD_S = 0.05
FEEDER_AHEAD_S = 5000.0
# The scripted patient's frames show no tissue, so the scene would never see a breath.
SETTINGS = SessionSettings(
    Purpose.LIVE, PERIOD_S, window=Window((-2, -2), (2, 3)), still_phantom=True
)


class Patient:
    """Stands in for the landmark tracker. A seeded point moves with its nearest vessel."""

    def __init__(self):
        self.breath_mm = 0.0
        self.hidden = set()
        self.points, self.times_s = {}, []

    @property
    def tracks(self):
        return list(self.points)

    def vessel_mm(self, vessel):
        x, y = VESSELS[vessel]
        return x, y + GAINS[vessel] * self.breath_mm

    def add(self, frame, point_px):
        vessel, track = min(VESSELS, key=lambda v: abs(VESSELS[v][0] - point_px[0])), object()
        self.points[track] = vessel, np.subtract(point_px, self.vessel_mm(vessel))
        return track, SeedReport(1.0)

    def tracks_at(self, frame, point_px):
        return []

    def update(self, request):
        self.times_s.append(request.frame.captured_at_s)
        return [self._observe(*point) for point in self.points.values()]

    def lead_astray(self, vessel, mm):
        for name, (own, offset_mm) in self.points.items():
            if own == vessel:
                self.points[name] = own, offset_mm + np.array([mm, 0])

    def remove(self, name):
        del self.points[name]

    def close(self):
        self.points.clear()

    def _observe(self, vessel, offset_mm):
        if vessel in self.hidden:
            return Observation()
        position = tuple((self.vessel_mm(vessel) + offset_mm).tolist())
        return Observation(State.TRACKING, position, position, BOUND_MM, 50.0)


class Rig:
    """Feeds frames on time, from a feeder whose clock is far from the host's."""

    def __init__(self, names="a", **changes):
        self.patient, self.journal, self.now_s = Patient(), [], 100.0
        self.geometry, self.pose = GEOMETRY, None
        self.session = self.open(replace(SETTINGS, **changes))
        self._rng = np.random.default_rng(0)
        for name in names:
            self.seed(name)

    def open(self, settings, epoch=7):
        return Session(
            settings,
            lambda: self.patient,
            epoch=epoch,
            now_s=self.now_s,
            utc_s=1.8e9,
            journal=self.journal.append,
        )

    def frame(self, offset_s=0.0, pixels=None):
        if pixels is None:
            pixels = self._rng.integers(256, size=self.geometry.shape, dtype=np.uint8)
            pixels[::2] = 0  # so that the scene finds no fan, and has no say
        return Frame(pixels, self.geometry, self.now_s + FEEDER_AHEAD_S + offset_s, self.pose)

    def seed(self, name, vessel=None, off_mm=(0, 0)):
        point = tuple(np.add(self.patient.vessel_mm(vessel or name), off_mm).tolist())
        self.session.seed(name, self.frame(), point, self.now_s, "ops")

    def step(self, breath_mm=None, offset_s=0.0, pixels=None, working_s=0.0, **arrival):
        self.now_s += PERIOD_S
        if breath_mm is not None:
            self.patient.breath_mm = breath_mm
        screening = self.session.screen(
            self.frame(offset_s, pixels), Arrival(self.now_s, **arrival)
        )
        return self.session.decide(screening, screening.observe(), self.now_s + working_s)

    def run(self, seconds, breath_mm=None, **options):
        return [self.step(breath_mm, **options) for _ in range(round(seconds / PERIOD_S))][-1]

    def breathe_to(self, breath_mm):
        return [self.step(mm) for mm in np.linspace(self.patient.breath_mm, breath_mm, 21)[1:]][-1]

    def arm(self):
        self.session.arm(self.session.status.revision, self.now_s, "ops")

    def zero(self):
        self.run(0.5)
        return self.session.zero_here(0.4, self.now_s, "ops")

    def gating(self):
        """Zero, arm and wait until the beam is on."""
        self.zero()
        self.arm()
        assert self.run(0.5).beam_on
        return self
