"""Run a script or a module with scikit-learn's mixtures patched."""

import os
import runpy
import sys

from .patching import patch_with_workers

_USAGE = "usage: python -m fastmix script.py [args]\n       python -m fastmix -m module [args]"


def main(arguments: list[str]) -> None:
    # No option parser: everything after the target belongs to the target.
    if arguments[:1] in (["-h"], ["--help"]):
        print(f"{_USAGE}\n\n{__doc__}")
        return
    is_module = arguments[:1] == ["-m"]
    sys.argv = arguments[is_module:]
    if not sys.argv:
        sys.exit(_USAGE)
    target = sys.argv[0]
    if not is_module and not os.path.exists(target):
        sys.exit(f"fastmix: no such file: {target}")
    patch_with_workers()
    if is_module:
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        if not sys.flags.safe_path:  # or else the first entry is not ours to replace
            sys.path[0] = os.path.dirname(os.path.realpath(target))
        # Absolute, so that ``__file__`` outlasts a change of folder.
        runpy.run_path(os.path.abspath(target), run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
