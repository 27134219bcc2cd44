import gzip
import sys

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from causax.tables import DataError, check_table, read_table


@pytest.fixture(params=[8, 300], ids=["short", "long"])
def clean(weather, request):
    frame = weather[: request.param].round(4).rename(columns={"moon": "größe"})
    frame.loc[[0, 5], "wet"] = np.nan
    return frame


def text(frame, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def as_in_r(frame, **options):
    frame = frame.set_axis((frame.index + 1).astype(str))
    return (
        text(frame, index=True, quoting=2, **options).replace('""', "NA").replace("NA,", '"",', 1)
    )


def rows_end_in(end, content):
    header, rest = content.split("\n", 1)
    return header + "\n" + rest.replace("\n", end + "\n")


SPELLINGS = {
    "plain": text,
    "tabs": lambda f: text(f, sep="\t"),
    "bars": lambda f: text(f, sep="|"),
    "spaces": lambda f: text(f, sep=" ", na_rep="NA"),
    "aligned": lambda f: f.to_string(index=False),
    "decimal commas": lambda f: text(f, sep=";", decimal=","),
    "tabs and decimal commas": lambda f: text(f, sep="\t", decimal=","),
    "quoted decimal commas": lambda f: text(f, decimal=","),
    "typeset minus": lambda f: text(f).replace("-", "\N{MINUS SIGN}"),
    "BOM": lambda f: text(f).encode("utf-8-sig"),
    "CR": lambda f: text(f, lineterminator="\r"),
    "CRLF": lambda f: text(f, lineterminator="\r\n"),
    "title": lambda f: "Weather, by day\nExported 2024-01-02\n\n" + text(f),
    "padded title": lambda f: "Weather;;;\nRows;300;;\n;;;\n" + text(f, sep=";", decimal=","),
    "title over spaces": lambda f: "What the rain did to us\n" + text(f, sep=" ", na_rep="NA"),
    "commented header": lambda f: "# " + text(f, sep=" ", na_rep="nan"),
    "empty rows": lambda f: "\n" + text(f).replace("\n", "\n\n,,,\n  \n"),
    "trailing separators": lambda f: text(f).replace("\n", ",\n"),
    "rows end in a comma": lambda f: rows_end_in(",", text(f)),
    "rows end in a tab": lambda f: rows_end_in("\t", text(f, sep="\t")),
    "rows end in many": lambda f: rows_end_in(";" * 5, text(f, sep=";", decimal=",")),
    "the header ends in a comma": lambda f: text(f).replace("\n", ",\n", 1),
    "an index, and rows end in a comma": lambda f: rows_end_in(",", text(f, index=True)),
    "padded": lambda f: text(f, na_rep="NA").replace(",", "  , "),
    "quoted": lambda f: text(f, quoting=1),
    "NaN": lambda f: text(f, na_rep="NaN"),
    "pandas index": lambda f: text(f.set_axis(f.index[::-1] * 3), index=True),
    "pandas index twice": lambda f: text(f.reset_index(names="Unnamed: 0"), index=True),
    "R write.csv": as_in_r,
    "R write.table": lambda f: as_in_r(f, sep=" ", index_label=False),
    "R write.table with commas": lambda f: text(f, index=True, index_label=False),
    "R, and rows end in a comma": lambda f: rows_end_in(
        ",", text(f, index=True, index_label=False)
    ),
    "R, and all end in a comma": lambda f: text(f, index=True, index_label=False).replace(
        "\n", ",\n"
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_clean_frame(read, clean, spelling):
    assert_frame_equal(read(SPELLINGS[spelling](clean)), clean)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_until_named(read, clean, encoding):
    content = text(clean).encode(encoding)
    with pytest.raises(DataError, match="save it as CSV UTF-8"):
        read(content)
    assert_frame_equal(read(content, encoding=encoding), clean)


def test_gzip(read, clean):
    assert_frame_equal(read(gzip.compress(text(clean).encode()), "table.csv.gz"), clean)


@pytest.mark.parametrize("title", ["", "Weather\n"])
@pytest.mark.parametrize(
    "options", [{}, {"sep": ";", "decimal": ","}, {"sep": " ", "na_rep": "NA"}]
)
def test_a_file_with_no_header_loses_no_row(read, clean, title, options):
    expected = clean.set_axis(["x0", "x1", "x2", "x3"], axis=1)
    assert_frame_equal(read(title + text(clean, header=False, **options)), expected)


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize(
    "names",
    [
        ["0", "1", "2", "3"],
        ["1990", "2000", "2010", "2015"],
        ["=1+1", "<script>", 'a"b', "$x$"],
        ["压力", "NA", "a, b", "two\nlines"],
    ],
)
def test_odd_names_stay_text(read, clean, names, index):
    frame = clean.set_axis(names, axis=1)
    assert_frame_equal(read(text(frame, index=index)), frame)


@pytest.mark.parametrize("options", [{}, {"header": False}, {"index": True}])
def test_none_stays_a_category(read, options):
    frame = pd.DataFrame({"x0": ["None", "Mild", "Severe"] * 4, "x1": ["yes", "None"] * 6})
    assert_frame_equal(read(text(frame, **options)), frame)


@pytest.mark.parametrize("first", [range(1, 301), [f"P{at}" for at in range(300)]])
def test_a_first_column_like_row_names_keeps_its_name_if_rows_end_in_a_comma(read, weather, first):
    frame = weather[:300].round(4).assign(rain=first)
    assert_frame_equal(read(rows_end_in(",", text(frame))), frame)


@pytest.mark.parametrize(("missing", "blank"), [(50, ""), (250, ""), (300, "NA")])
def test_gaps_in_the_last_column_after_row_names_are_no_separator(read, weather, missing, blank):
    frame = weather[:300].round(4).assign(moon=lambda f: f.moon.mask(f.index < missing))
    named = frame.set_axis(frame.index.map(str))
    content = text(named, index=True, index_label=False, quoting=2).replace('""', blank)
    assert_frame_equal(read(content), frame)


def test_row_names_are_kept(read):
    frame = read(",a,b\nOslo,1.5,2\nRome,2.5,7\n")
    assert frame.to_dict("list") == {"x0": ["Oslo", "Rome"], "a": [1.5, 2.5], "b": [2, 7]}


@pytest.mark.parametrize(
    "content", ["a;b\n1.234,5;1.000\n2,25;7\n", 'a,b\n"1,234.5","1,000"\n2.25,7\n']
)
def test_thousands_separators(read, content):
    assert read(content).to_dict("list") == {"a": [1234.5, 2.25], "b": [1000, 7]}


@pytest.mark.parametrize("row", [0, 900])
def test_a_stray_word_among_decimal_commas_is_the_cell_named(read, weather, row):
    cells = weather.map(lambda value: f"{value:.4f}".replace(".", ","))
    cells.loc[row, "wet"] = "oops"
    with pytest.raises(DataError, match=f"'oops' in the numeric column 'wet', row {row} "):
        check_table(read(text(cells, sep=";")))


def test_workbook_with_a_cover_a_title_and_a_margin(tmp_path, clean):
    pytest.importorskip("openpyxl")
    with pd.ExcelWriter(tmp_path / "table.xlsx") as book:
        pd.Series(["See the next sheet"]).to_excel(book, sheet_name="Cover", index=False)
        clean.to_excel(book, startrow=2, startcol=1)
        book.sheets["Sheet1"]["A1"] = "Weather"
    assert_frame_equal(read_table(tmp_path / "table.xlsx"), clean)


def test_parquet_keeps_only_a_named_index(read, clean):
    pytest.importorskip("pyarrow")
    assert_frame_equal(read(clean.set_index("rain").to_parquet(), "table.parquet"), clean)
    assert_frame_equal(read(clean.set_axis(clean.index**2).to_parquet(), "table.parquet"), clean)


def test_parquet_without_an_engine_says_what_to_install(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(DataError, match="pip install pyarrow"):
        read(b"PAR1", "table.parquet")


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "0 rows and 0 columns"),
        ("\n \n", "t.csv", "0 rows and 0 columns"),
        ("a,b,c\n", "t.csv", "0 rows of data and 3 columns"),
        (np.random.default_rng(0).bytes(2000), "t.csv", "not text"),
        (bytes(range(8)) * 200, "t.csv", "not text"),
        ("a,b\n1,2\n", "t.xlsx", "whole CSV, TSV, Parquet or xlsx"),
        ("a,b\n1,2\n", "t.parquet", "Parquet"),
        (gzip.compress(b"a,b\n1,2\n")[:-9], "t.csv.gz", "whole CSV"),
        ("a,b,a\n1,2,3\n4,5,6\n", "t.csv", "named 'a'"),
        ("a;b\n1,234;5\n7,500;6\n", "t.csv", "'1,234' could mark decimals or thousands"),
        ("a;b\n1,5;2.5\n3,5;4.5\n", "t.csv", r"points \('2.5'\) and decimal commas \('1,5'\)"),
        ("rain,wet\nmm,%\n1.5,2\n3.5,4\n5.5,6\n", "t.csv", "line 1 and line 2 could each"),
        ("a,b\n" + "1.5,2,3\n" * 9, "t.csv", "2 names for 3 columns"),
        ('"a","b"\n"1",0.5,\n"2",0.7,\n', "t.csv", "end in a separator or start with a row name"),
        ("id,b\n1,0.5,\n2,0.7,sic\n3,0.2,\n", "t.csv", "end in a separator or start with a row"),
        ("a,b\n1,2,3\n" + "1.5,2\n" * 9, "t.csv", "line 2 has 3 cells"),
        ("a,b\n" + "1.5,2\n" * 300 + "1,2,3\n", "t.csv", "line 302"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_an_unreadable_file_is_refused_in_one_line(read, content, name, message):
    with pytest.raises(DataError, match=f"{name}.*{message}") as caught:
        read(content, name)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("name", ["absent.csv", "."])
def test_a_missing_file_or_a_folder_is_refused(tmp_path, name):
    with pytest.raises(DataError, match="check the path"):
        read_table(tmp_path / name)


def test_a_stray_word_late_in_a_large_file_is_the_cell_named(read):
    # Large enough for pandas to guess the types chunk by chunk.
    header = ",".join(f"v{i}" for i in range(100))
    frame = read(f"{header}\n" + ("1," * 99 + "2\n") * 9000 + "1," * 99 + "oops\n")
    with pytest.raises(DataError, match="'oops' in the numeric column 'v99', row 9000 "):
        check_table(frame)


def test_a_workbook_with_two_tables_needs_a_sheet(tmp_path):
    pilot, data = pd.DataFrame({"a": range(30), "b": 0.5}), pd.DataFrame({"c": range(40), "d": 1.5})
    with pd.ExcelWriter(path := tmp_path / "table.xlsx") as book:
        pd.DataFrame({"name": ["a"], "unit": ["mm"]}).to_excel(book, sheet_name="codes")
        pilot.to_excel(book, sheet_name="pilot", index=False)
        data.to_excel(book, sheet_name="data", index=False)
    with pytest.raises(DataError, match="sheets 'pilot', 'data' each hold a table"):
        read_table(path)
    assert_frame_equal(read_table(path, sheet="data"), data)
