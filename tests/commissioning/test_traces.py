"""Trace files and motion logs, as they really come."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from sonolock.core.errors import InvalidInputError
from sonolock.qa.commissioning.motions import from_trace
from sonolock.qa.commissioning.settings import Protocol
from sonolock.qa.commissioning.traces import read_trace

NIGHT = datetime(2031, 5, 17, 23, 59, 55)
TIMES_S = np.arange(100) / 10
X, Y, Z = 0.5 * np.sin(TIMES_S), 8 * np.sin(1.5 * TIMES_S), 3 * np.cos(1.5 * TIMES_S)
ROWS = list(zip(range(100), TIMES_S, X, Y, Z, strict=True))


@pytest.fixture
def read(tmp_path):
    def read(lines):
        (tmp_path / "trace.csv").write_text("\n".join(filter(None, lines)))
        return read_trace(tmp_path / "trace.csv")

    return read


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", lambda n, t, x, y, z: f"{t:.1f} {x:.4f} {y:.4f} {z:.4f} 0 0 0"),
        (
            "Z [cm],Y [cm],X [cm],Time (ms)",
            lambda n, t, x, y, z: f"{z / 10},{y / 10},{x / 10},{100 * n}",
        ),
        (
            '"Frame";"Timestamp";"x";"y";"z"',
            lambda n, t, x, y, z: f"{6 * n};{100 * n};{x:.4f};{y:.4f};{z:.4f}".replace(".", ","),
        ),
        ("Robot 2\nt\tLR\tSI\tAP", lambda n, t, x, y, z: f"{1.9e9 + t}\t{x}\t{y}\t{z}"),
        ("time,x,y,z", lambda n, t, x, y, z: f"9:03:{t:06.3f},{x},{y},{z}"),
        (
            "time,x,y,z",
            lambda n, t, x, y, z: f"{NIGHT + timedelta(0, t):%d/%m/%y %X.%f},{x},{y},{z}",
        ),
        ("time,x,y,z", lambda n, t, x, y, z: f"2031-05-17 14:03:{t:06.3f},{x},{y},{z}"),
    ],
)
def test_each_layout_gives_the_same_trace(read, header, row):
    trace = read([header, *(row(*values) for values in ROWS)])
    assert trace.times_s == pytest.approx(TIMES_S, abs=1e-5)
    assert np.array([trace.columns_mm[a] for a in "xyz"]) == pytest.approx(
        np.array([X, Y, Z]), abs=1e-4
    )


@pytest.mark.parametrize(
    ("header", "unit", "size_mm"),
    [
        ("Time (s),Lat (cm),Lng (cm),Vrt (cm)", "cm", 10),
        ("t [sec],Couch Lat [mm],Couch Long [mm],Couch Vert [mm]", "mm", 1),
        ("Sample time,targetX_in,targetY_in,targetZ_in", "inch", 25.4),
        ("time,Left-Right (m),Sup-Inf (m),Ant-Post (m)", "m", 1000),
        ("time,Shift (LR),Shift (SI),Shift (AP)\ns,cm,cm,cm", "cm", 10),
        ("Units: cm\ntime,RL,CC,AP", "cm", 10),
        ("# Positions in centimetres", "cm", 10),
        ("Sex: M, scanned in M mode\nDepth (cm): 12\ntime,x,y,z", None, 1),
    ],
)
def test_every_axis_and_its_unit_is_honoured_and_reported(read, header, unit, size_mm):
    trace = read(
        [header, *(",".join(map(str, [t, *np.divide(mm, size_mm)])) for _, t, *mm in ROWS)]
    )
    assert np.array([trace.columns_mm[a] for a in "xyz"]) == pytest.approx(np.array([X, Y, Z]))
    assert trace.unit == unit
    assert (f"positions in {unit}" if unit else "positions taken as mm") in trace.notes[0]


def test_columns_that_are_not_played_are_listed(read):
    trace = read(["time,Rot X,Lng,Pitch (deg)", *(f"{t},{x},{y},{z}" for _, t, x, y, z in ROWS)])
    assert list(trace.columns_mm) == ["y"]
    assert trace.notes[-1] == "Columns: Lng is y. Not used: Rot X, Pitch (deg)."


@pytest.mark.parametrize("missing", ["NaN", "", "#N/A", "-nan(ind)"])
def test_a_missing_value_costs_only_its_row(read, missing):
    lines = [f"{t},{x},{y}" for _, t, x, y, _ in ROWS]
    lines[0], lines[30], lines[60] = "NaN,NaN,NaN", f"3,1,{missing}", f"{missing},1,1"
    trace = read(["time,x,y", *lines])
    assert trace.columns_mm["y"] == pytest.approx(np.delete(Y, [0, 30, 60]))
    assert "3 (line 2, 32, 62)" in trace.notes[1]


def test_rows_that_the_file_marks_invalid_are_left_out(read):
    trace = read(["time,y,valid", *(f"{t},{y},{int(n != 9)}" for n, t, _, y, _ in ROWS)])
    assert trace.columns_mm["y"] == pytest.approx(np.delete(Y, 9))


def vxp(scale_factor):
    return [
        "[Header]\nCRC=4711\nVersion=1.6",
        "Data_layout=amplitude,phase,timestamp,validflag,ttlin,mark,ttlout",
        f"Patient_ID=17\nDate=05-17-2031\nSamples_per_second=10\nScale_factor={scale_factor}",
        "[Data]",
        *(f"{y},{t % 6},{100 * n},{-(n == 20)},1,{'P' * (n == 9)},0" for n, t, _, y, _ in ROWS),
    ]


@pytest.mark.parametrize(("size_mm", "unit"), [(10.0, "cm"), (1, "mm")])
def test_a_varian_file_states_its_unit_and_its_bad_samples(read, size_mm, unit):
    trace = read(vxp(size_mm))
    assert trace.times_s == pytest.approx(np.delete(TIMES_S, 20))
    assert trace.columns_mm["x"] == pytest.approx(size_mm * np.delete(Y, 20))
    assert (trace.unit, "(line 30)" in trace.notes[1]) == (unit, True)


def test_a_varian_file_without_a_scale_is_refused(read):
    with pytest.raises(InvalidInputError, match="Scale_factor"):
        read(vxp(""))


def test_dropouts_and_stray_times_cost_only_their_rows_and_are_reported(read):
    lines = [f"{100 * n} {x - 400:.3f} {y:.3f} {z:.3f}" for n, _, x, y, z in ROWS]
    lines[10], lines[50] = "2 -400 1 1", "999999 -400 1 1"
    lines[70], lines[99] = "7000 0 0 0", "0 0 0 0"
    trace = read(lines)
    assert trace.times_s == pytest.approx(np.delete(TIMES_S, [10, 50, 70, 99]))
    assert "4 (line 11, 51, 71, 100)" in trace.notes[1]


@pytest.mark.parametrize("share", [0.3, 0.7])
def test_a_robot_that_rests_at_zero_keeps_those_rows(read, share):
    trace = read(["time_s,position", *(f"{t},{20 * (n >= 100 * share)}" for n, t, *_ in ROWS)])
    assert len(trace.times_s) == 100


@pytest.mark.parametrize(
    ("header", "row", "cause"),
    [
        ("", lambda n, t, y: f"{6 * n} {100 * n} {y}", "two columns that may be the time"),
        ("time,x", lambda n, t, y: f"{n},{y}", "unknown unit"),
        ("frame,x", lambda n, t, y: f"{n},{y}", "names no time"),
        ("time,pressure", lambda n, t, y: f"{t},{y}", "names no position"),
        ("time,x", lambda n, t, y: f"{t % 5},{y}", "one recording"),
        ("time,x", lambda n, t, y: f"{t + 9 * (n > 40)},{y}", "line 43: nothing is known"),
        ("time,x", lambda n, t, y: f"{t},{'oops' if n == 7 else y}", "line 9"),
        ("time,x,y", lambda n, t, y: f"5/6/31 14:03,{y},{y}", "line 2: the time"),
        ("time,x", lambda n, t, y: f"{t},{'NaN' if n % 5 == 0 else y}", "missing, in 20 of 100"),
        ("time,x (a.u.)", lambda n, t, y: f"{t},{y}", "no known unit"),
        ("time,lat,Höhe", lambda n, t, y: f"{t},{y},{y}", "'Höhe' may be a position"),
        ("time,amplitude,other (cm)", lambda n, t, y: f"{t},{y},1", "may be a position"),
        ("time,x (cm),y", lambda n, t, y: f"{t},{y},{y}", "some positions only"),
        ("time,A x,B x", lambda n, t, y: f"{t},{y},{y}", "two columns for x"),
        ("time,x_px", lambda n, t, y: f"{t},{y}", "in px"),
        ("time,x", lambda n, t, y: f"{t},{y}" * (n < 5), "at least 10"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused(read, header, row, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read([header, *(row(n, t, y) for n, t, _, y, _ in ROWS)])


def test_the_two_largest_motions_are_played_in_the_image(read):
    trace = read([f"{t} {y - 400} {x} {z}" for _, t, x, y, z in ROWS])
    motion = from_trace(trace, Protocol(trace_s=8))
    assert motion.duration_s == 8
    assert motion.at(TIMES_S[:80]) == pytest.approx(np.transpose([X, Y, Z])[:80], abs=0.03)
    assert "x as Y (16.0 mm)" in motion.notes[-1]


def test_a_trace_that_would_leave_the_image_is_refused(read):
    with pytest.raises(InvalidInputError, match="moves 160 mm"):
        from_trace(read([f"{t} {10 * y:.2f}" for _, t, _, y, _ in ROWS]), Protocol())


def test_the_real_traces_play(shared_data):
    files = [*shared_data.glob("traces/liver/*.txt"), *shared_data.glob("traces/markers/*.csv")]
    assert len(files) > 30
    for file in files:
        trace = read_trace(file)
        assert np.median(np.diff(trace.times_s)) == pytest.approx(0.15, abs=0.051), file
        assert np.abs(np.diff(list(trace.columns_mm.values()))).max() < 20, file
        assert from_trace(trace, Protocol()).duration_s == 60
