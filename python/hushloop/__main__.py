"""The `hushloop` command."""

import signal
import sys

from hushloop import _native


def main() -> None:
    # Python's own handler would run only after the program has ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main(["hushloop", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
