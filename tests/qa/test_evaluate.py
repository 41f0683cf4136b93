import csv
import json
import shutil

import numpy as np
import pytest

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Geometry
from sonolock.core.observation import Mask
from sonolock.qa.following import Track, dice
from sonolock.qa.scores import score
from sonolock.qa.sequences import find_sequences
from sonolock.qa.spacing import Facts, name_key, read_facts
from sonolock.sources.volumes import write_mask
from tests.offline.scans import FRAMES, scan, sonolock, volumes  # noqa: F401


@pytest.fixture
def sequence(request, tmp_path):
    """A copy of the 2D scan, to be altered."""
    return shutil.copytree(request.getfixturevalue("scan")[0], tmp_path / "set" / "ETH-01")


@pytest.fixture
def sequence_3d(request, tmp_path):
    folder, _, library = request.getfixturevalue("volumes")
    return shutil.copytree(folder, tmp_path / "EMC-01"), library


def evaluate(capsys, *words):
    sonolock("evaluate", *words, "--json")
    return {(row["level"], row["name"]): row for row in json.loads(capsys.readouterr().out)}


def labels_of(sequence, text):
    (sequence / "Annotation" / "ETH-01_1.txt").write_bytes(text.encode())
    return find_sequences(sequence, None, Facts())[0].truths[0].points_px


def test_sequences_groups_files_and_plots(sequence, tmp_path, capsys):
    other = shutil.copytree(sequence, sequence.with_name("MED1-02"))
    (other / "Annotation" / "ETH-01_2.txt").unlink()
    file = other / "Annotation" / "ETH-01_1.txt"
    rows = np.loadtxt(file)[5:15]
    rows[1:, 1] -= 10  # labels that lie 5 mm to the left of what is tracked
    np.savetxt(file, rows)
    out = tmp_path / "report"
    scores = evaluate(capsys, sequence.parent, "--out", out)

    assert [name for _, name in scores] == ["ETH-01", "MED1-02", "ETH", "MED1", "all"]
    good, shifted = scores["group", "ETH"], scores["group", "MED1"]
    assert (good["landmarks"], good["silent_percent"]) == (2, 0)
    assert good["mean_mm"] < 1
    assert shifted["bias_mm"] == pytest.approx((5, 0), abs=0.7)
    assert (shifted["frames"], shifted["silent_percent"], shifted["covered_percent"]) == (9, 100, 0)
    assert scores["overall", "all"]["frames"] == good["frames"] + 9

    summary = list(csv.DictReader((out / "summary.csv").read_text().splitlines()))
    assert float(summary[1]["bias_x_mm"]) == pytest.approx(shifted["bias_mm"][0], abs=1e-4)
    assert np.loadtxt(out / "tracks" / "ETH-01_2.txt")[:, 0].tolist() == list(range(1, FRAMES + 1))
    assert np.loadtxt(out / "tracks" / "MED1-02_ETH-01_1.txt")[0] == pytest.approx(rows[0], abs=0.5)
    assert len(list(out.rglob("*.png"))) == 4


def test_the_figures_on_known_errors(sequence):
    labels_of(sequence, "".join(f"{n} 100 100\n" for n in range(1, 6)))
    (found,) = find_sequences(sequence, None, Facts((0.5, 1.0)))
    track = Track.empty(found, found.truths[0])
    track.positions_px[1:5] = np.add(100, [(2, 0), (0, -2), (6, 4), (0, 8)])
    track.tracking[1:4], track.bounds_mm[1:4] = True, 1.5
    got = score("overall", "all", [track])
    errors_mm = [1, 2, 5, 8]
    assert (got.frames, got.mean_mm, got.sd_mm) == (4, 4, pytest.approx(np.std(errors_mm)))
    assert (got.p95_mm, got.bias_mm) == (pytest.approx(7.55), (1, 2.5))
    assert (got.available_percent, got.silent_percent) == (75, 25)
    assert got.covered_percent == pytest.approx(100 / 3)


def test_a_first_label_alone_gives_positions_and_no_figures(sequence, tmp_path, capsys):
    for file in (sequence / "Annotation").iterdir():
        file.write_text(file.read_text().splitlines()[0])
    sonolock("evaluate", sequence, "--out", tmp_path / "out")
    assert capsys.readouterr().out.splitlines()[1].split()[:4] == ["ETH-01", "2", "0", "-"]
    assert len(np.loadtxt(tmp_path / "out" / "tracks" / "ETH-01_1.txt")) == FRAMES


@pytest.mark.parametrize(
    "text",
    [
        "1 10.5 20\n7 11 21.25\n",
        "  7.0000000e+00   1.1000000e+01   2.1250000e+01\r\n  1.0e+00  1.05e+01  2.0e+01\r\n",
        "\ufeffLandmark 1\n\nFrame;X (px);Y (px)\n1;10,5;20\n\n7;11;21,25\n",
        "y,x,frame,note\n20,10.5,1,first\n21.25,11,7,\n21.25,11,7,again\n",
        "Landmark 1 labels\n1 10.5 20\n7 11 21.25\n",
        "frame,row,col\n1,20,10.5\n7,21.25,11\n",
        "Bild;Row (pixels);Column (pixels)\n1;20;10,5\n3;NaN;NaN\n4;;\n7;21,25;11\n",
        "# frame centreY centreX\n1 20 10.5\n7 21.25 11\n",
        "frame\taxial\tlateral\n1\t20\t10.5\n7\t21.25\t11\n",
    ],
)
def test_annotations_as_people_save_them(sequence, text):
    assert labels_of(sequence, text) == {0: (10.5, 20), 6: (11, 21.25)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 10 20\n", "line 1.*count from 1"),
        ("1 10 20\n2.5 10 20\n", "line 2.*no frame 2.5"),
        ("1 10 20\n1 11 20\n", "earlier row"),
        ("1 10 300\n", "outside the 256x224"),
        ("1 10 20 30\n", "4 columns"),
        ("1 10 20\n2 NaN 20\n", "line 2: one coordinate is missing"),
        ("frame,i,j\n1,10,20\n", "name them frame x y"),
        ("time (s),x,y\n1,10,20\n", "name them frame x y"),
        ("frame,x,y,z\n1,10,20,1\n2,10,20,2\n", "along z"),
        ("Vessel positions in mm\n1 10 20\n", "in mm, not px"),
        ("frame,x_mm,y_mm\n1,10,20\n", "in mm, not px"),
    ],
)
def test_annotations_that_cannot_be_right(sequence, text, cause):
    with pytest.raises(InvalidInputError, match=cause):
        labels_of(sequence, text)


def test_a_missing_image_does_not_shift_the_labels(sequence):
    (sequence / "Annotation" / "ETH-01_2.txt").unlink()
    (sequence / "Data" / "00003.png").unlink()
    assert list(labels_of(sequence, "1 10 20\n7 10 20\n")) == [0, 5]


@pytest.mark.parametrize(
    ("text", "facts"),
    [
        ("ETH-01 0.4\n", Facts((0.4,))),
        ("Sequence;Im. res. [mm];Im. rate [Hz]\neth_01;0,4;25\n", Facts((0.4,), 25)),
        ("Scanner,dy (cm),dx (cm),Name\nA,0.05,0.025,ETH01\n", Facts((0.25, 0.5), None, "A")),
    ],
)
def test_spacing_tables_as_people_save_them(tmp_path, text, facts):
    (tmp_path / "t.csv").write_text(text)
    assert read_facts(tmp_path / "t.csv")[name_key("ETH-01")] == facts


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ETH-01 0.4 25\n", "no header"),
        ("spacing_mm,fps\n0.4,25\n", "no column named sequence"),
        ("sequence,mm,fps\nETH-01,0.4,25\neth-01,0.5,25\n", "earlier row"),
        ("sequence,spacing_mm,fps\nETH-02,0.4,25\n", "spacing of the sequence ETH-01 is unknown"),
        ("sequence,spacing_mm\nETH-01,0.4\n", "--fps"),
    ],
)
def test_unclear_spacing_is_refused(sequence, tmp_path, text, cause):
    (sequence / "spacing.csv").unlink()
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InvalidInputError, match=cause):
        find_sequences(sequence, tmp_path / "t.csv", Facts())


def test_dice_of_two_boxes():
    box = np.ones((4, 4, 4), bool)
    assert dice(Mask((0, 0, 0), box), Mask((1, 0, 0), box), (8, 8, 8)) == 0.75
    assert dice(Mask((0, 0, 0), box), None, (8, 8, 8)) == 0


def test_volumes_with_a_library_and_masks(sequence_3d, tmp_path, capsys):
    folder, library = sequence_3d
    total = evaluate(capsys, folder, "--library", library, "--out", tmp_path / "o")[
        "overall", "all"
    ]
    assert (total["landmarks"], total["frames"], len(total["bias_mm"])) == (1, 5, 3)
    assert total["mean_mm"] < 1
    assert 85 < total["dice_percent"] < 100
    assert np.loadtxt(tmp_path / "o" / "tracks" / "EMC-01_mask.txt").shape == (6, 4)


def test_volumes_with_points_alone(sequence_3d, capsys):
    shutil.rmtree(sequence_3d[0] / "Masks")
    total = evaluate(capsys, sequence_3d[0])["overall", "all"]
    assert (total["frames"], total["dice_percent"]) == (4, None)
    assert total["mean_mm"] < 1


def test_an_empty_mask_is_refused(sequence_3d):
    folder, library = sequence_3d
    geometry = find_sequences(folder, None, Facts())[0].source.geometry
    write_mask(folder / "Masks" / "00002.mha", np.zeros(geometry.shape, bool), geometry)
    with pytest.raises(InvalidInputError, match=r"00002\.mha is empty"):
        sonolock("evaluate", folder, "--library", library)


@pytest.mark.parametrize(
    ("name", "cause"), [("00001.mha", "another grid"), ("first.mha", "name of no volume")]
)
def test_an_error_names_no_option_that_evaluate_lacks(sequence_3d, name, cause):
    folder, library = sequence_3d
    elsewhere = Geometry((8, 8, 8), (1, 1, 1), (900, 0, 0))
    write_mask(folder / "Masks" / name, np.ones(elsewhere.shape, bool), elsewhere)
    with pytest.raises(InvalidInputError, match=cause) as refusal:
        sonolock("evaluate", folder, "--library", library)
    assert " --" not in str(refusal.value).replace("--spacing", "")
