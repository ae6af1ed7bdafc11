"""Tables as people and programs save them."""

import csv
import io
import json
import random

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from meta_exp.base.errors import UsageError
from meta_exp.data.tables import formats as table_formats
from meta_exp.data.tables.table import read_table

CLEAN = "name,size,kind\nAnn,1.5,007\nBörje,,NA\nCy,-1200.25,größe\n"
COLUMNS = {"name": ["Ann", "Börje", "Cy"], "size": [1.5, None, -1200.25], "kind": ["007", "NA", "größe"]}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
CHARACTERS = "\",;\t\n |'\\é"


@pytest.fixture
def read(tmp_path):
    def save_and_read(text, name="table.csv", saved_as="utf-8", **options):
        (tmp_path / name).write_bytes(text.encode(saved_as))
        return read_table(tmp_path / name, **options)

    return save_and_read


def assert_clean(table):
    assert table.names == list(COLUMNS)
    assert (table.texts("name"), table.labels("kind")) == (COLUMNS["name"], COLUMNS["kind"])
    np.testing.assert_array_equal(table.numbers("size"), [1.5, np.nan, -1200.25])
    assert [table.is_numeric(name) for name in table.names] == [False, True, False]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        GERMAN,
        "sep=;\n" + GERMAN.replace("1200", "1.200"),
        "Sizes, in cm\n\n" + GERMAN,
        "Sizes,,\nExported:,today,\n,,\n" + CLEAN.replace("\n", "\n,,\n\n"),
        "Sizes\n" + CLEAN,
        CLEAN.replace(",,", ",N/A,").replace("-1200.25", '"-1,200.25"'),
        CLEAN.replace("Cy", "name,size,kind\nCy"),
        ",name,size,kind\n0,Ann,1.5,007\n1,Börje,,NA\n2,Cy,-1200.25,größe",
    ],
)
def test_text_reads_like_the_clean_file(read, text):
    assert_clean(read(text))


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "xlsx"])
def test_each_format_reads_like_the_clean_file(tmp_path, suffix):
    frame, file = pl.DataFrame(COLUMNS), tmp_path / f"table [1].{suffix}"
    {"jsonl": frame.write_ndjson, "parquet": frame.write_parquet, "xlsx": frame.write_excel}[suffix](file)
    assert_clean(read_table(file))


def test_a_sheet_keeps_its_row_numbers_and_every_digit(tmp_path):
    values = [1, 1.25e-12, 0.1234567890123, 2.5e20]
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        book.add_worksheet().write_column("A1", ["Notes", "Exported today"])
        sheet = book.add_worksheet()
        sheet.write("B2", "A title")
        sheet.write_column("B4", ["x", *values])
        sheet.write_column("C4", ["label", 1, 2, "007", "b"])
    table = read_table(tmp_path / "a.xlsx", sheet="Sheet2")
    assert (table.numbers("x").tolist(), table.labels("label")) == (values, ["1", "2", "007", "b"])
    assert table.row_numbers.tolist() == [5, 6, 7, 8]


def test_json_lines_as_python_writes_them(read):
    records = [{"x": float("nan"), "y": 'a "NaN'}, {"x": 1, "y": 2}, {"x": 2.5}]
    table = read("\n \n".join(map(json.dumps, records)), "a.jsonl")
    np.testing.assert_array_equal(table.numbers("x"), [np.nan, 1, 2.5])
    assert (table.cells["y"].to_list(), table.row_numbers.tolist()) == (['a "NaN', "2", None], [1, 3, 5])


def test_dates_are_no_numbers_but_prices_are_meant_as_such(read):
    table = read("day;price\n15.01.2024;1.200,50 €\n20.02.2024;3 €\n")
    assert [table.is_numeric(name) for name in table.names] == [False, True]


@pytest.mark.parametrize("separator", ",;\t")
def test_any_text_that_the_csv_module_writes_comes_back(read, separator):
    draw = random.Random(0)
    rows = [[f"a{''.join(draw.choices(CHARACTERS, k=4))}z" for _ in range(3)] for _ in range(150)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([["x", "y", "z"], *rows])
    assert read(text.getvalue()).cells.rows() == list(map(tuple, rows))


def test_quotes_within_a_cell_are_text(read):
    table = read('text,label\n5" nail,a\n"Hi" she said, "b, c"\n7" nail,d\n')
    assert table.cells.rows() == [('5" nail', "a"), ('"Hi" she said', "b, c"), ('7" nail', "d")]


@pytest.mark.parametrize("cells", [["Hello, you", "Well, yes", "No"], ["1,5", "2,25"], ["text", "b"]])
def test_a_single_column_keeps_its_commas(read, cells):
    assert read("\n".join(["text", *cells])).texts("text") == cells


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_list_of_numbers_is_spread_over_columns(tmp_path, suffix):
    frame, file = pl.DataFrame({"y": ["a", "b"], "x": [[0.5, 2.0, 3.0], [4.0]]}), tmp_path / f"a.{suffix}"
    (frame.write_ndjson if suffix == "jsonl" else frame.write_parquet)(file)
    table = read_table(file)
    assert table.names == ["y", "x[0]", "x[1]", "x[2]"]
    values = [table.numbers(name) for name in table.names[1:]]
    np.testing.assert_array_equal(values, [[0.5, 4], [2, np.nan], [3, np.nan]])


@pytest.mark.parametrize(
    ("text", "names", "first"),
    [
        ("22\t1.5\t-0.5\n3\t0.1\tNaN\n", "123", [22, 3]),
        ("22;1,5;-0,5\n3;0,1;2\n", "123", [22, 3]),
        ("1,2.5,7\n2,3.5,9\n", "123", [1, 2]),
        ("9,8\n3,2,1,0,5\n4,2,1,0,5\n", "12345", [9, 3, 4]),
        ("0,1,2\n3,0.1,2\n", "012", [3]),
        (",0,1,2\n0,3,0.1,2\n", "012", [3]),
    ],
)
def test_a_first_row_of_numbers_is_an_example_unless_it_counts_the_columns(read, text, names, first):
    table = read(text, expected=list(names))
    assert (table.names, table.numbers(names[0]).tolist()) == (list(names), first)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "table.csv is empty"),
        ("x,y\n", "no rows"),
        ("400,410,420\n0.3,0.1,0.2\n", "row 1, holds rising numbers"),
        ("Title\n\nx,y\n1,a\n\n2 kg,b\n", r"table.csv, row 6, column \"x\": '2 kg' isn't a number"),
        ("x;y\n1.5;a\n2.5;a\n2,5;b\n", "row 4, .* has a decimal comma"),
        ("x;y\n1,234;a\n", "row 2, .* decimal mark or a separator of thousands"),
        ("x,y\ninf,a\n", "row 2, .* is infinite"),
        ("x,y\n" + "1,a\n" * 200 + "1,5,a\n", "row 202, has more cells"),
        ('x,y\n1,"a\n2,b\n', "line 2, has a quote that isn't closed"),
        ("x,y\n1,a\n2,\n", 'row 3, column "y": the cell is empty'),
        ("x,y\n" + "1,a\n" * 200 + "1,a,,,b\n", "row 202, has more cells"),
        ('x\ty\n1\t"a\n2\tb"\n3\tc\n4\n', "line 2, has a quote that isn't closed"),
        ("x,y\n1,a\n2,\"['b', 'c']\"\n", "row 3, .* holds several labels"),
        ("x,y\n1,a\n2,b\n3,a; b\n", "row 4, .* holds several labels"),
        ('x,y\n1,[0]\n2,[3]\n3,"[0, 3]"\n', "row 4, .* holds several labels"),
        ("x,y\n1,1\n2,1.0\n", r"same number: '1' \(row 2\) and '1.0' \(row 3\)"),
        ("x,y,y\n1,a,b\n", 'two columns called "y"'),
        ("x,z\n1,a\n", 'dataset.label=y: .* It has "x", "z"'),
    ],
)
def test_bad_input_is_named(read, text, message):
    with pytest.raises(UsageError, match=message):
        table = read(text)
        table.numbers("x")
        table.labels(table.find("y", "dataset.label"))


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.jsonl", "line 3, isn't one JSON"), ("a.xlsx", "damaged"), ("a.parquet", "damaged"), ("a.xls", "Save the")],
)
def test_a_file_that_isnt_of_its_format_is_named(read, name, message):
    with pytest.raises(UsageError, match=f"{name}.*{message}"):
        read(json.dumps({"x": 1}) + "\n\n{'x': 2}\n", name)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_reads_through_the_key_that_the_message_names(read, encoding):
    with pytest.raises(UsageError, match=f"isn't UTF-8.*dataset.encoding={encoding}"):
        read(CLEAN, saved_as=encoding)
    assert_clean(read(CLEAN, saved_as=encoding, encoding=encoding))


@pytest.mark.parametrize("unit", ["bytes", "columns", "cells"])
def test_limits(read, monkeypatch, unit):
    monkeypatch.setattr(table_formats, f"MAX_{unit.upper()}", 2)
    with pytest.raises(UsageError, match=f"{unit}, and the limit is 2"):
        read(CLEAN)


def test_a_workbook_is_read_from_its_only_sheet_or_the_one_that_is_named(read, tmp_path):
    def save(**sheets):
        with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
            for name, cells in sheets.items():
                book.add_worksheet(name).write_column("A1", cells)
            book.get_worksheet_by_name("lists").hide()
        return tmp_path / "a.xlsx"

    assert read_table(save(empty=[], lists=["z", 1, 2], cleaned=["x", 5])).names == ["x"]
    file = save(cleaned=["x", 5], lists=["z", 1], **{"2024": ["y", 6, 7]})
    assert read_table(file, sheet=2024).numbers("y").tolist() == [6, 7]
    with pytest.raises(UsageError, match=r'sheets "cleaned", "2024"\. .*dataset\.sheet=NAME'):
        read_table(file)
    with pytest.raises(UsageError, match=r'no such sheet\. It has "cleaned"'):
        read_table(file, sheet="raw")
    with pytest.raises(UsageError, match="isn't a workbook"):
        read(CLEAN, sheet="raw")


def test_quotes_in_a_tsv_file_of_whole_rows_are_text(read):
    table = read('text\tlabel\n"my dog\ta\nthe cat\ta\n"a ""big"" loan"\tb\na coin of 1"\tb\n"so\tb\n')
    assert table.texts("text") == ['"my dog', "the cat", 'a "big" loan', 'a coin of 1"', '"so']


def test_rows_without_a_header_are_read_whole_however_late_they_grow(read, caplog):
    table = read("7,0.5,0.1\n" * 150 + "8,0.5,0.1,0.2,0.3,0.4\n")
    assert table.cells.row(-1) == ("8", "0.5", "0.1", "0.2", "0.3", "0.4")
    assert "row 151, is longer than the first" in caplog.text


@pytest.mark.parametrize("header", ["", '"the class" a b\n'])
def test_numbers_may_be_separated_by_spaces(read, header):
    table = read(header + "   2.0e+00  -6.5e-01   1.5e+00 \n   1.0e+00   2.5e-01  NaN\n", "a_TRAIN.txt")
    np.testing.assert_array_equal([table.numbers(name) for name in table.names], [[2, 1], [-0.65, 0.25], [1.5, np.nan]])


def test_the_types_in_json_lines_may_vary(read):
    values = [1, "two", True, 2.5, [1, 2], 2**53 + 1]
    table = read("\n".join(json.dumps({"x": x, "y": [0.5]}) for x in values), "a.jsonl")
    assert table.texts("x") == ["1", "two", "true", "2.5", "[1, 2]", str(2**53 + 1)]
    assert table.numbers("y[0]").tolist() == [0.5] * 6


@pytest.mark.parametrize("lists", [[["a"], ["b", "c"]], [[0], [1, 2]]])
def test_a_list_is_a_label_only_if_it_has_one_item(read, lists):
    lines = [json.dumps({"text": "t", "label": each}) for each in lists]
    assert read(lines[0], "a.jsonl", expected=["label"]).labels("label") == [str(lists[0][0])]
    with pytest.raises(UsageError, match=r"row 2, .* holds several labels"):
        read("\n".join(lines), "a.jsonl", expected=["label"]).labels("label")


def test_a_label_may_have_commas_and_a_group_two_spellings(read):
    table = read("label;group\nParis, Texas;41\nParis;41.0\n[0, 10];7.0\n[10, 20];1,000\nred panda;1000\n")
    assert table.labels("label") == ["Paris, Texas", "Paris", "[0, 10]", "[10, 20]", "red panda"]
    assert table.groups("group") == ["41", "41", "7.0", "1,000", "1000"]
