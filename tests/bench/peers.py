"""Reruns the ratios of docs/performance.md against llama.cpp's tools, and prints them as Markdown.

Run it on an otherwise idle machine:

    python3 tests/bench/peers.py --llama LLAMA_CPP_BIN --text wiki.test.raw
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from timing import Command, Cost, alternate, measure, print_table, warm

ROOT = Path(__file__).resolve().parents[2]
PLAIN_PRESETS = "Q8_0 Q6_K Q5_K_M Q5_K_S Q5_1 Q5_0 Q4_K_M Q4_K_S Q4_1 Q4_0 Q3_K_L Q3_K_M Q3_K_S Q2_K"
FURTHER_PRESETS = (
    "Q2_K_S IQ4_NL IQ4_XS IQ3_M IQ3_S IQ3_XS IQ3_XXS IQ2_M IQ2_S IQ2_XS IQ2_XXS IQ1_M IQ1_S TQ2_0 TQ1_0 Q1_0 MXFP4_MOE"
)
Rows = Iterator[list[str]]


@dataclass
class Bench:
    """The settings of a run, and the models that it makes on demand."""

    ggufkit: Path
    llama: Path
    gguf_dump: Path | None
    text: Path | None
    calibration_text: Path | None
    model: str
    quality_model: str
    presets: list[str] | None
    threads: int
    rounds: int
    work: Path

    @property
    def scratch(self) -> Path:
        folder = self.work / "scratch"
        folder.mkdir(exist_ok=True)
        return folder

    def made(self, source: str, preset: str) -> Path:
        path = self.work / f"{Path(source).name}-{preset}.gguf"
        if not path.exists():
            measure([self.ggufkit, "quantize", source, path, preset])
        return path

    def race(self, job: str, ours: Command, theirs: Command, inputs: list[Path]) -> list[str]:
        mine, peer = alternate([ours, theirs], inputs, self.scratch, self.rounds)
        return [job, describe(mine), describe(peer), f"{peer.seconds / mine.seconds:.1f}×"]


def describe(cost: Cost) -> str:
    return f"{cost.seconds:.3g} s, {cost.peak_bytes / 1e6:,.0f} MB"


def quantize(bench: Bench) -> Rows:
    """Whole-process time and peak memory."""
    yield ["Preset", "ggufkit", "llama-quantize", "Speed"]
    source = bench.made(bench.model, "F16")
    for preset in bench.presets or ["Q4_K_M", "Q8_0", "Q4_0"]:
        job: Command = [source, bench.scratch / "out.gguf", preset, bench.threads]
        yield bench.race(preset, [bench.ggufkit, "quantize", *job], [bench.llama / "llama-quantize", *job], [source])


def quality(bench: Bench) -> Rows:
    """Mean KL divergence from F16, over 8 chunks of 512 tokens."""
    yield ["Preset", "ggufkit", "llama-quantize", "Ratio"]
    source = bench.made(bench.quality_model, "F16")
    text: Command = ["-f", bench.text] if bench.text else []
    ours, theirs = bench.scratch / "ours.gguf", bench.scratch / "theirs.gguf"
    for preset in bench.presets or PLAIN_PRESETS.split():
        measure([bench.ggufkit, "quantize", source, ours, preset])
        measure([bench.llama / "llama-quantize", source, theirs, preset, bench.threads])
        report = measure([bench.ggufkit, "verify", ours, theirs, "--against", source, *text, "--chunks", 8, "--json"])[1]
        mine, peer = (model["kld_mean"] for model in json.loads(report)["models"])
        yield [preset, f"{mine:.4f}", f"{peer:.4f}", f"{mine / peer:.2f}"]


def imatrix(bench: Bench) -> Rows:
    """Both sides with llama-imatrix's matrix: time of one run, and KL divergence over 4 chunks of 512 tokens."""
    if bench.text is None or bench.calibration_text is None:
        raise SystemExit("the imatrix benchmark needs --text and --calibration-text")
    yield ["Job", "ggufkit", "llama.cpp", "Speed", "KLD, ggufkit", "KLD, llama.cpp", "Ratio"]
    source = bench.made(bench.quality_model, "F16")

    def timed(ours: Command, theirs: Command) -> list[str]:
        warm([source])
        mine, peer = measure(ours)[0].seconds, measure(theirs)[0].seconds
        return [f"{mine:.2f} s", f"{peer:.1f} s", f"{peer / mine:.1f}×"]

    with tempfile.TemporaryDirectory(dir=bench.work) as name:
        folder, matrix = Path(name), Path(name) / "theirs.gguf"
        collect: Command = ["-m", source, "-f", bench.calibration_text, "--chunks", 16, "-t", bench.threads, "-o"]
        mine: Command = [bench.ggufkit, "imatrix", *collect, folder / "ours.gguf"]
        yield ["Collect 16 chunks", *timed(mine, [bench.llama / "llama-imatrix", *collect, matrix]), "", "", ""]

        rows, outputs = [], []
        for preset in bench.presets or [*PLAIN_PRESETS.split(), *FURTHER_PRESETS.split()]:
            ours, theirs = folder / f"ours-{preset}.gguf", folder / f"theirs-{preset}.gguf"
            flags: Command = ["--imatrix", matrix, source]
            stock: Command = [bench.llama / "llama-quantize", *flags, theirs, preset, bench.threads]
            rows.append([preset, *timed([bench.ggufkit, "quantize", *flags, ours, preset, bench.threads], stock)])
            outputs += [ours, theirs]
        scoring: Command = ["--against", source, "-f", bench.text, "--chunks", 4, "--json"]
        scores = json.loads(measure([bench.ggufkit, "verify", *outputs, *scoring])[1])["models"]
        for row, first, second in zip(rows, scores[::2], scores[1::2], strict=True):
            kld, peer_kld = first["kld_mean"], second["kld_mean"]
            yield [*row, f"{kld:.4f}", f"{peer_kld:.4f}", f"{kld / peer_kld:.2f}"]


def convert(bench: Bench) -> Rows:
    """Whole-process time and peak memory, from the checkpoint to a GGUF file in its own precision."""
    yield ["Job", "ggufkit", "cp", "Speed"]
    listed = json.loads(measure([bench.ggufkit, "inspect", bench.model, "--json"])[1])["files"]
    weights = [Path(file["path"]) for file in listed if file["path"].endswith(".safetensors")]
    if not weights or not weights[0].is_file():
        raise SystemExit("the convert benchmark needs a checkpoint that is on this machine; run another section first")
    ours: Command = [bench.ggufkit, "convert", weights[0].parent, "-o", bench.scratch / "out.gguf"]
    yield bench.race("convert", ours, ["cp", *weights, bench.scratch], weights)


def files(bench: Bench) -> Rows:
    """Whole-process time and peak memory, on the F16 model."""
    yield ["Job", "ggufkit", "Peer", "Speed"]
    source, out = bench.made(bench.model, "F16"), bench.scratch / "out.gguf"
    if bench.gguf_dump:
        listing: Command = [bench.ggufkit, "inspect", source, "--metadata", "--tensors"]
        yield bench.race("inspect, against gguf-dump", listing, [bench.gguf_dump, source], [source])

    with tempfile.TemporaryDirectory(dir=bench.work) as folder:
        limit: Command = ["--split-max-tensors", 64]
        measure([bench.ggufkit, "split", *limit, source, Path(folder) / "set"])
        shards = sorted(Path(folder).iterdir())
        jobs: list[tuple[str, Command, list[Path]]] = [
            ("split", [*limit, source, bench.scratch / "out"], [source]),
            ("merge", ["--merge", shards[0], out], shards),
        ]
        for job, arguments, inputs in jobs:
            tools: list[Command] = [
                [bench.ggufkit, "split", *arguments],
                [bench.llama / "llama-gguf-split", *arguments],
                ["cp", *inputs, bench.scratch],
            ]
            mine, *peers = alternate(tools, inputs, bench.scratch, bench.rounds)
            for name, peer in zip(["llama-gguf-split", "cp"], peers, strict=True):
                yield [f"{job}, against {name}", describe(mine), describe(peer), f"{peer.seconds / mine.seconds:.2f}×"]

    theirs: Command = [bench.llama / "llama-gguf-hash", "--sha256", source]
    yield bench.race("hash, against llama-gguf-hash", [bench.ggufkit, "hash", source], theirs, [source])


SECTIONS: dict[str, Callable[[Bench], Rows]] = {
    "quantize": quantize,
    "convert": convert,
    "files": files,
    "quality": quality,
    "imatrix": imatrix,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--llama", type=Path, required=True, help="folder of llama.cpp binaries")
    parser.add_argument("--gguf-dump", type=Path, help="the gguf package's gguf-dump, to compare inspect with")
    parser.add_argument("--ggufkit", type=Path, help="binary to test (default: build this checkout)")
    parser.add_argument("--text", type=Path, help="text to score (default: the built-in one)")
    parser.add_argument("--calibration-text", type=Path, help="text from which to collect an importance matrix")
    parser.add_argument("--model", default="hf://HuggingFaceTB/SmolLM2-1.7B-Instruct", help="model for speed")
    parser.add_argument("--quality-model", default="hf://openai-community/gpt2", help="model for quality")
    parser.add_argument("--presets", type=lambda text: text.split(","), help="presets in place of each section's own")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=3, help="alternations; the median is reported")
    parser.add_argument("--work", type=Path, help="folder that keeps the models between runs (about 15 GB)")
    parser.add_argument("--only", action="append", choices=list(SECTIONS), help="run this section; may be repeated")
    settings = vars(parser.parse_args())

    needs = {"imatrix": "calibration_text"}
    chosen = settings.pop("only") or [name for name in SECTIONS if name not in needs or settings[needs[name]]]
    if settings["ggufkit"] is None:
        subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
        settings["ggufkit"] = ROOT / "target/release/ggufkit"
    with tempfile.TemporaryDirectory(prefix="ggufkit-bench-") as temporary:
        bench = Bench(**{**settings, "work": settings["work"] or Path(temporary)})
        bench.work.mkdir(parents=True, exist_ok=True)
        for name in chosen:
            print_table(name, SECTIONS[name].__doc__, SECTIONS[name](bench))


if __name__ == "__main__":
    main()
