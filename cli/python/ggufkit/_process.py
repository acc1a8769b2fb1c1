"""Running the binary that the wheel carries."""

import json
import logging
import os
import subprocess
import sysconfig
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from ._errors import Error, InputOutputError, UsageError
from ._progress import Bars, Progress, Watcher

AnyPath = str | os.PathLike[str]
Value = AnyPath | int | float
Flag = Value | Sequence[Value] | bool | None

LOG = logging.getLogger("ggufkit")
LEVELS = {"warning": logging.WARNING, "detail": logging.DEBUG}
ERRORS = {"usage": UsageError, "io": InputOutputError}


def find_binary() -> Path:
    """The `ggufkit` program that was installed with this module."""
    name = f"ggufkit{sysconfig.get_config_var('EXE')}"
    recorded = [Path(file.locate()) for file in metadata.files("ggufkit") or [] if file.name == name]
    # `pip install --target` moves it after recording its place.
    for path in [Path(__file__).parents[1] / "bin" / name, *recorded]:
        if path.is_file():
            return path.resolve()
    raise FileNotFoundError(f"the program {name} is missing from this installation; install ggufkit again")


def _spelled(flags: Mapping[str, Flag]) -> Iterator[str]:
    for name, given in flags.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(given, Mapping):
            raise UsageError(f"{name} takes no dictionary", f"give what the command's {flag} takes", "usage")
        if given is True:
            yield flag
        elif given is not None and given is not False:
            for value in given if isinstance(given, Sequence) and not isinstance(given, str) else [given]:
                yield f"{flag}={os.fspath(value) if isinstance(value, os.PathLike) else value}"


def _follow(lines: Iterable[str], show: Callable[[Progress], None] | None, stray: list[str]) -> None:
    """Passes on events. What a driver or a crash writes between them goes to `stray`."""
    for line in lines:
        if not line.startswith('{"event"'):
            stray.append(line)
            continue
        event = json.loads(line)
        if event["event"] == "message":
            LOG.log(LEVELS.get(event["level"], logging.INFO), "%s", event["message"])
        elif event["event"] in ("begin", "progress", "end") and show:
            step = {field: event[field] for field in ("stage", "subject", "done", "total", "unit")}
            show(Progress(**step, is_over=event["event"] == "end"))


def run(command: str, operands: Sequence[AnyPath], flags: Mapping[str, Flag], progress: Watcher) -> tuple[Any, bool]:
    """The command's JSON, and whether its checks passed."""
    arguments = [find_binary(), command, "--json", "--events", *_spelled(flags), "--", *operands]
    bars = Bars()
    show = progress if callable(progress) else bars.show if progress else None
    stray: list[str] = []
    with tempfile.TemporaryFile() as stdout:
        process = subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stdout=stdout, stderr=subprocess.PIPE,
                                   encoding="utf-8", errors="replace")
        with process:
            assert process.stderr
            try:
                _follow(process.stderr, show, stray)
            except BaseException:
                # The program removes its partial files, and says what it keeps for another run.
                process.terminate()
                _follow(process.stderr, None, stray)
                process.wait()
                raise
            finally:
                bars.close()
        stdout.seek(0)
        printed = stdout.read()
    if not printed.strip().startswith((b"{", b"[")):
        raise Error(f"ggufkit {command} ended with status {process.returncode} and no report: {''.join(stray[-20:])}")
    report = json.loads(printed)
    if process.returncode not in (0, 1):
        error = report["error"]
        if error["kind"] == "interrupted":
            raise KeyboardInterrupt
        raise ERRORS.get(error["kind"], Error)(error["message"], error["advice"], error["kind"])
    return report, process.returncode == 0
