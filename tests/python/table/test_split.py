"""`isokern split`."""

import csv
import gzip
import io
import resource

import pytest
from hypothesis import given
from hypothesis import strategies as st

import isokern.torch as ikt
from support import public_file, run_cli


def split(folder, data, fractions, *options, piped=False, **process):
    """The bytes of each part."""
    source = folder / "data.csv"
    source.write_bytes(data)
    parts = [folder / f"part{i}.csv" for i in range(len(fractions))]
    arguments = ["--fractions", ",".join(map(repr, fractions)), "-o", ",".join(map(str, parts))]
    given_as = {"input": data} if piped else {}
    done = run_cli(
        "split", "-" if piped else source, *arguments, *options, text=False, **given_as, **process
    )
    assert done.returncode == 0, done.stderr
    assert sorted(folder.iterdir()) == sorted([source, *parts])
    return [part.read_bytes() for part in parts]


def expected(header, rows, fractions, seed=0):
    parts = ikt.random_split(rows, fractions, ikt.Generator(seed))
    return [header + b"".join(rows[i] for i in sorted(part.indices)) for part in parts]


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("n", [10, 257, 4096, 4097, 70001])
def test_rows_go_where_random_split_puts_them(tmp_path, n, piped):
    rows = [b"%d,%d\n" % (i, i * i) for i in range(n)]
    fractions, seed = [0.7, 0.15, 0.15], 2**64 - 1
    parts = split(tmp_path, b"a,b\n" + b"".join(rows), fractions, "--seed", seed, piped=piped)
    assert parts == expected(b"a,b\n", rows, fractions, seed)


def test_rows_are_copied_byte_for_byte(tmp_path):
    header = b'\xef\xbb\xbf"first\nname",note\r\n'
    rows = [
        b'1,"a line\nbreak"\r\n',
        b'2,"say ""hi""\r\n\r\nthen, go"\n',
        b"3,  padded  \n",
        b'4,5" of rain\n',
        "5,größe\n".encode(),
        b'6,"' + b"long\n" * 100_000 + b'"\n',
        b"7,\n",
        b"8,no final line break",
    ]
    for seed in range(4):
        parts = split(tmp_path, header + b"".join(rows), [0.5, 0.5], "--seed", seed)
        assert parts == expected(header, rows, [0.5, 0.5], seed)


CELLS = st.text('a1,"\n\r é', max_size=5)


@given(
    st.lists(
        st.tuples(CELLS, CELLS).filter(lambda row: "".join(row).strip(" ")), min_size=3, max_size=20
    )
)
def test_records_end_where_pythons_csv_ends_them(tmp_path_factory, table):
    def line(fields):
        text = io.StringIO()
        csv.writer(text).writerow(fields)
        return text.getvalue().encode()

    header, rows = line(["x", "y"]), [line(fields) for fields in table]
    parts = split(
        tmp_path_factory.mktemp("split"),
        header + b"".join(rows),
        [0.6, 0.4],
        "--separator",
        ",",
        "--header",
        "yes",
    )
    assert parts == expected(header, rows, [0.6, 0.4])


def test_blank_lines_are_not_rows(tmp_path):
    parts = split(tmp_path, b"x\n\n1\n\r\n2\n3\n\n", [0.5, 0.5])
    assert parts == expected(b"x\n", [b"1\n", b"2\n", b"3\n"], [0.5, 0.5])


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize(
    ("above", "header", "row", "encoding"),
    [
        ("Trial 3\n\n", "größe;y\n", "{0},5;{0}\n", "utf-8"),
        ("# seeded\n", "# x y\n", "  {0}   1.5\n", "utf-8"),
        ("", "", "{0},2.5\n", "utf-8"),
        ("", "größe\ty\r\n", "{0}\t\r\n", "utf-16"),
        ("", "name\n", "John Smith-{0}\n", "utf-8"),
    ],
)
def test_tables_as_people_save_them(tmp_path, piped, above, header, row, encoding):
    rows = [row.format(i) for i in range(10)]
    data = (above + header + "".join(rows)).encode(encoding)
    data = gzip.compress(data) if above else data
    if encoding == "utf-16":
        header, encoding = "\ufeff" + header, "utf-8"
    parts = expected(header.encode(encoding), [row.encode() for row in rows], [0.7, 0.3])
    assert split(tmp_path, data, [0.7, 0.3], piped=piped) == parts


def test_twenty_parts_of_real_data(tmp_path):
    data = public_file("data/concrete.csv").read_bytes()
    header, *rows = data.splitlines(keepends=True)
    assert split(tmp_path, data, [0.05] * 20) == expected(header, rows, [0.05] * 20)


@pytest.mark.parametrize("piped", [False, True])
def test_a_file_larger_than_the_memory_allowed(tmp_path, piped):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (2**24, 2**24))

    data = b"x,y\n" + b"1234567,1234567\n" * 3_000_000
    parts = split(tmp_path, data, [0.8, 0.2], piped=piped, preexec_fn=limit_memory)
    assert [part.count(b"\n") for part in parts] == [2_400_001, 600_001]


@pytest.mark.parametrize(
    ("data", "arguments", "words"),
    [
        ("x\n1\n", "data.csv --fractions 0.5,0.4 -o a,b", "sum to 0.9"),
        ("x\n1\n", "data.csv --fractions 1.5,-0.5 -o a,b", "1.5 is not between 0 and 1"),
        ("x\n1\n", "data.csv --fractions half,0.5 -o a,b", "half"),
        ("x\n1\n", "data.csv --fractions 0.5,0.5 -o a", "one file for each fraction"),
        ("x\n1\n", "data.csv --fractions 0.5,0.5", "-o"),
        ("x\n1\n", "data.csv -o a,b", "--fractions"),
        ("x\n1\n", "data.csv --fractions 0.5,0.5 -o a,b --seed -1", "seed"),
        ("x\n1\n", "data.csv --fractions 0.5,0.5 -o a,./a", "same file"),
        ("x\n1\n", "data.csv --fractions 0.5,0.5 -o a,./data.csv", "would replace the input"),
        ("x\n1\n", "absent.csv --fractions 0.5,0.5 -o a,b", "absent.csv"),
        ("x\n1\n", "data.csv --fractions 0.5,0.5 -o a,", "empty name"),
        ("x,y\n1,2\n2,3,4\n", "data.csv --fractions 0.5,0.5 -o a,b", "row 2"),
        ("", "data.csv --fractions 0.5,0.5 -o a,b", "empty"),
        ('x\n1\n"2\n3\n', "data.csv --fractions 0.5,0.5 -o a,b", "quote"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(tmp_path, data, arguments, words):
    (tmp_path / "data.csv").write_text(data)
    done = run_cli("split", *arguments.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"data.csv": data}


def test_a_failed_write_leaves_every_part_as_it_was(tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    files = {"data.csv": "x\n" + "1\n" * 1000, "a": "old a", "b": "old b"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    arguments = ["split", "data.csv", "--fractions", "0.1,0.9", "-o", "a,b"]
    done = run_cli(*arguments, cwd=tmp_path, preexec_fn=limit_file_size)
    assert done.returncode == 1
    assert "File too large" in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


def test_an_empty_part_gets_its_header_and_a_warning(tmp_path):
    done = run_cli(
        "split", "-", "--fractions", "0.9,0.1", "-o", "a,b", input="x\n1\n", cwd=tmp_path
    )
    assert done.returncode == 0
    assert "b has no rows" in done.stderr
    assert [(tmp_path / name).read_text() for name in "ab"] == ["x\n1\n", "x\n"]
