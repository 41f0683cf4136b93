"""Prometheus metrics. Every label comes from a fixed set: none names a session or a landmark."""

from functools import partial

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Info,
    ProcessCollector,
    disable_created_metrics,
)

from sonolock.core.observation import State
from sonolock.core.result import HoldReason, Result
from sonolock.core.settings import Purpose
from sonolock.server.credentials import ServerCredentials
from sonolock.wire.info import ServerInfo

OUTCOMES = ("tracked", "dropped", "rejected")
STAGES = ("receive", "queue", "track", "gate", "total")

# An alert can judge a time only at a bucket's end. SonolockResultsLate needs the one at 0.2 s.
_SECONDS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2e-3, 5e-3, 0.01, 0.02, 0.05, 0.1, 0.2, 0.25, 0.5, 1)


class Metrics:
    """One server's metrics, in a registry of its own. Every series exists from the start."""

    def __init__(self, info: ServerInfo) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        build = {name: value for name, value in vars(info).items() if isinstance(value, str)}
        Info("sonolock", "The build and the device in use.", registry=registry).info(build)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, "sonolock", registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(name, text, labels, "sonolock", registry=registry)

        def histogram(name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(name, text, labels, "sonolock", registry=registry, buckets=buckets)

        self.ready = gauge("ready", "1 while new sessions are accepted.")
        sessions = gauge("sessions", "Open sessions.", "purpose")
        self.sessions = {purpose: sessions.labels(purpose.value) for purpose in Purpose}
        gauge("max_sessions", "The limit on open sessions.").set(info.limits.max_sessions)
        self.landmarks = gauge("landmarks", "Landmarks and 3D targets in open sessions.")
        self.watchers = gauge("watchers", "Open WatchSession streams.")
        self.rpcs = counter("rpcs", "Finished calls.", "method", "code")
        self.leases_expired = counter("leases_expired", "Sessions whose client went away.")
        self.storage_failures = counter("storage_failures", "Recordings or journals that stopped.")
        self._expiry = gauge(
            "certificate_expiry_timestamp_seconds", "When a certificate in use expires.", "setting"
        )
        self._reload_failed = gauge("reload_failed", "1 if the last SIGHUP found a bad file.")

        received = counter("frames_received", "Frames: tracked + dropped + rejected.")
        frames = counter("frames", "Frames by what became of them.", "outcome")
        self.frames = {outcome: frames.labels(outcome) for outcome in OUTCOMES}
        self.frames["received"] = received
        self.launch_sessions = histogram(
            "launch_sessions", "Sessions that shared a launch.", (1, 2, 4, 8, 16, 32)
        )
        stages = histogram("stage_seconds", "A frame's time by stage.", _SECONDS, "stage", "kind")
        self._stages = {
            ndim: [stages.labels(stage, f"{ndim}d") for stage in STAGES] for ndim in (2, 3)
        }
        self._age = histogram("result_age_seconds", "A live image's age when answered.", _SECONDS)
        self._apce = histogram("apce", "Sharpness of the responses.", (5, 10, 20, 40, 80, 160, 320))
        states = counter("observations", "Landmarks in tracked frames, by state.", "state")
        self._states = {state: states.labels(state.value) for state in State}

        holds = counter("holds", "Live results that hold the beam, by reason.", "reason")
        self._holds = {reason: holds.labels(reason.value) for reason in HoldReason}
        self.armed_seconds = counter("armed_seconds", "Time that sessions have been armed.")
        self.beam_on_seconds = counter("beam_on_seconds", "Time that the beam has been allowed.")

    def follow(self, credentials: ServerCredentials) -> None:
        """Report the credentials as they are at each scrape."""

        def expiry_utc_s(setting: str) -> float:
            return credentials.expiry_utc_s[setting]

        for setting in credentials.expiry_utc_s:
            self._expiry.labels(setting).set_function(partial(expiry_utc_s, setting))
        self._reload_failed.set_function(lambda: credentials.reload_failed)

    def observe_result(self, result: Result) -> None:
        if result.purpose is Purpose.LIVE:
            for reason in result.reasons:
                self._holds[reason].inc()

    def observe_frame(self, result: Result, ndim: int, marks_s: tuple[float, ...]) -> None:
        """Count a tracked frame. `marks_s` are the times at the stages' boundaries."""
        *stages, total = self._stages[ndim]
        for stage, start_s, end_s in zip(stages, marks_s, marks_s[1:], strict=False):
            stage.observe(end_s - start_s)
        total.observe(marks_s[-1] - marks_s[0])
        if result.purpose is Purpose.LIVE:
            self._age.observe(result.age_s)
        for seen in result.landmarks.values():
            self._states[seen.state].inc()
            if seen.apce is not None:
                self._apce.observe(seen.apce)
