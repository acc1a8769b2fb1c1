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

MODELS = {"Q4_K_M": "llama-3.2-3b", "F16": "llama-3.2-3b", "Q8_0": "llama-3.2-3b", "IQ3_M": "llama-3.2-3b",
          "MXFP4_MOE": "gpt-oss-20b"}
# Wrong kernels give a divergence of a tenth or more.
MOST_DIVERGENCE = 0.005


def rates(command: Command, model: Path, rounds: int) -> list[float]:
    flags: Command = [*f"-ngl 999 -fa 1 -p 512 -n 128 -r {rounds} -o jsonl".split(), "-m", model]
    tests = map(json.loads, measure([*command, *flags])[1].splitlines())
    return [statistics.median(test["samples_ts"]) for test in tests]


def make(arguments: argparse.Namespace, preset: str) -> Path:
    source: Path = arguments.work / f"{MODELS[preset]}-F16.gguf"
    model: Path = arguments.work / f"{MODELS[preset]}-{preset}.gguf"
    if not source.exists():
        random_model.write(MODELS[preset], source)
    if not model.exists():
        measure([arguments.ggufkit, "quantize", source, model, preset])
    return model


def divergences(arguments: argparse.Namespace, model: Path) -> list[float]:
    logits = arguments.work / "logits"
    measure([arguments.llama / "llama-perplexity", "-m", model, "-f", arguments.text, "--save-all-logits", logits,
             "-ngl", 999, "-fa", "on", "-c", 512, "-b", 512, "--chunks", 1, "--no-warmup"])
    ours = [arguments.ggufkit, "perplexity", "-m", model, "--kl-divergence-base", logits, "--kl-divergence", "--json"]
    found = [json.loads(measure([*ours, "--backend", "vulkan", *flags])[1])["kld_mean"]
             for flags in ([], ["--fast", "-ub", "1"])]
    if max(found) > MOST_DIVERGENCE:
        raise SystemExit(f"{model.name} differs from llama.cpp: {found}")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("ggufkit", "llama", "text", "work"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--presets", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    print("| Model | pp512 | llama.cpp | without coopmat2 | tg128 | llama.cpp | KLD, batched | KLD, by token |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|", flush=True)
    for preset in arguments.presets:
        model, peer = make(arguments, preset), arguments.llama / "llama-bench"
        ours = rates([arguments.ggufkit, "bench", "--backend", "vulkan"], model, arguments.rounds)
        theirs = rates([peer], model, arguments.rounds)
        portable = rates(["env", "GGML_VK_DISABLE_COOPMAT2=1", peer], model, arguments.rounds)
        beside = [(ours[0], theirs[0]), (ours[0], portable[0]), (ours[1], max(theirs[1], portable[1]))]
        cells = [f"{rate:,.0f} ({own / rate:.2f}×)" for own, rate in beside]
        cells = [f"{ours[0]:,.0f}", *cells[:2], f"{ours[1]:,.0f}", cells[2]]
        cells += [f"{divergence:.1e}" for divergence in divergences(arguments, model)]
        print(f"| {MODELS[preset]} {preset} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
