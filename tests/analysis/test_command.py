import json
import multiprocessing
import re

import numpy as np
import pytest
from scipy.signal import find_peaks

from sonolock.analysis.batch import examine_all
from sonolock.analysis.examining import examine
from sonolock.analysis.inputs import find_inputs
from sonolock.analysis.scans import ScanOptions
from sonolock.phantom.liver import Phantom, PhantomSettings
from sonolock.phantom.writing import Layout, write_sequence
from tests.analysis.traces import analyse, rows, true_range_mm, write_table
from tests.offline.scans import volumes  # noqa: F401

FPS, SPACING_MM, FORMULA = 10, 0.5, "=1+1<script>$x^$"


def examined(path, out, **options):
    (one,) = find_inputs([path], has_volumes="library" in options)
    return examine(one, ScanOptions(**options), out, lambda _: None)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A folder with a freely breathing phantom, a table and two bad inputs, after its analysis."""
    folder = tmp_path_factory.mktemp("study")
    settings = PhantomSettings(size_px=(256, 224), spacing_mm=SPACING_MM, fps=FPS)
    shots = list(Phantom(settings).play(20))
    write_sequence(folder / "liver", shots, shots[0].frame.geometry, FPS, Layout.FOLDER)
    write_table(folder / "table.csv", FORMULA)
    (folder / "broken.mp4").write_text("no video")
    done = analyse(folder, folder / "=<script>.dcm", "--out", folder / "out", "--jobs", 2)
    summary = {row["name"]: row for row in rows(folder / "out/summary.csv")}
    return folder, shots, done, summary


def truth(shots):
    mean_mm = SPACING_MM * np.mean([shot.truth_px for shot in shots], axis=1)
    mean_mm -= mean_mm.mean(axis=0)
    along_mm = mean_mm @ np.linalg.svd(mean_mm, full_matrices=False).Vh[0]
    inhales = find_peaks(along_mm * np.sign((along_mm**3).sum()), prominence=4)[0]
    return np.diff(inhales).mean() / FPS, true_range_mm(along_mm)


def test_given_landmarks_give_the_phantoms_period_and_range(study, tmp_path):
    folder, shots, *_ = study
    points_px = dict(zip("abc", map(tuple, shots[0].truth_px), strict=True))
    found = examined(folder / "liver", tmp_path, points_px=points_px).columns
    period_s, range_mm = truth(shots)
    assert found["period_s"] == pytest.approx(period_s, rel=0.02)
    assert found["range_mm"] == pytest.approx(range_mm, abs=0.3)


def test_picked_landmarks_give_the_period_and_range_of_a_rigid_motion(tmp_path):
    """In tissue that deforms, other points than the phantom's own have another range."""
    settings = PhantomSettings(size_px=(256, 224), spacing_mm=SPACING_MM, fps=FPS, seed=1)
    phantom = Phantom(settings, lambda t: np.array([3, 9, 0]) * np.sin(np.pi * t / 3.3) ** 4)
    shots = list(phantom.play(12))
    write_sequence(tmp_path / "a", shots, shots[0].frame.geometry, FPS, Layout.VIDEO)
    found = examined(tmp_path / "a", tmp_path / "out").columns
    assert found["period_s"] == pytest.approx(3.3, rel=0.02)
    assert found["range_mm"] == pytest.approx(truth(shots)[1], abs=0.3)


def test_a_landmark_on_the_body_wall_stays_out_of_the_motion(tmp_path):
    settings = PhantomSettings(size_px=(256, 224), spacing_mm=SPACING_MM, fps=FPS, wall_mm=25)
    shots = list(Phantom(settings).play(6))
    write_sequence(tmp_path / "a", shots, shots[0].frame.geometry, FPS, Layout.FOLDER)
    points_px = {"vessel": tuple(shots[0].truth_px[0]), "wall": (128, 25)}
    vessel, wall = examined(tmp_path / "a", tmp_path / "out", points_px=points_px).landmarks
    assert not vessel["left_out"]
    assert "has the warning" in wall["left_out"]


def test_a_bad_input_gets_a_row_and_the_rest_go_on(study):
    _, shots, done, summary = study
    assert done.exit_code == 1
    statuses = {name: row["status"] for name, row in summary.items()}
    assert statuses == {"liver": "ok", "table": "ok", "broken": "failed", "_script_": "failed"}
    assert "broken.mp4" in summary["broken"]["error"]
    assert "does not exist" in summary["_script_"]["error"]
    assert float(summary["liver"]["period_s"]) == pytest.approx(truth(shots)[0], rel=0.02)


def test_a_scans_table_gives_the_same_study(study, tmp_path):
    folder, _, _, summary = study
    again = examined(folder / "out/details/liver/tracks.csv", tmp_path).columns
    for name, value in again.items():
        assert float(summary["liver"][name]) == pytest.approx(value, abs=0.02), name


def test_the_page_stands_alone_and_users_text_stays_text(study):
    out = study[0] / "out"
    page = (out / "report.html").read_text()
    assert "<script" not in page
    assert "=1+1&lt;script&gt;" in page
    links = re.findall(r'(?:src|href)="(.{0,18})', page)
    assert links.count("data:image/svg+xml") == 3
    assert all(link.startswith(("data:", "#")) for link in links)
    assert rows(out / "details/table/landmarks.csv")[0]["landmark"] == f"'{FORMULA}"


def test_slicer_gets_every_tracked_position(study):
    details = study[0] / "out/details/liver"
    markups = json.loads((details / "tracks.mrk.json").read_text())
    assert re.search(r"markups-schema-v1\.\d+\.\d+\.json#$", markups["@schema"])
    curve = markups["markups"][0]
    assert (curve["type"], curve["name"], curve["coordinateSystem"]) == ("Curve", "L1", "LPS")
    table = [
        r for r in rows(details / "tracks.csv") if (r["landmark"], r["state"]) == ("L1", "tracking")
    ]
    expected = [[float(row["x_mm"]), float(row["y_mm"]), 0] for row in table]
    assert np.allclose([p["position"] for p in curve["controlPoints"]], expected, atol=0.002)


def test_a_failed_input_keeps_no_files_of_an_earlier_analysis(tmp_path):
    table = write_table(tmp_path / "a.csv")
    assert not examined(table, tmp_path).error
    table.write_text("")
    assert examined(table, tmp_path).error
    assert not list((tmp_path / "details/a").iterdir())


def test_a_process_that_dies_costs_only_its_own_input(study, tmp_path):
    before, killed = set(multiprocessing.active_children()), []

    def kill_once(_):
        if not killed:
            killed.extend(set(multiprocessing.active_children()) - before)
            killed[0].kill()

    inputs = find_inputs([study[0] / "liver", study[0] / "table.csv"])
    first, second = examine_all(inputs, ScanOptions(), tmp_path, 1, kill_once, lambda _: None)
    assert "died" in first.error
    assert second.columns["period_s"] == pytest.approx(4, rel=0.02)


def test_volumes_need_a_library_and_give_three_margins(volumes, tmp_path):  # noqa: F811
    folder, _, library = volumes
    assert "--library" in examined(folder, tmp_path).error
    found = examined(folder, tmp_path, library=library)
    assert found.columns["margin_z_mm"] > 0
    assert "may not span a whole breath" in " ".join(found.notes)


def test_options_for_scans_are_refused_without_a_scan(tmp_path):
    done = analyse(write_table(tmp_path / "a.csv"), "--fps", 5, "--out", tmp_path)
    assert "already tracked" in str(done.exception)
