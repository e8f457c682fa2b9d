"""Nothing is overwritten by surprise, and text stays text on a terminal."""

import json
import os
import pty
import random
import signal
import subprocess

import pytest

from isokern._paths import native_file
from support import run_cli
from table_support import fit

TABLE = "x,y\n" + "".join(f"{i},{i * i % 7}\n" for i in range(10))

# Makes the nth call of rename or fsync raise a signal twice, or fail.
FAULTS = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
static int fails(int twice) {
    static int calls;
    int number = atoi(getenv("FAULT_SIGNAL"));
    if (++calls != atoi(getenv("FAULT_CALL")))
        return 0;
    for (int i = 0; number && i <= twice; i++)
        raise(number);
    errno = EIO;
    return !number;
}
int rename(const char *from, const char *to) {
    return fails(1) ? -1 : ((int (*)())dlsym(RTLD_NEXT, "rename"))(from, to);
}
int fsync(int descriptor) { return -fails(0); }
"""


def shell(command, folder):
    path = f"{os.path.dirname(native_file('isokern'))}:{os.environ['PATH']}"
    options = {"cwd": folder, "env": {**os.environ, "PATH": path}, "timeout": 60}
    return subprocess.run(["bash", "-c", command], capture_output=True, text=True, **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def folder(tmp_path):
    """It has the table d and its model m."""
    fit(tmp_path, TABLE)
    return tmp_path


def test_the_parts_of_a_split_appear_together_or_not_at_all(tmp_path):
    library = tmp_path / "faults.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=FAULTS.encode(), check=True
    )
    r = random.Random(0)
    for fault in (0, signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        for call in range(1, 10):
            folder = tmp_path / f"{fault}-{call}"
            folder.mkdir()
            old = {name: b"old" for name in r.sample("abc", r.randint(2, 3))}
            for name in old:
                (folder / name).write_text("old")
            faults = {
                "LD_PRELOAD": str(library),
                "FAULT_CALL": str(call),
                "FAULT_SIGNAL": str(int(fault)),
            }
            arguments = "split", "-", "--fractions", "0.4,0.3,0.3", "-o", "a,b,c"
            done = run_cli(*arguments, input=TABLE, cwd=folder, env={**os.environ, **faults})
            found = contents(folder)
            if fault == signal.SIGKILL:  # which can leave some absent, but none mixed
                assert len({found[name] == b"old" for name in "abc" if name in found}) <= 1
            elif found != old:
                assert sorted(found) == [*"abc"] and b"old" not in found.values(), (fault, call)
                assert fault or done.returncode == 0


def test_an_input_is_refused_as_an_output_however_either_is_named(folder):
    (folder / "soft").symlink_to("d")
    (folder / "hard").hardlink_to(folder / "d")
    before, r = contents(folder), random.Random(0)
    sources = ["d", "./soft", "hard", "- <d", "/dev/stdin <soft", "/dev/fd/7 7<d"]
    for command in ("gp fit", "gp predict m", "split --fractions 1"):
        for target in (
            "-o d",
            "-o soft",
            f"-o ../{folder.name}/hard",
            "-o /dev/stdout >>d",
            "-o /dev/fd/8 8>>d",
        ):
            for source in r.sample(sources, 3):
                done = shell(f"isokern {command} {source} {target}", folder)
                assert done.returncode == 2 and "the input" in done.stderr, (
                    command,
                    source,
                    target,
                )
    for command in (
        "gp fit - -o d <d",
        "gp fit d >>d",
        "gp predict m d >>d",
        "gp predict m d -o m",
        "gp show m >>m",
    ):
        assert shell(f"isokern {command}", folder).returncode == 2
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "link"])
def test_an_appended_descriptor_is_written_to(folder, name):
    (folder / "link").symlink_to("/dev/stdout")
    shell(f"echo first >log; isokern gp predict m d -o {name} >>log", folder)
    expected = shell("isokern gp predict m d", folder).stdout
    assert (folder / "log").read_text() == f"first\n{expected}"
    shell(f"{{ echo first; isokern gp predict m d -o {name}; echo last; }} >log", folder)
    assert (folder / "log").read_text() == f"first\n{expected}last\n"


def test_a_pipe_and_a_link_stay_what_they_are(folder):
    done = shell("mkfifo p; ln -s new soft; cat p >got & isokern gp fit d -o p && wait", folder)
    assert done.returncode == 0 and (folder / "p").is_fifo()
    assert (
        shell("isokern gp fit d -o soft", folder).returncode == 0 and (folder / "soft").is_symlink()
    )
    assert (
        (folder / "got").read_bytes()
        == (folder / "new").read_bytes()
        == (folder / "m").read_bytes()
    )
    assert "same file" in shell("isokern split d --fractions .5,.5 -o a,- >a", folder).stderr


def on_a_terminal(folder, *arguments):
    terminal, its_end = pty.openpty()
    command = [native_file("isokern"), *arguments]
    with subprocess.Popen(command, cwd=folder, stdout=its_end, stderr=its_end):
        os.close(its_end)
        shown = b""
        with pytest.raises(OSError):  # which is how a terminal ends
            while chunk := os.read(terminal, 4096):
                shown += chunk
    os.close(terminal)
    return shown.decode()


def test_no_control_code_reaches_a_terminal(tmp_path):
    codes = [*range(1, 9), 0x0B, *range(0x0E, 0x20), *range(0x7F, 0xA0), 0x202E, 0x2066, 0x2028]
    for seed in range(4):
        r = random.Random(seed)
        name, value, title = (
            f"a{chr(r.choice(codes))}\x9b2J{chr(r.choice(codes))}b" for _ in range(3)
        )
        (tmp_path / "d").write_text(f"{title}\n{name},y\n{value},1\nplain,2\n{value},3\n")
        commands = [
            ["gp", "fit", "d", "-o", "m", "--plot", "p.svg", "--quiet"],
            ["gp", "fit", "d", "--target", name, "--quiet", "--json", "-o", "classes"],
            ["gp", "fit", "d", "--target", name, "--transform", "log"],
            ["gp", "show", "classes"],
            ["gp", "predict", "classes", "d"],
            ["gp", "suggest", "m"],
            ["gp", "fit", "d", "--target", b"\x9b" + name.encode()],
            ["gp", "show", "m"],
            ["gp", "predict", "m", "d"],
            ["split", "d", "--fractions", "1", "-o", "-"],
            ["gp", "show", "m", "--json"],
        ]
        shown = [on_a_terminal(tmp_path, *command) for command in commands]
        assert all("2J" in text for text in shown[1:]) and "\\u009b" in shown[-4]
        assert "\x9b" not in (tmp_path / "p.svg").read_text()
        assert not set("".join(shown)) & set(map(chr, codes))
        assert json.loads(shown[-1])["columns"][0]["name"] == name
        assert value in run_cli("gp", "predict", "m", "d", cwd=tmp_path).stdout
