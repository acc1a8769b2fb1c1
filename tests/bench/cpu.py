"""The CPU executor beside a native build of ik_llama.cpp, and as a share of this machine's ceilings.

    python3 tests/bench/cpu.py --ggufkit G --peer FOLDER --source F16.gguf --quants A.gguf B.gguf C.gguf \
        --text TEXT [--others MODEL.gguf ...]

The folder holds the peer's llama-bench and llama-perplexity. Run it on an otherwise idle machine.
"""

import argparse
import json
import os
import re
import statistics
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from timing import Command, measure, print_table, warm

Rows = Iterator[list[str]]
DEPTH = 4096


@dataclass
class Bench:
    ggufkit: Path
    peer: Path
    source: Path
    quants: list[Path]
    others: list[Path]
    text: Path
    threads: int
    rounds: int
    chunks: int

    def ours(self, *flags: str | Path | int) -> Command:
        return [self.ggufkit, "bench", "--backend", "cpu", "--no-warmup", *flags]

    def theirs(self, *flags: str | Path | int) -> Command:
        return [self.peer / "llama-bench", *flags]

    def rates(self, model: Path, commands: list[Command]) -> list[list[float]]:
        """For each command, run in turn, the median tokens a second of each of its tests."""
        samples: list[list[list[float]]] = [[] for _ in commands]
        warm([model])
        for _ in range(self.rounds):
            for command, runs in zip(commands, samples, strict=True):
                printed = measure([*command, "-m", model, "-r", 1, "-o", "json"])[1]
                # The peer mixes log lines into its JSON.
                runs.append([float(rate) for rate in re.findall(r'"avg_ts":\s*([\d.]+)', printed)])
        return [[statistics.median(test) for test in zip(*runs, strict=True)] for runs in samples]

    def work(self, model: Path) -> tuple[float, float, bool]:
        """A prompt token's products with weights, a generated token's bytes of weights, and whether any is quantized."""
        summary = json.loads(measure([self.ggufkit, "inspect", model, "--tensors", "--json"])[1])
        matrices = {tensor["name"]: tensor for tensor in summary["tensors"] if len(tensor["shape"]) > 1}
        embedding = matrices.pop("token_embd.weight")
        head = matrices.pop("output.weight", embedding)
        sizes = summary["dimensions"]
        shares = {name: sizes["experts_used"] / sizes["experts"] if "_exps" in name else 1 for name in matrices}
        products, read = (sum(shares[name] * matrices[name][key] for name in matrices)
                          for key in ("parameters", "size_bytes"))
        return products, read + head["size_bytes"], "Q" in summary["file_type"]


def compared(ours: float, theirs: float) -> list[str]:
    return [f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}×"]


def throughput(bench: Bench) -> Rows:
    """Tokens a second, and ggufkit's share of the ceiling: of products for prompts, and of reads for generation."""
    found = json.loads(measure([bench.ggufkit, "devices", "--ceilings", "-t", bench.threads, "--json"])[1])
    reads, floats = (found["cpu"]["ceilings"][f"{name}_per_second"] for name in ("read_bytes", "f32_products"))
    integers = found["cpu"]["ceilings"]["int8_products_per_second"] or floats
    print(f"Ceilings a second: {reads / 1e9:.1f} GB read, {integers / 1e9:.0f} G int8 and {floats / 1e9:.0f} G f32.\n")
    yield ["Model", "pp512", "Peer", "Speed", "Share", "tg32", "Peer", "Speed", "Share"]
    # The short prompt is a warm-up that both sides get alike.
    flags: Command = ["-p", "32,512", "-n", 32, "-t", bench.threads]
    for model in [*bench.quants, bench.source, *bench.others]:
        ours, theirs = bench.rates(model, [bench.ours(*flags), bench.theirs(*flags)])
        products, read, is_quantized = bench.work(model)
        multiplied = f"{ours[1] * products / integers:.0%} of int8"
        if not is_quantized:
            multiplied = f"{ours[1] * products / floats:.0%} of f32"
        yield [model.stem, *compared(ours[1], theirs[1]), multiplied, *compared(ours[2], theirs[2]),
               f"{ours[2] * read / reads:.0%}"]


def depth(bench: Bench) -> Rows:
    """Tokens a second of the first quant in a long context. The peer's is the better of its two kinds of attention."""
    yield ["Test", "ggufkit", "Peer", "Speed"]
    prompt: Command = ["-t", bench.threads, "-p", DEPTH, "-n", 0]
    ours = [bench.ours(*prompt), bench.ours("-t", bench.threads, "-p", 0, "-n", 32, "-d", DEPTH)]
    theirs = [bench.theirs(*prompt, "-gp", f"{DEPTH},32", "-fa", flash) for flash in (0, 1)]
    rates = bench.rates(bench.quants[0], [*ours, *theirs])
    for test, name in enumerate([f"pp{DEPTH}", f"tg32 at depth {DEPTH}"]):
        yield [name, *compared(rates[test][0], max(peer[test] for peer in rates[2:]))]


def threads(bench: Bench) -> Rows:
    """Tokens a second of the first quant, and its speed over that of one thread."""
    yield ["Threads", "pp512", "Speed", "tg32", "Speed"]
    counts = [1, bench.threads, 2 * bench.threads, 8 * bench.threads]
    rates = bench.rates(bench.quants[0], [bench.ours("-p", "32,512", "-n", 32, "-t", count) for count in counts])
    for count, (_, prompt, generation) in zip(counts, rates, strict=True):
        yield [str(count), f"{prompt:.1f}", f"{prompt / rates[0][1]:.2f}×", f"{generation:.1f}",
               f"{generation / rates[0][2]:.2f}×"]


def verify(bench: Bench) -> Rows:
    """Seconds to find the KL divergence of the quants from their source."""
    yield ["Job", "Seconds", "Share of the peer's"]
    flags: Command = ["-f", bench.text, "-c", 512, "--chunks", bench.chunks, "-t", bench.threads]
    ours: Command = [bench.ggufkit, "verify", *bench.quants, "--against", bench.source, "--backend", "cpu", *flags]
    with tempfile.TemporaryDirectory() as folder:
        theirs: Command = [bench.peer / "llama-perplexity", *flags, "--kl-divergence-base", Path(folder) / "logits"]
        jobs: dict[str, list[Command]] = {
            "llama-perplexity": [[*theirs, "-m", bench.source],
                                 *([*theirs, "-m", quant, "--kl-divergence"] for quant in bench.quants)],
            "verify": [ours],
            "verify --fast": [[*ours, "--fast"]],
        }
        warm([bench.source, *bench.quants])
        rounds = [[sum(measure(command)[0].seconds for command in job) for job in jobs.values()]
                  for _ in range(bench.rounds)]
    seconds = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for name, taken in zip(jobs, seconds, strict=True):
        yield [name, f"{taken:.1f}", f"{taken / seconds[0]:.2f}"]


SECTIONS: dict[str, Callable[[Bench], Rows]] = {run.__name__: run for run in (throughput, depth, threads, verify)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("ggufkit", "peer", "source", "text"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--quants", type=Path, nargs="+", required=True, help="made from the source")
    parser.add_argument("--others", type=Path, nargs="+", default=[], help="further models, for throughput only")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=3, help="alternations; the median is reported")
    parser.add_argument("--chunks", type=int, default=4, help="of the text, to verify on")
    parser.add_argument("--only", action="append", choices=list(SECTIONS), help="run this section; may be repeated")
    settings = vars(parser.parse_args())
    chosen, bench = settings.pop("only") or SECTIONS, Bench(**settings)
    for name in chosen:
        print_table(name, SECTIONS[name].__doc__, SECTIONS[name](bench))


if __name__ == "__main__":
    main()
