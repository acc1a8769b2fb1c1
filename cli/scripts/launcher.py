#!/usr/bin/env python3
# Made by `ggufkit links`. It hands its arguments to ggufkit, which acts as llama.cpp's script of this name.

import os
import subprocess
import sys

PROGRAM = os.fsdecode(b"@PROGRAM@")
ARGUMENTS = ["@NAME@", *sys.argv[1:]]

if os.name == "posix":
    os.execv(PROGRAM, ARGUMENTS)
sys.exit(subprocess.call(ARGUMENTS, executable=PROGRAM))
