"""Analysing one input: writes its files, and returns what the summary and the page need."""

from collections.abc import Mapping
from pathlib import Path

from sonolock.analysis import breath_holds
from sonolock.analysis.breathing import Breath, Breathing
from sonolock.analysis.figures import draw_fraction, draw_study
from sonolock.analysis.files import Row, by_axis, write_rows
from sonolock.analysis.findings import FIGURE, Findings, folder_of
from sonolock.analysis.fraction import Fraction
from sonolock.analysis.inputs import Input, InputKind
from sonolock.analysis.recorded import read_recording
from sonolock.analysis.scans import Progress, ScanOptions, track_scan
from sonolock.analysis.slicer import write_markups
from sonolock.analysis.study import study_tracks
from sonolock.analysis.tracks import read_tracks
from sonolock.analysis.windows import Trial
from sonolock.core.errors import SonolockError
from sonolock.core.frame import Vector
from sonolock.server.recording import Recording

# Every file that an input may get. Those of an earlier analysis must not pass for this one's.
_FILES = (
    *("tracks.csv", "tracks.mrk.json", "landmarks.csv", "motion.csv", "breaths.csv", "windows.csv"),
    *("results.csv", "holds.csv", "reasons.csv", "journal.csv", f"{FIGURE}.svg", f"{FIGURE}.pdf"),
    "breath_holds.csv",
)
_JOURNAL = ("time_s", "time", "kind", "author", "detail", "beam_on", "reasons")


def examine(one: Input, options: ScanOptions, out: Path, progress: Progress) -> Findings:
    """A bad input is a finding too."""
    folder = folder_of(one, out)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in _FILES:
            (folder / name).unlink(missing_ok=True)
        if one.kind is InputKind.RECORDING:
            return _examine_fraction(one, folder, progress)
        return _examine_study(one, options, folder, progress)
    except (SonolockError, OSError) as error:
        return Findings(one, str(error))


def _examine_study(one: Input, options: ScanOptions, folder: Path, progress: Progress) -> Findings:
    seeds_px: Mapping[str, Vector] = {}
    if one.kind is InputKind.TABLE:
        tracks = read_tracks(one.path)
    else:
        tracks, seeds_px = track_scan(one, options, folder / "tracks.csv", progress)
    write_markups(folder / "tracks.mrk.json", tracks)
    study = study_tracks(tracks)
    landmarks, motion, axis = study.landmark_rows(seeds_px), study.motion, study.breathing.axis
    write_rows(folder / "landmarks.csv", list(landmarks[0]), landmarks)
    write_rows(
        folder / "motion.csv",
        ["time_s", *by_axis("{}_mm", axis), "along_mm"],
        (
            {"time_s": time_s, **by_axis("{}_mm", move_mm), "along_mm": move_mm @ axis}
            for time_s, move_mm in zip(motion.times_s, motion.moves_mm, strict=True)
        ),
    )
    _write_breaths(folder, study.breathing)
    write_rows(folder / "windows.csv", Trial._fields, (trial._asdict() for trial in study.windows))
    draw_study(study, folder / FIGURE)
    return Findings(one, "", study.columns(), study.notes(), landmarks, study.windows)


def _examine_fraction(one: Input, folder: Path, progress: Progress) -> Findings:
    recording = Recording(one.path)
    recorded = read_recording(recording, folder / "results.csv", folder / "tracks.csv", progress)
    fraction = Fraction(recording, recorded)
    write_markups(folder / "tracks.mrk.json", recorded.tracks)
    reasons, entries = fraction.beam.holds_by_reason(), fraction.entries()
    write_rows(folder / "holds.csv", ("start_s", "length_s", "reasons"), fraction.beam.holds())
    write_rows(folder / "reasons.csv", ("reason", "holds", "held_s"), reasons)
    write_rows(folder / "journal.csv", _JOURNAL, entries)
    if fraction.breath_holds:
        write_rows(folder / "breath_holds.csv", breath_holds.COLUMNS, fraction.breath_holds)
    if fraction.breathing:
        _write_breaths(folder, fraction.breathing)
    draw_fraction(fraction, folder / FIGURE)
    header = recording.header
    provenance = {
        "Session": f"{header.session_id}, epoch {header.epoch}",
        "Its end": recording.coverage.describe_end(),
        "Server": f"Sonolock {header.server.version}, preset {header.server.preset}",
        "Weights": f"SHA-256 {header.server.weights_sha256}",
        "Recording": f"SHA-256 {recording.sha256()}",
    }
    by_kind: dict[str, list[Row]] = {}
    for entry in entries:
        by_kind.setdefault(str(entry["kind"]), []).append(entry)
    by_kind.pop("gate", None)  # there are several in every breath, which the holds sum up
    by_kind.pop("breath_hold", None)  # these have a table of their own
    return Findings(
        one,
        columns=fraction.columns(),
        notes=fraction.notes(),
        reasons=reasons,
        breath_holds=fraction.breath_holds,
        entries=by_kind,
        provenance=provenance,
        opened_utc_s=header.opened_utc_s,
    )


def _write_breaths(folder: Path, breathing: Breathing) -> None:
    write_rows(folder / "breaths.csv", Breath._fields, (b._asdict() for b in breathing.breaths))
