import json
import subprocess
import sys

from tests.sources.makers import pictures, region, write_dicom, write_plus, write_pngs


def info(*words, python=()):
    command = [sys.executable, *python, "-m", "sonolock.cli", "info", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_json_holds_what_was_read(tmp_path):
    regions = [region((0, 0, 63, 47), (0.02, 0.03))]
    path = write_dicom(
        tmp_path / "a.dcm", pictures(), FrameTime=40, SequenceOfUltrasoundRegions=regions
    )
    expected = {"frames": 5, "width": 64, "height": 48, "spacing_mm": [0.2, 0.3], "fps": 25}
    assert json.loads(info(path, "--json").stdout).items() >= expected.items()


def test_unknown_is_null_and_a_folder_needs_no_heavy_library(tmp_path):
    done = info(write_pngs(tmp_path, pictures()), "--json", python=("-X", "importtime"))
    assert json.loads(done.stdout).items() >= {"spacing_mm": None, "fps": None}.items()
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert imported.isdisjoint({"av", "pydicom", "SimpleITK", "scipy", "grpc"})


def test_text_gives_the_cause_of_an_unknown_spacing(tmp_path):
    text = info(write_plus(tmp_path / "a.mha", pictures(), invalid={1}, spacing="1 1 1")).stdout
    assert "5 (1 marked invalid)" in text
    assert "placeholder; give it with --spacing" in text


def test_a_truncated_file_is_one_line(tmp_path):
    path = write_plus(tmp_path / "a.mha", pictures())
    path.write_bytes(path.read_bytes()[:-2000])
    done = info(path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "truncated" in done.stderr
