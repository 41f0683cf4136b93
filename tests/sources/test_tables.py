from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonolock.core.errors import InvalidInputError, LimitError
from sonolock.sources import tables
from sonolock.sources.tables import read_table

ROWS = [[1, 105.375, -5.5], [2, 1106.28, 0.25]]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.txt"

    def reading(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return read_table(path)

    return reading


def values(table):
    return [list(row) for row in zip(*map(table.numbers, range(table.width)), strict=True)]


@pytest.mark.parametrize(
    "text",
    [
        "1 105.375 -5.5\n2 1106.28 0.25",
        "\ufeff  1.0   105.375\t-5.5 \r\n\r\n \r\n2e0 1.10628e+03 .25\r\n",
        "1,105.375,-5.5\r2, 1106.28, 0.25,\r,,\r",
        "1 105,375 -5,5\n2 1106,28 0,25\n",
        '"Frame";"x";"y"\n1;105,375;\u22125,5\n;;\n2;1\u00a0106,28;0,25\n',
        'frame,x,y\n1,"105,375","-5,5"\n2,"1.106,28","0,25"\n',
        "Liver trace 7\n\nframe\tx\ty\n-\tmm\tmm\n1\t105.375\t-5.5\n2\t1,106.28\t0.25\n",
        "Exported 2027-01-02 by A. B.\nframe x (mm) y (mm)\n1 105.375 -5.5\n2 1106.28 0.25\n",
        "Liver trace 7\n1 105.375 -5.5\n2 1106.28 0.25\n",
        "sep=;\nPatient;17\n1;105.375;-5.5\n2;1106.28;0.25\n",
        "# frame x y\n1 105.375 -5.5\n# 9 9 9\n2 1106.28 0.25\n% end\n",
        "```\n1|105.375 mm|-5.5\n2|1106.28 mm|0.25\n```\n",
    ],
)
def test_however_it_was_saved(read, text):
    assert values(read(text)) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2.5 3\n\n2 n/a 4\n3 1 1\n", "line 3: column 2 holds 'n/a'"),
        ("1 NaN NaN\n2 1.5 4\n3 1 1\n", "line 1: column 2 holds 'NaN'"),
        ("t,x\n0,1.5\n#N/A,2\n2,3\n", "line 3: column 't' holds '#N/A'"),
        ("t,x\n0,1.5\n1,1e999\n", "line 3: .* not a finite"),
        ("t;x;y\n0;;1\n1;2;3\n", "line 2: column 'x' is empty"),
        ("1 2.5\n2 1.5 4\n3 1 1\n", "line 1: expected 3 values, found 2"),
        ("t,x\n0,1.5\n1,2,5\n2,3\n", "line 3: expected 2 values, found 3; decimal commas"),
        ("t,x\n0,1,5\n1,2,5\n", "line 1: the header names 2 columns"),
        ("t;x\n917;0,5\n1,017;0,7\n", "line 3: 1,017 may mean 1.017 or 1017"),
        ("t;x\n917;0,5\n1.017;0,7\n", "line 3: 1.017 may mean"),
        ("0,5\n0,7\n", "line 1: cannot tell two columns from one"),
        ("t,x (mm)\n0,1.5\n1,2 cm\n", "line 3: .* mixes mm and cm"),
        ("t x\n0 1.5\n1 2\nTotal 3.5\n", "line 4: column 't' holds 'Total'"),
        ("frame x y\n", "no rows of numbers"),
        ("", "no rows of numbers"),
    ],
)
def test_what_is_damaged_or_ambiguous_is_refused_by_line(read, text, message):
    with pytest.raises(InvalidInputError, match=message):
        values(read(text))


def test_three_fixed_decimals_after_a_comma_are_decimals(read):
    assert values(read("1;105,375\n2;106,280\n")) == [[1, 105.375], [2, 106.28]]


@pytest.mark.parametrize(
    "text",
    [
        "Sequence,Scanner,Pixel size [cm/px],Notes\nCIL 02,GE E9,0.04\n0017,Philips,0.025,ok\n",
        "Spacings;;\nSEQUENCE ;Scanner;pixel_size\n;;cm\nCIL 02;GE;0,04\n0017;Philips;0,025\n",
        "Scanner,Pixel size (cm),Name\nA,0.04,CIL 02\nGE E9,0.025,0017\n",
        'sequence pixel-size\n"CIL 02" 0,4 mm\n0017 0,25 mm\n',
        "sequence\tPixel size in \u00b5m\nCIL 02\t400\n0017\t250\n",
    ],
)
def test_columns_are_found_by_name_and_converted(read, text):
    table = read(text)
    assert table.texts(table.find("name", "sequence")) == ["CIL 02", "0017"]
    assert table.numbers(table.find("pixel size"), "mm") == pytest.approx([0.4, 0.25])
    assert table.find("fps") is None


def test_units_choose_between_columns_and_must_fit(read):
    table = read("time_ms,x_px,x_mm\n500,10,4.0\n")
    assert (table.find("x_mm"), table.numbers(0, "s")[0]) == (2, 0.5)
    with pytest.raises(InvalidInputError, match="two columns for x"):
        table.find("x")
    with pytest.raises(InvalidInputError, match="is in px, not mm"):
        table.numbers(1, "mm")


def test_other_encodings_and_the_size_limit(read, monkeypatch):
    assert values(read("H\u00f6he;Zeit\n1;2\n", "cp1252")) == [[1, 2]]
    with pytest.raises(InvalidInputError, match="UTF-8"):
        read("1\t2\n", "utf-16")
    with pytest.raises(LimitError, match="columns"):
        read("1 " * 257)
    monkeypatch.setattr(tables, "MAX_TABLE_BYTES", 3)
    with pytest.raises(LimitError):
        read("1 2\n")


@given(
    st.lists(st.lists(st.floats(-1e4, 1e4), min_size=3, max_size=3), min_size=1, max_size=5),
    st.sampled_from([" .", " ,", "\t.", "\t,", ";.", ";,", ",."]),
    st.booleans(),
)
def test_any_numbers_come_back(read, rows, marks, has_header):
    separator, decimal = marks
    lines = [separator.join(f"{v:.2f}".replace(".", decimal) for v in row) for row in rows]
    table = read("\n".join([separator.join("txy")] * has_header + lines))
    assert values(table) == [[float(f"{v:.2f}") for v in row] for row in rows]


@given(st.text('01.,;\t \n"#-emx(', max_size=40))
def test_any_text_gives_a_table_or_our_own_error(read, text):
    with suppress(InvalidInputError):
        table = read(text)
        assert len(values(table)) == len(table) > 0


def test_real_traces(shared_data):
    for path in (shared_data / "traces").glob("*/*[t6].[tc][xs][tv]"):
        table = read_table(path)
        assert len(values(table)) == len(path.read_text().strip().splitlines()) - bool(table.header)
