"""Calibrated files beside llama-quantize's with an importance matrix from a broad text, judged by llama-perplexity.

    python3 tests/bench/quality.py --ggufkit G --llama LLAMA_BIN --model F16.gguf --work FOLDER \
        --texts wiki.txt:12 code.txt:12 --presets IQ4_XS IQ3_M [--same-size | --pure] [--backend vulkan]

The matrix is of ggufkit's built-in text, and covers the output head. Each of `--texts` is a file and a number of
chunks. Results are kept in the folder, and a second run reuses them.
"""

import argparse
import re
import subprocess
from pathlib import Path

from timing import Command, measure

PURE: Command = ["--pure", "--token-embedding-type", "q8_0"]
# llama-perplexity can exit before its logger has written everything.
ATTEMPTS = 5


def make(path: Path, command: Command) -> float | None:
    """Runs `command` unless `path` exists, and gives its seconds if it ran."""
    return None if path.exists() else measure(command)[0].seconds


def divergence(judge: Command, model: Path, logits: Path) -> tuple[float, float]:
    """The mean KL divergence and its standard error."""
    log = model.with_suffix(f".{logits.suffixes[-2][1:]}.log")
    command = [*judge, "-m", model, "--kl-divergence-base", logits, "--kl-divergence"]
    for _ in range(ATTEMPTS):
        if log.exists() and (found := re.search(r"Mean\s+KLD:\s+(\S+) ±\s+(\S+)", log.read_text(errors="replace"))):
            return float(found[1]), float(found[2])
        with log.open("wb") as output:
            subprocess.run([str(part) for part in command], stdout=output, stderr=output, check=True)
    raise SystemExit(f"{log} has no result")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("ggufkit", "llama", "model", "work"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    for name in ("texts", "presets"):
        parser.add_argument(f"--{name}", nargs="+", required=True)
    parser.add_argument("--efforts", nargs="*", default=["normal", "high"])
    parser.add_argument("--chunks", type=int, default=64, help="of the calibration")
    parser.add_argument("--imatrix-chunks", type=int, default=64, help="of the baseline's importance matrix")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--same-size", action="store_true", help="match each preset's size, not its types")
    parser.add_argument("--pure", action="store_true", help="one type for all matrices, and a Q8_0 embedding")
    arguments = parser.parse_args()
    ggufkit, llama, model = arguments.ggufkit, arguments.llama, arguments.model
    backend: Command = ["--backend", arguments.backend]
    judge: Command = [llama / "llama-perplexity", "--no-warmup", *(["-dev", "none"] if backend[1] == "cpu" else [])]
    rules = PURE if arguments.pure else []

    def work(name: str) -> Path:
        path: Path = arguments.work / f"{model.stem}.{name}"
        return path

    imatrix = work("im.gguf")
    collect: Command = ["imatrix", "-m", model, "-o", imatrix, "--process-output", "--chunks", arguments.imatrix_chunks]
    collecting = make(imatrix, [ggufkit, *collect, *backend])
    logits = {}
    for file, count in (entry.rsplit(":", 1) for entry in arguments.texts):
        path = logits[Path(file).stem] = work(f"{Path(file).stem}.kld")
        make(path, [*judge, "-m", model, "-f", file, "--save-all-logits", path, "--chunks", count])

    def row(preset: str, method: str, file: Path, seconds: float | None, stock: Path) -> None:
        cells = []
        for path in logits.values():
            (own, error), (theirs, _) = divergence(judge, file, path), divergence(judge, stock, path)
            cells.append(f"{own:.3g} ± {error:.1g} ({own / theirs:.2f})")
        timed = f"{seconds:.0f} s" if seconds else ""
        print(f"| {preset} | {method} | {file.stat().st_size / 1e6:.1f} | {' | '.join(cells)} | {timed} |", flush=True)

    print(f"| Preset | Method | MB | {' | '.join(logits)} | Time |\n|---|---|{'--:|' * (len(logits) + 2)}", flush=True)
    for preset in arguments.presets:
        stock = work(f"{preset}.stock.gguf")
        quantizing = make(stock, [llama / "llama-quantize", "--imatrix", imatrix, *rules, model, stock, preset])
        row(preset, "llama-quantize", stock, collecting and quantizing and collecting + quantizing, stock)
        types: Command = ["--target-size", stock.stat().st_size] if arguments.same_size else [preset, *rules]
        for effort in arguments.efforts:
            ours = work(f"{preset}.{effort}{'-sized' if arguments.same_size else ''}.gguf")
            flags: Command = ["--effort", effort, "--calibration-chunks", arguments.chunks, *backend]
            row(preset, effort, ours, make(ours, [ggufkit, "quantize", model, ours, *types, *flags]), stock)


if __name__ == "__main__":
    main()
