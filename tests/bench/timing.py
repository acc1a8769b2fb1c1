"""Running a command, measuring its time and memory, and printing results."""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path | int]


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int


@dataclass(frozen=True)
class Run:
    cost: Cost
    status: int
    stdout: str
    stderr: str


def run(command: Command, caps: Mapping[int, int] | None = None) -> Run:
    """Runs `command` to its end. `caps` holds values for `resource.RLIMIT_*`."""

    def apply_caps() -> None:
        for kind, value in (caps or {}).items():
            resource.setrlimit(kind, (value, value))

    arguments = [str(argument) for argument in command]
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        start = time.perf_counter()
        before = apply_caps if caps else None
        process = subprocess.Popen(arguments, stdout=stdout, stderr=stderr, preexec_fn=before)  # noqa: PLW1509 (no threads)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        cost = Cost(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
        return Run(cost, process.returncode, *(file.read().decode(errors="replace") for file in (stdout, stderr)))


def measure(command: Command) -> tuple[Cost, str]:
    """Runs `command` to its end and returns what it cost and printed. A failure stops the benchmark."""
    result = run(command)
    if result.status != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stderr[-2000:]}")
    return result.cost, result.stdout


def warm(paths: Sequence[Path]) -> None:
    """Reads files into the page cache."""
    buffer = bytearray(1 << 20)
    for path in paths:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def alternate(commands: Sequence[Command], inputs: Sequence[Path], scratch: Path, rounds: int) -> list[Cost]:
    """The median time and highest memory of each command, run in turn with warm inputs and an empty `scratch`."""
    costs: list[list[Cost]] = [[] for _ in commands]
    # The first write into memory that a virtual machine has never touched is several times slower.
    measure(commands[0])
    for _ in range(rounds):
        for command, samples in zip(commands, costs, strict=True):
            warm(inputs)
            for leftover in scratch.iterdir():
                leftover.unlink()
            samples.append(measure(command)[0])
    return [
        Cost(statistics.median(cost.seconds for cost in samples), max(cost.peak_bytes for cost in samples))
        for samples in costs
    ]


def print_table(title: str, caption: str | None, rows: Iterable[list[str]]) -> None:
    """Prints a section of Markdown, each row as it comes. The first row is the head."""
    print(f"\n## {title}\n\n{caption}\n")
    for number, row in enumerate(rows):
        print(f"| {' | '.join(row)} |", flush=True)
        if number == 0:
            print("|---" * len(row) + "|")
