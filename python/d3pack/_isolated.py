"""Runs the command line in the bare interpreter that `__main__` starts.

Its arguments are the extension's file, the folder of `d3run`, and the user's own.
"""

import os
import signal
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from importlib.util import module_from_spec


def main() -> None:
    # Python's handler would only set a flag, which nothing reads before d3pack sets its own.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # As a Rust program does: a closed standard stream must not become the next file that is opened.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)

    path, programs, *arguments = sys.argv[1:]
    loader = ExtensionFileLoader("_native", path)
    native = module_from_spec(ModuleSpec("_native", loader, origin=path))
    loader.exec_module(native)
    native.run_command(programs, arguments)


if __name__ == "__main__":
    main()
