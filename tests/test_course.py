"""The commands and the code of docs/course.md, run in the page's order."""

import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from sonolock.cli.main import build_app
from tests.analysis.traces import rows
from tests.igtl.rig import free_port

PAGE = (Path(__file__).parents[1] / "docs" / "course.md").read_text()


def run(line, stack):
    """Run a command in this process, which saves its imports. A server gets one of its own."""
    words = shlex.split(line)[1:]
    if words[0] == "serve":
        command = [sys.executable, "-m", "sonolock.cli", *words]
        server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(server.terminate)
        assert "ready" in server.stdout.readline()
        return
    words = [
        str(p) for word in words for p in (sorted(Path().glob(word)) if "*" in word else [word])
    ]
    assert not build_app(words[0])(words, standalone_mode=False)


def test_the_course_from_study_to_report(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    # A loaded machine needs more time for a frame than a treatment would allow.
    assert PAGE.count("frame_period_s=0.1") == 1
    page = PAGE.replace("frame_period_s=0.1", "frame_period_s=1, max_age_s=9")
    page, names = page.replace("50051", str(free_port())), {}
    with ExitStack() as stack:
        for language, text in re.findall(r"```(sh|python)\n(.*?)```", page, re.DOTALL):
            if language == "python":
                exec(text, names)
            else:
                for line in text.splitlines():
                    run(line, stack)

    (study,) = rows(tmp_path / "study/summary.csv")
    assert float(study["range_mm"]) > 10
    said = capsys.readouterr().out
    turned = re.search(r"View offset from the plan.* turned (\S+) degrees \(within (\S+)\)", said)
    assert abs(float(turned[1]) - 10) <= float(turned[2]) < 10
    for day in ("day-1", "day-2"):
        assert re.search(rf"(?s){day}: no_breath_hold\n.*{day}: beam on\n{day}: no_breath", said)
    fractions = rows(tmp_path / "course/summary.csv")
    assert [(row["session"], row["breath_holds"]) for row in fractions] == [
        ("day-1", "1"),
        ("day-2", "1"),
    ]
    for row in fractions:
        assert 2.5 < float(row["breath_hold_s"]) < 4.2
        assert float(row["stability_mm"]) < 0.5
    assert "<h2>Course</h2>" in (tmp_path / "course/report.html").read_text()
