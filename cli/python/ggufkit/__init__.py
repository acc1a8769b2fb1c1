"""Convert, quantize and verify GGUF model files.

Each function runs the command of its name. Any flag of that command is a keyword argument, with underscores for dashes:
`True` gives a switch, `False` and `None` leave it out, and a list repeats it.
"""

from ._commands import convert, fit, inspect, quantize, release, validate, verify
from ._errors import CheckFailed, Error, InputOutputError, UsageError
from ._export import export
from ._process import find_binary
from ._progress import Progress
from ._reports import Conversion, Conversions, Fit, Inspection, Release, Report, Validation, Verification

__all__ = [
    "CheckFailed",
    "Conversion",
    "Conversions",
    "Error",
    "Fit",
    "InputOutputError",
    "Inspection",
    "Progress",
    "Release",
    "Report",
    "UsageError",
    "Validation",
    "Verification",
    "convert",
    "export",
    "find_binary",
    "fit",
    "inspect",
    "quantize",
    "release",
    "validate",
    "verify",
]
