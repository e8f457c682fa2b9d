"""Workbooks, as openpyxl and XlsxWriter write them, against their CSV exports."""

import csv
import datetime as dt
import gzip
import io
import resource
import zipfile

import openpyxl
import pytest
import xlsxwriter

from cli_support import assert_refused, fit_json
from support import run_cli
from table_support import CLEAN, FRAME, fit, inputs, predict, results, split

ROWS = [list(FRAME), *FRAME.itertuples(index=False)]


def by_xlsxwriter(fill, **options):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "d-mmm-yy", **options}) as book:
        fill(book)
    return file.getvalue()


def workbook(rows, formats=(), top=0, left=0, **options):
    def fill(book):
        sheet = book.add_worksheet("Data")
        styles = [book.add_format({"num_format": code}) for code in formats]
        for i, row in enumerate(rows):
            for k, cell in enumerate(row):
                sheet.write(top + i, left + k, cell, *(styles[k : k + 1] if i else ()))

    return by_xlsxwriter(fill, **options)


def by_openpyxl(rows, **options):
    book, file = openpyxl.Workbook(**options), io.BytesIO()
    for row in rows:
        book.active.append(list(row))
    book.save(file)
    return file.getvalue()


def edited(data, part, change):
    file = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(data)) as old,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(part) else old.read(name))
    return file.getvalue()


def prefixed(xml):
    xml = xml.replace(b"<", b"<x:").replace(b"<x:/", b"</x:").replace(b"<x:?", b"<?")
    return xml.replace(b"xmlns=", b"xmlns:x=")


PLAIN = workbook(ROWS)
FORMS = {
    "shared strings": PLAIN,
    "inline strings": workbook(ROWS, constant_memory=True),
    "1904": workbook(ROWS, date_1904=True),
    "openpyxl": by_openpyxl(ROWS),
    "ISO dates": by_openpyxl(ROWS, iso_dates=True),
    "formats": workbook(
        ROWS, ["[$-407]dd\\.mm\\.yyyy;@", '#,##0 "days"', "@", "[Red]0", "0.0E+00"]
    ),
    "offset, with a title and a legend": workbook(
        [["Harvest"], [], *ROWS, ["Source: me"]], top=2, left=1
    ),
    "prefixes": edited(PLAIN, "sheet1.xml", prefixed),
    "gzipped": gzip.compress(PLAIN),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_workbook_is_read_as_its_export(tmp_path, form):
    assert fit(tmp_path, FORMS[form])[0] == fit(tmp_path, CLEAN)[0]
    assert results(tmp_path / "m", FORMS[form]) == results(tmp_path / "m", CLEAN)
    parts = split(tmp_path, FORMS[form])[:2]
    for found, expected in zip(parts, split(tmp_path, CLEAN)[:2], strict=True):
        assert results(tmp_path / "m", found) == results(tmp_path / "m", expected)


@pytest.mark.parametrize(
    ("value", "code", "text"),
    [
        (0.3, "0%", "30%"),
        (0.07, 10, "7%"),
        (0.3, '0.0"%"', "0.3"),
        (0.1 + 0.2, "$0.00", "0.3"),
        (2.5, "0.0 \\m\\s", "2.5"),
        (1e-7, "General", "1e-07"),
        (dt.datetime(2024, 2, 29, 23, 59, 58), 22, "2024-02-29 23:59:58"),
        (dt.datetime(2024, 2, 29, 6), "mmm yy", "2024-02-29 06:00:00"),
        (dt.date(1900, 2, 28), 14, "1900-02-28"),
        (dt.date(1900, 3, 1), "mmmm", "1900-03-01"),
        (dt.time(14, 30), "h:mm AM/PM", "14:30:00"),
        (dt.timedelta(hours=36, milliseconds=250), "[h]:mm", "36:00:00.250"),
        (dt.timedelta(minutes=59, seconds=10), "mm:ss.0", "00:59:10"),
        (True, "General", "TRUE"),
        ('a, "b"\r\nc_x000D_\x01', "@", 'a, "b"\r\nc_x000D_\x01'),
        ("+cmd|x", "@", "'+cmd|x"),
    ],
)
@pytest.mark.parametrize("date_1904", [False, True])
def test_a_cell_is_written_in_full(tmp_path, value, code, text, date_1904):
    data = workbook([["a", "b", "c"], [1, value]], ["0", code], date_1904=date_1904)
    rows = list(csv.reader(io.StringIO(split(tmp_path, data)[0], newline="")))
    assert rows == [["a", "b", "c"], ["1", text, ""]]


def test_percentages_count_as_in_an_export(tmp_path):
    data = workbook([["x", "y"], [0.3, 1], [0.125, 2]], ["0%"])
    assert inputs(tmp_path, data).ravel() == pytest.approx([30, 12.5])


def test_a_sheets_numbers_have_no_decimal_mark_to_guess(tmp_path):
    fit(tmp_path, "x;y\n1000,5;1\n2,5;2\n")
    data = workbook([["x"], [1.125], [2]])
    expected = results(tmp_path / "m", "x\n1,1250\n2\n")
    assert (
        results(tmp_path / "m", data)
        == results(tmp_path / "m", data, "--decimal=comma")
        == expected
    )


def test_sheets_rich_text_and_formulas(tmp_path):
    def fill(book):
        hidden, notes, data = map(book.add_worksheet, ("Old", "Read me", "Données"))
        notes.activate()
        hidden.hide()
        notes.write_column(0, 0, ["Made by", "me"])
        data.write_rich_string(0, 0, "CO", book.add_format({"font_script": 2}), "2")
        data.write(0, 1, "y")
        for row, value in enumerate([2, "#DIV/0!", 6], 1):
            data.write(row, 0, row)
            data.write_formula(row, 1, f"=2*A{row + 1}", None, value)

    (tmp_path / "w").write_bytes(by_xlsxwriter(fill))
    result = fit_json(tmp_path / "w", "--sheet", "données")
    assert (result["inputs"], result["rows"], result["dropped_rows"]) == (["CO2"], 2, 1)
    assert_refused(run_cli("gp", "fit", tmp_path / "w"), "(sheet 'Read me') has one column")
    assert_refused(run_cli("gp", "fit", tmp_path / "w", "--sheet=x"), "'Read me', 'Données'")
    assert_refused(run_cli("gp", "fit", "-", "--sheet=x", input=CLEAN), "is for a workbook")
    assert "--sheet chooses another" in split(tmp_path, (tmp_path / "w").read_bytes())[2]


def test_a_row_with_few_cells_is_predicted_in_place(tmp_path):
    fit(tmp_path, "a,b,y\n1,2,3\n3,4,5\n")
    rows = predict(tmp_path / "m", workbook([["a", "b"], [1], [None, 2], [3, 4]]))
    assert [[*row[:2], bool(row[2])] for row in rows[1:]] == [
        ["1", "", False],
        ["", "2", False],
        ["3", "4", True],
    ]


def sheet_edit(old, new):
    return edited(PLAIN, "sheet1.xml", lambda xml: xml.replace(old, new, 1))


def claiming(size):
    """The archive's directory says that the sheet unpacks to this size."""
    at = PLAIN.rindex(b"xl/worksheets/sheet1.xml") - 22
    return PLAIN[:at] + size.to_bytes(4, "little") + PLAIN[at + 4 :]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (by_openpyxl([["x", "y"], [1, "=A2"]]), "cell B2: its formula has no saved value"),
        (workbook([["x", "y"], [1, "=A2"]]), "cell B2: its formula has no saved value"),
        (
            workbook([["x", "y"], [1, 2], [], [3, "a\nb"], [4, 5], [6, "z"], [7, 8]]),
            "row 2 (line 4)",
        ),
        (workbook([]), "is empty"),
        (PLAIN[:-30], "damaged or cut short"),
        (claiming(2**31), "expands past the limit"),
        (claiming(500), "damaged workbook"),
        (sheet_edit(b"<worksheet", b'<!DOCTYPE a [<!ENTITY b "c">]><worksheet'), "document type"),
        (sheet_edit(b'<row r="3"', b'<row r="1"'), "out of order"),
        (sheet_edit(b'r="E2"', b'r="ZZZZ2"'), "out of range"),
        (sheet_edit(b"<v>0</v>", b"<v>99</v>"), "cell A1: its text is not in the workbook"),
        (sheet_edit(b"<row", b'<row a="' + b"a" * 2**21 + b'"'), "longer than 1 MiB"),
        (
            edited(PLAIN, "_rels/.rels", lambda xml: xml.replace(b"workbook.xml", b"w.bin")),
            "save it as",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_workbook_that_cannot_be_read_is_named(tmp_path, data, words):
    (tmp_path / "w").write_bytes(data)
    assert_refused(run_cli("gp", "fit", tmp_path / "w"), words)


def test_a_sheet_larger_than_the_memory_allowed(tmp_path):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (2**24, 2**24))

    row = b'<row><c><v>1</v></c><c t="inlineStr"><is><t>%s</t></is></c></row>' % (b"a" * 400)
    data = edited(
        workbook([["x", "note"]]),
        "sheet1.xml",
        lambda xml: xml.replace(b"</sheetData>", row * 60_000 + b"</sheetData>"),
    )
    arguments = "split", "-", "--fractions", "0.5,0.5", "-o", "a,b"
    done = run_cli(*arguments, input=data, text=False, cwd=tmp_path, preexec_fn=limit_memory)
    assert done.returncode == 0 and (tmp_path / "b").read_text().count("\n") == 30_001
