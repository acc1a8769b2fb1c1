"""ggufkit beside llama.cpp's Vulkan build on one GPU, on models with random weights.

    python3 tests/bench/gpu.py --ggufkit target/release/ggufkit --llama LLAMA_BIN --text TEXT --work FOLDER

It prints the median tokens a second of each, and then checks the outputs: the KL divergence of ggufkit's batched and
token-by-token results from the logits that llama-perplexity gives for the same file.
"""

import argparse
import json
import statistics
from pathlib import Path

import random_model
from timing import Command, measure

# A shape, a preset, and the tokens that are already in the context.
CASES = [
    *(f"llama-3.2-3b:Q4_K_M:{depth}" for depth in (0, 16384, 65536)),
    *(f"llama-3.2-3b:{preset}:0" for preset in ("IQ3_M", "Q8_0", "F16")),
    "gpt-oss-20b:MXFP4_MOE:0",
    *(f"{shape}:Q4_K_M:0" for shape in ("gemma-4-26b-a4b", "qwen3.5-35b-a3b", "glm-4.7-flash")),
]
# Wrong kernels give a divergence of a tenth or more.
MOST_DIVERGENCE = 0.005
# A case with a depth is checked in a context of this length, which takes the kernels of long contexts.
LONG_CONTEXT = 4096


def samples(command: Command, model: Path, depth: int, repetitions: int) -> list[list[float]]:
    """The rates of prompts, and those of generation."""
    flags: Command = [*f"-ngl 999 -fa 1 -p 512 -n 128 -d {depth} -r {repetitions} -o jsonl".split(), "-m", model]
    return [json.loads(line)["samples_ts"] for line in measure([*command, *flags])[1].splitlines()]


def rates(arguments: argparse.Namespace, model: Path, depth: int) -> list[list[float]]:
    """The median rates of ggufkit and of the peer, which take turns."""
    commands: list[Command] = [[arguments.ggufkit, "bench", "--backend", "vulkan"], [arguments.llama / "llama-bench"]]
    gathered: list[list[list[float]]] = [[[], []] for _ in commands]
    for _ in range(arguments.rounds):
        for command, tests in zip(commands, gathered, strict=True):
            for test, more in zip(tests, samples(command, model, depth, arguments.repetitions), strict=True):
                test.extend(more)
    return [[statistics.median(test) for test in tests] for tests in gathered]


def make(arguments: argparse.Namespace, shape: str, preset: str) -> Path:
    source: Path = arguments.work / f"{shape}.gguf"
    model: Path = arguments.work / f"{shape}-{preset}.gguf"
    if not model.exists():
        random_model.write(shape, source)
        measure([arguments.ggufkit, "quantize", source, model, preset])
        source.unlink()
    return model


def divergences(arguments: argparse.Namespace, model: Path, context: int) -> list[float]:
    logits = arguments.work / "logits"
    measure([arguments.llama / "llama-perplexity", "-m", model, "-f", arguments.text, "--save-all-logits", logits,
             "-ngl", 999, "-fa", "on", "-c", context, "-b", 512, "--chunks", 1, "--no-warmup"])
    ours = [arguments.ggufkit, "perplexity", "-m", model, "--kl-divergence-base", logits, "--kl-divergence", "--json"]
    return [json.loads(measure([*ours, "--backend", "vulkan", *flags])[1])["kld_mean"]
            for flags in ([], ["--fast", "-ub", "1"])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("ggufkit", "llama", "text", "work"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--cases", nargs="+", metavar="SHAPE:PRESET:DEPTH", default=CASES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--repetitions", type=int, default=5, help="in each round")
    arguments = parser.parse_args()
    print("| Model | Depth | pp512 | llama.cpp | tg128 | llama.cpp | KLD, batched | KLD, by token |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|", flush=True)
    checked: dict[tuple[Path, int], list[float]] = {}
    for shape, preset, depth in (case.split(":") for case in arguments.cases):
        model = make(arguments, shape, preset)
        ours, theirs = rates(arguments, model, int(depth))
        cells = [f"{own:,.0f} | {rate:,.0f} ({own / rate:.2f}×)" for own, rate in zip(ours, theirs, strict=True)]
        check = (model, LONG_CONTEXT if int(depth) else 512)
        if check not in checked:
            checked[check] = divergences(arguments, *check)
        cells += [f"{divergence:.1e}" for divergence in checked[check]]
        print(f"| {shape} {preset} | {int(depth):,} | {' | '.join(cells)} |", flush=True)
    wrong = [model.name for (model, _), found in checked.items() if not all(it <= MOST_DIVERGENCE for it in found)]
    if wrong:
        raise SystemExit(f"These differ from llama.cpp: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
