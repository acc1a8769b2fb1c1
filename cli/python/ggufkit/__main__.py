"""`python -m ggufkit`, for an environment whose scripts are not on PATH."""

import os
import subprocess
import sys

from ._process import find_binary

arguments = [str(find_binary()), *sys.argv[1:]]
if os.name == "posix":
    os.execv(arguments[0], arguments)
sys.exit(subprocess.call(arguments))
