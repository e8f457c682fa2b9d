"""Which lines of a table are its header, its rows and its totals."""

import csv
import io
import itertools
import random
import re

import numpy as np
import pandas as pd
import pytest

from cli_support import assert_refused, fit_json
from support import run_cli
from table_support import arrays, fit, inputs, predict, split

N = 20
VALUES = np.random.default_rng(1).uniform(5, 200, (N, 3)).round(2)
NUMBERS = "".join(f"{a},{b},{y}\n" for a, b, y in VALUES)
DATED = "".join(f"2024-05-{i + 1:02},{a},{y}\n" for i, (a, _, y) in enumerate(VALUES))
NAMED = "".join(f"{'uvw'[i % 3]},{a},{y}\n" for i, (a, _, y) in enumerate(VALUES))
SUMS, MEANS = VALUES.sum(0), VALUES.mean(0)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It takes any text in a column called key."""
    folder = tmp_path_factory.mktemp("key")
    fit(folder, "key,y\nu,1\nv,2\n")
    return folder / "m"


def dealt(first, second, header):
    """The rows of two parts."""
    assert first.startswith(header) and second.startswith(header)
    return sorted((first[len(header) :] + second[len(header) :]).splitlines())


# ---- A plain file is read plainly ----

NAMES = ["Store name", "Sales", "Weekly Sales", "# of items", "a b c", "price, EUR", "x;y", "Na"]
CELLS = [
    lambda r: f"Store {r.randint(1, 99)}",
    lambda r: f"{r.uniform(100, 999):.2f}",
    lambda r: f"{r.uniform(-9, 9):.1f}".replace(".", ","),
    lambda r: str(r.randint(0, 2000)),
    lambda r: f"#{r.randint(1000, 1999)}",
    lambda r: f"# {r.choice('abc')}",
    lambda r: f"2024-01-{r.randint(10, 28)} {r.randint(10, 23)}:00",
    lambda r: f"{r.randint(1, 99)} Main  St",
    lambda r: r.choice(["why?", "", "NA", "-", " padded ", 'a "b"', "two\nlines", "a|b", "5 kg"]),
    lambda r: r.choice(["Smith, J", "a;b", "a\tb", "Source: me", "Total", "---", "Ann Lee"]),
]


@pytest.mark.parametrize("separator", ",;\t")
def test_a_plain_file_has_the_cells_that_pythons_csv_finds(tmp_path, model, separator):
    for seed in range(80):
        r = random.Random(seed)
        kinds = r.choices(CELLS, k=r.randint(2, 5))
        table = [r.sample(NAMES, len(kinds))]
        table += [[kind(r) for kind in kinds] for _ in range(r.choice([1, 3, 20]))]
        table[0][r.randrange(len(kinds))] = "key"
        text = io.StringIO()
        quoting = r.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        csv.writer(text, delimiter=separator, quoting=quoting).writerows(table)
        assert [row[:-4] for row in predict(model, text.getvalue())] == table, seed
        first, second, said = split(tmp_path, text.getvalue())
        parts = [
            list(csv.reader(io.StringIO(part), delimiter=separator)) for part in (first, second)
        ]
        assert parts[0][0] == parts[1][0] == table[0], seed
        if not re.search("holds totals|of empty cells", said):
            assert sorted(parts[0][1:] + parts[1][1:]) == sorted(table[1:]), seed


PARTED_CELLS = [
    lambda r: f"{r.randint(0, 9)}|{r.randint(0, 9)}",
    lambda r: f"{r.choice('abc')}|{r.randint(0, 9)}|{r.randint(0, 9)}",
    lambda r: "|".join(r.sample(["red", "green", "blue"], r.randint(1, 3))),
    lambda r: f"{r.randint(100, 999)} {r.randint(1000, 9999)}",
    lambda r: r.choice(["New York", "Area 51", "Route 66", "Key 7 8 9"]),
    lambda r: ";".join(r.sample(["red", "green", "blue"], 2)),
    lambda r: f"{r.randint(0, 9)}\t{r.randint(0, 9)}",
]


@pytest.mark.parametrize("name", ["key", "home phone number", "price, EUR"])
def test_a_plain_file_of_one_column_has_those_cells_too(tmp_path, model, name):
    for seed, kind in enumerate((CELLS + PARTED_CELLS) * 4):
        r = random.Random(f"{name} {seed}")
        # Words above numbers could be more of the header, and dashes at the top would underline it.
        cells = [kind(r).replace("5 kg", "kg") for _ in range(r.choice([3, 20]))]
        table = [[name], *([cell] for cell in itertools.dropwhile("---".__eq__, cells))]
        text = io.StringIO()
        csv.writer(text).writerows(table)
        if name == "key":
            assert [row[:-4] for row in predict(model, text.getvalue())] == table, seed
        first, second, said = split(tmp_path, text.getvalue())
        parts = [list(csv.reader(io.StringIO(part))) for part in (first, second)]
        assert parts[0][0] == parts[1][0] == table[0], seed
        if not re.search("holds totals|of empty cells", said):
            assert sorted(parts[0][1:] + parts[1][1:]) == sorted(table[1:]), seed


@pytest.mark.parametrize("separator", ";\t| ")
def test_a_title_needs_names_or_an_empty_line_below_it(tmp_path, separator):
    rows, header = NUMBERS.replace(",", separator), separator.join("aby") + "\n"
    clean = inputs(tmp_path, NUMBERS)
    for title in ("Results\n" + header, "Results\n\n"):
        assert (inputs(tmp_path, title + rows) == clean).all()
    assert_refused(run_cli("gp", "fit", "-", input="Results\n" + rows), "has one column")
    assert (inputs(tmp_path, "Results\n" + rows, "--skip", 1) == clean).all()


@pytest.mark.parametrize("header", ["Store name,Sales", "Store ID,Weekly Sales"])
@pytest.mark.parametrize("above", ["", "Sales report\n"])
def test_spaces_do_not_part_a_comma_separated_file(tmp_path, header, above):
    rows = "".join(f"Store {i % 3},{100.63 + i}\n" for i in range(N))
    result = fit_json("-", input=f"{above}{header}\n{rows}")
    name, target = header.split(",")
    assert (result["inputs"], result["target"]) == ([f"{name}=Store {i}" for i in range(3)], target)


# ---- Every line is accounted for ----


def test_every_line_is_a_row_or_is_counted(tmp_path, model):
    for seed in range(60):
        r = random.Random(seed)
        firsts = r.choice([["u", "v", "w"], ["#1001", "#1002"], ["u", "# v", "Source: w", "why?"]])
        rows = [f"{r.choice(firsts)},{i},{r.choice(['', '2.5', '7'])}" for i in range(N)]
        rows.insert(r.randrange(1, N), ",,")
        body = list(rows)
        for _ in range(r.randrange(4)):
            body.insert(r.randrange(len(body)), r.choice(["", "  ", "# a remark", "-----"]))
        above = r.sample(["A title", "", "# made by me", "Rows,21"], r.randrange(4))
        below = r.choice([[], ["", "Source: a survey", "* estimated"], ["", "Notes: none"]])
        lines = [*above, "key,n,y", *body, *below]
        first, second, said = split(tmp_path, "\n".join(lines) + "\n")
        assert dealt(first, second, "key,n,y\n") == sorted(rows), seed
        counts = re.findall(r": (\d+) [\w ]*lines?[\w ]* passed over: line \d", said)
        assert 1 + len(rows) + sum(map(int, counts)) == len(lines), seed
        assert all(f"'{line}'" in said for line in above + below if line), seed
        assert [",".join(row[:3]) for row in predict(model, "\n".join(lines))[1:]] == rows, seed


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("# order,qty,price", [f"#{1001 + i},3,2.5" for i in range(3000)]),
        ("question,answer", ["why?,", *(f"what is {i}?,it is {i}" for i in range(N))]),
        ("# order,price", ["#1,pending", *(f"#{i + 2},{i}" for i in range(N))]),
        ("name,score", ["Ann,absent", *(f"Bob,{i}" for i in range(N)), "Max,3"]),
        ("name,a,b", ["Ann,absent,sick", "Cy,,", *(f"Bob,{i},1" for i in range(N))]),
        ("town", ["New York", "Rome", "a;b", "Rio de Janeiro", "Area 51", "c;d"]),
        ("x,y", [f"{i},{2**i}" for i in range(N)] + [f"{N},{2**N - 1}"]),
    ],
    ids=range(7),
)
def test_split_deals_every_row_once(tmp_path, header, rows):
    first, second, _ = split(tmp_path, "\n".join([header, *rows, ""]))
    assert dealt(first, second, header + "\n") == sorted(rows)


def test_a_header_that_could_be_data_gets_a_note(tmp_path):
    text = "".join(f"word{i},label{i}\n" for i in range(N))
    assert "line 1 'word0,label0' is taken as the header" in split(tmp_path, text)[2]
    first, second, said = split(tmp_path, text, "--header", "no")
    assert dealt(first, second, "") == sorted(text.splitlines()) and not said


def test_a_row_of_empty_cells_is_a_row(tmp_path):
    fit(tmp_path, "a,b,y\n1,2,3\n3,4,5\n")
    rows = predict(tmp_path / "m", "a,b\n1,2\n,\n3,4\n")
    assert len(rows) == 4 and rows[2] == [""] * 6 and rows[1][2] and rows[3][2]


@pytest.mark.parametrize(
    ("header", "rows", "names"),
    [
        (
            '"TOA5","site","CR1000","1"\n"TIMESTAMP","RECORD","AirT","RH"\n'
            '"TS","RN","degC","%"\n"","","Avg","Smp"\n',
            DATED.replace("\n", ",50\n"),
            "TIMESTAMP,RECORD,AirT,RH",
        ),
        ("TOA5,site,CR1000,7,Std.32,x.CR1,5,T1\nT,a,y\nTS,Volts,mV\n,,Avg\n", DATED, "T,a,y"),
        ("Price,Open,Close\nTicker,ABC,ABC\nDate,,\n", DATED, "Date,Open,Close"),
        (
            "Price,Open,Open,Low,Low\nTicker,A,B,A,B\nDate,,,,\n",
            DATED.replace("\n", ",1,2\n"),
            "Date,Open A,Open B,Low A,Low B",
        ),
        (",t,t\n,min,max\nsoil,,\n", NAMED, "soil,min,max"),
        ("a,b,y\nm,1,kg\n", NUMBERS, "a,b,y"),
        (
            "T,s,a,y\nTS,,Deg C,Volts\n,Smp,Min,Avg\n",
            "".join(f"2024-05-{i + 1:02},{row}\n" for i, row in enumerate(NAMED.split())),
            "T,s,a,y",
        ),
        ("Total,78,720\nsoil,a,y\n", NAMED, "soil,a,y"),
        ("Station,Kew,UK\nPosition,51.5,0.3\na,b,y\n", NUMBERS, "a,b,y"),
        ("Latitude (degrees):\t45\nElevation:\t250\n\n\ntime,G(i),T2m\n", DATED, "time,G(i),T2m"),
    ],
    ids=range(10),
)
def test_headers_of_several_rows(tmp_path, header, rows, names):
    file, said = fit(tmp_path, header + rows)
    assert file == fit(tmp_path, f"{names}\n{rows}")[0] and "passed over: line" in said
    first, second, _ = split(tmp_path, header + rows)
    assert dealt(first.replace('"', ""), second.replace('"', ""), names + "\n") == sorted(
        rows.splitlines()
    )


@pytest.mark.parametrize(
    "legend",
    ["\nSource: a survey\n", ",,\nSource: a survey,,\nAll rights reserved,,\n", "\nA\nB,C\n"],
)
@pytest.mark.parametrize("rows", [NUMBERS, NAMED], ids=["numbers", "names"])
def test_a_legend_is_passed_over(tmp_path, rows, legend):
    file, said = fit(tmp_path, f"a,b,y\n{rows}{legend}")
    assert file == fit(tmp_path, f"a,b,y\n{rows}")[0] and "below the table" in said


def line(*cells):
    return ",".join(cell if isinstance(cell, str) else f"{cell:.2f}" for cell in cells) + "\n"


@pytest.mark.parametrize(
    ("above", "rows", "below"),
    [
        (line(*SUMS), NUMBERS, ""),
        ("", NUMBERS, line(21, 7, SUMS[2])),
        ("", NUMBERS, line(*SUMS) + line(*MEANS)),
        ("", NUMBERS, line(*MEANS) + line(*SUMS) + ",,\n"),
        (line("Total", SUMS[0], SUMS[2]), DATED, ""),
        (line("All soils", SUMS[0], SUMS[2]), NAMED, ""),
        (line("Total", SUMS[0], SUMS[2]), NAMED, line("Total", SUMS[0], SUMS[2])),
        ("", NAMED, ",,\n" + line("Sum", "", SUMS[2]) + line("Average", 1, 2) + line("Max", 3, 4)),
        ("", NAMED, line("Total:", "", 1441)),
    ],
    ids=range(9),
)
def test_totals_are_left_out_of_a_fit_and_a_split(tmp_path, above, rows, below):
    clean, text = f"a,b,y\n{rows}", f"a,b,y\n{above}{rows}{below}"
    file, said = fit(tmp_path, text, "--holdout", 0.3)
    assert file == fit(tmp_path, clean, "--holdout", 0.3)[0]
    assert said.count("holds totals") == len((above + below).replace(",,\n", "").splitlines())
    first, second, _ = split(tmp_path, text)
    assert (first, second) == split(tmp_path, clean)[:2]
    fit(tmp_path, text, "--holdout", 0.3)
    held = sorted(arrays(tmp_path / "m")["y"])
    fit(tmp_path, first)
    assert sorted(arrays(tmp_path / "m")["y"]) == pytest.approx(held)


def test_no_row_is_a_total_by_chance(tmp_path):
    for seed in range(60):
        r = np.random.default_rng(seed)
        frame = pd.DataFrame(r.integers(-(seed % 3), 3, (r.integers(6, 12), 1 + seed % 2)))
        assert "totals" not in split(tmp_path, frame.add_prefix("c").to_csv(index=False))[2], seed
    text = "grade,y\n" + "Good,1\nAverage,2\n" * 5
    assert len(inputs(tmp_path, text)) == 10


def test_predict_leaves_a_total_without_results(tmp_path):
    fit(tmp_path, "a,b,y\n" + DATED)
    rows = predict(tmp_path / "m", "a,b,y\n" + DATED + "Total,1,2\n")
    assert len(rows) == N + 2 and rows[-1] == ["Total", "1", "2", "", "", "", ""]


@pytest.mark.parametrize("pattern", ["Store {}", "{} Main Street", "Store {0} floor {0}"])
def test_one_column_of_words_and_numbers_keeps_its_rows(tmp_path, pattern):
    names = [pattern.format(number) for number in range(1, 5)]
    rows = "".join(f"{names[i % 4]},{i % 4 + i / 100}\n" for i in range(40))
    (tmp_path / "train.csv").write_text("store,price\n" + rows)
    assert run_cli("gp", "fit", tmp_path / "train.csv", "-o", tmp_path / "m").returncode == 0
    done = run_cli("gp", "predict", tmp_path / "m", "-", input="\n".join(["store", *names]))
    assert [line.split(",")[0] for line in done.stdout.splitlines()] == ["store", *names]
