"""The `isokern` command: hands the process over to the compiled program."""

import os
import signal
import sys

from ._paths import native_file


def main() -> None:
    # Python ignores SIGPIPE, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(native_file("isokern"), ["isokern", *sys.argv[1:]])


if __name__ == "__main__":
    main()
