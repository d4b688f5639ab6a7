"""Windows cannot rename, replace or delete a file that a program has open. Here that holds too.

`python -I like_windows.py ENGINE_ARGUMENT…` starts an engine under that rule.
"""

import errno
import os
import runpy
import sys

import psutil


def refusing_open_files(function):
    """Make a function of paths fail where this process or its parent has one of them open."""

    def guarded(*paths, **options):
        holders = psutil.Process(), psutil.Process().parent()
        held = {file.path for holder in holders for file in holder.open_files()}
        for path in paths:
            if os.path.realpath(path) in held:
                raise PermissionError(errno.EACCES, "it is in use by another process", str(path))
        return function(*paths, **options)

    return guarded


if __name__ == "__main__":
    for name in ("rename", "replace", "unlink"):
        setattr(os, name, refusing_open_files(getattr(os, name)))
    sys.argv = sys.argv[2:]  # after this script and -I
    runpy.run_path(sys.argv[0], run_name="__main__")
