"""Times the refusal of input just past each limit in docs/limits.md, and commands on a very large header.

    python3 tests/bench/limits.py target/release/ggufkit

Every command runs with its heap capped at 500 MB, which needs Linux. The exit status is 1 if an input
is not refused by name, or if the large header is not accepted.
"""

import argparse
import multiprocessing
import resource
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from limit_cases import BERT, all_cases
from limit_inputs import FIXTURE, Maker, llama
from timing import Run, print_table, run

# RLIMIT_AS would count mapped files too. The CPU limit ends a command that has gone quadratic.
CAPS = {resource.RLIMIT_DATA: 500_000_000, resource.RLIMIT_CPU: 60}
MODELS = {"LLAMA": FIXTURE, "BERT": BERT}


class Bench:
    def __init__(self, ggufkit: Path, work: Path) -> None:
        self.ggufkit, self.folder, self.input = ggufkit, work / "case", work / "case" / "input"
        self.failures: list[str] = []

    def prepare(self, make: Maker) -> None:
        """Makes the input in another process, since a command's peak memory starts from ours."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        maker = multiprocessing.get_context("fork").Process(target=make, args=[self.input])
        maker.start()
        maker.join()
        if maker.exitcode != 0:
            sys.exit("an input could not be made")

    def run(self, command: str) -> Run:
        words = [MODELS.get(word) or word.replace("{}", str(self.input)) for word in command.split()]
        return run([self.ggufkit, *words], CAPS)

    def row(self, label: str, result: Run, passed: bool) -> list[str]:
        if not passed:
            self.failures.append(f"{label}: exit status {result.status}: {result.stderr.strip()[-300:]}")
        cost = result.cost
        return [label, "yes" if passed else "**no**", f"{cost.seconds:.2f}", f"{cost.peak_bytes / 1e6:.0f}"]

    def refusals(self) -> Iterator[list[str]]:
        yield ["Just past the limit", "Refused by name", "Seconds", "Peak MB"]
        for case in all_cases():
            self.prepare(case.make)
            result = self.run(case.command)
            is_named = case.message in result.stderr + result.stdout
            yield self.row(case.label, result, result.status == case.status and is_named)

    def large_header(self) -> Iterator[list[str]]:
        yield ["Command", "As expected", "Seconds", "Peak MB"]
        commands = [
            "inspect {}",
            "inspect {} --tensors",
            "validate {} --no-data",
            "validate {}",
            "quantize {} {}.gguf Q4_K_M --dry-run",
            "hash {}",
            "diff {} {}",
            "split {} {}-part --split-max-tensors 1000",
            "merge {}-part-00001-of-00101.gguf {}.gguf",
            "edit {} --set llama.context_length=1024",
        ]
        self.prepare(llama(3334, 1_000_000, 3334))
        for command in commands:
            result = self.run(command)
            # `validate` finds one error: llama.cpp takes no more than 512 layers.
            status = 1 if command.startswith("validate") else 0
            yield self.row(f"`{command.replace('{}', 'M')}`", result, result.status == status)
        self.prepare(llama(3334, 1_000_000, 1))
        result = self.run(commands[-1])
        yield self.row("The same edit, where `validate` finds 99,990 errors", result, result.status == 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ggufkit", type=Path, help="the binary")
    parser.add_argument("--work", type=Path, help="where inputs are made; they take up to 500 MB")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.work) as work:
        bench = Bench(args.ggufkit.resolve(), Path(work))
        caption = "Peak memory counts the pages of mapped files, and is never below that of this script."
        print_table("Refusals", caption, bench.refusals())
        print_table("A large header", "100,022 tensors and a million tokens.", bench.large_header())
    if bench.failures:
        sys.exit("\n".join(bench.failures))


if __name__ == "__main__":
    main()
