"""Running the command, for the tests."""

import json

from support import run_cli


def succeed(*arguments, **options):
    done = run_cli(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def fit_json(*arguments, **options):
    result = json.loads(succeed("gp", "fit", *arguments, "--json", **options))
    assert result.pop("seconds") > 0
    return result


def assert_refused(done, words, status=2):
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1), done.stderr
    assert words in done.stderr
