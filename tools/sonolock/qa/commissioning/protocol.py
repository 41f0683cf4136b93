"""The order of the tests, and what each passes on to the next."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

from sonolock.client import Client
from sonolock.core.errors import SonolockError
from sonolock.qa.commissioning.dose import margin_and_dose
from sonolock.qa.commissioning.faults import FAULTS
from sonolock.qa.commissioning.geometry import clinical_conditions, dynamic_trace, static_shifts
from sonolock.qa.commissioning.injection import inject
from sonolock.qa.commissioning.interruption import interruption
from sonolock.qa.commissioning.latency import sine_latency
from sonolock.qa.commissioning.motions import Motion, built_in
from sonolock.qa.commissioning.outcome import Outcome
from sonolock.qa.commissioning.record import Record
from sonolock.qa.commissioning.set_ups import SET_UPS
from sonolock.qa.commissioning.settings import TESTS, Protocol


def untested(protocol: Protocol, only: Collection[str]) -> list[str]:
    """Say which faults are left out because the server could not see them."""
    return [
        f"Not tested: {fault.name.lower()}. The server detects that only at {fault.least_fps:g} Hz "
        f"or more, so at {protocol.fps:g} Hz it does not hold the beam."
        for fault in FAULTS
        if "faults" in only and not protocol.quick and protocol.fps < fault.least_fps
    ]


def run_protocol(
    client: Client, protocol: Protocol, traces: Sequence[Motion] = (), only: Collection[str] = TESTS
) -> Iterator[Outcome]:
    """Yield each outcome as it is known. A test that cannot be finished fails, and the rest run."""
    regular, irregular, held = built_in(protocol.trace_s)
    traces = traces or ([regular] if protocol.quick else [regular, irregular, held])
    latency_s = math.nan
    records: list[Record] = []

    def horizon_s() -> float:
        measured_s = protocol.period_s / 2 if math.isnan(latency_s) else latency_s
        return min(max(measured_s + protocol.outside_delay_ms / 1000, 0.001), 1.0)

    def latency() -> Outcome:
        nonlocal latency_s
        outcome, latency_s = sine_latency(client, protocol)
        return outcome

    def dynamic(motion: Motion) -> Outcome:
        outcome, record = dynamic_trace(client, protocol, motion, horizon_s())
        records.append(record)
        return outcome

    def margin() -> Outcome:
        if len(records) < len(traces):
            raise SonolockError("it needs every dynamic trace")
        return margin_and_dose(records, protocol, horizon_s())

    steps: list[tuple[str, str, Callable[[], Outcome]]] = [
        ("static", "Static shifts", partial(static_shifts, client, protocol)),
        ("latency", "Latency", latency),
        *(("dynamic", f"Dynamic trace: {m.name}", partial(dynamic, m)) for m in traces),
        ("margin", "Margin and dose", margin),
        ("interruption", "Interruption", partial(interruption, client, protocol)),
        *(
            ("faults", f"Fault: {fault.name}", partial(inject, client, protocol, fault))
            for fault in FAULTS
            if (fault.daily or not protocol.quick) and protocol.fps >= fault.least_fps
        ),
    ]
    if not protocol.quick:
        for name, set_up in SET_UPS.items():
            steps.append(("faults", f"Fault: {name}", partial(set_up, client, protocol)))
        clinical = partial(clinical_conditions, client, protocol, irregular)
        steps.append(("clinical", "Clinical conditions", clinical))
    for test, title, step in steps:
        if test in only:
            try:
                outcome = step()
            except SonolockError as error:
                outcome = Outcome(error=str(error))
            yield replace(outcome, test=test, title=title)
