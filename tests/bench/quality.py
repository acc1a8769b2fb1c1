"""Calibrated files beside llama-quantize's with an importance matrix from the same text, judged by llama-perplexity.

    python3 tests/bench/quality.py --ggufkit G --llama LLAMA_BIN --model F16.gguf --calibration-text TEXT \
        --texts wiki.txt:12 code.txt:8 --presets IQ4_XS IQ3_M --work FOLDER [--same-size]

Each of `--texts` is a file and a number of chunks. Results are kept in the folder, and a second run reuses them.
"""

import argparse
import re
import subprocess
from pathlib import Path

from timing import Command, measure

CPU: Command = ["-dev", "none", "--no-warmup"]
# llama-perplexity can exit before its logger has written everything.
ATTEMPTS = 5


def make(path: Path, command: Command) -> float | None:
    """Runs `command` unless `path` exists, and gives its seconds if it ran."""
    return None if path.exists() else measure(command)[0].seconds


def divergence(llama: Path, model: Path, logits: Path) -> tuple[float, float]:
    """The mean KL divergence and its standard error."""
    log = model.with_suffix(f".{logits.suffixes[-2][1:]}.log")
    command = [llama / "llama-perplexity", "-m", model, "--kl-divergence-base", logits, "--kl-divergence", *CPU]
    for _ in range(ATTEMPTS):
        if log.exists() and (found := re.search(r"Mean\s+KLD:\s+(\S+) ±\s+(\S+)", log.read_text(errors="replace"))):
            return float(found[1]), float(found[2])
        with log.open("wb") as output:
            subprocess.run([str(part) for part in command], stdout=output, stderr=output, check=True)
    raise SystemExit(f"{log} has no result")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("ggufkit", "llama", "model", "calibration-text", "work"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    for name in ("texts", "presets"):
        parser.add_argument(f"--{name}", nargs="+", required=True)
    parser.add_argument("--chunks", type=int, default=64)
    parser.add_argument("--same-size", action="store_true", help="match each preset's size, not its types")
    arguments = parser.parse_args()
    llama, model, text, chunks = arguments.llama, arguments.model, arguments.calibration_text, arguments.chunks

    def work(name: str) -> Path:
        path: Path = arguments.work / f"{model.stem}.{name}"
        return path

    imatrix = work("im.gguf")
    collecting = make(imatrix, [llama / "llama-imatrix", "-m", model, "-f", text, "-o", imatrix, "--chunks", chunks,
                                "--process-output", "-dev", "none"])
    logits = {}
    for file, count in (entry.rsplit(":", 1) for entry in arguments.texts):
        path = logits[Path(file).stem] = work(f"{Path(file).stem}.kld")
        make(path, [llama / "llama-perplexity", "-m", model, "-f", file, "--save-all-logits", path, "--chunks", count,
                    *CPU])

    print(f"| Preset | MB | {' | '.join(logits)} | Time |\n|---|{'--:|' * (len(logits) + 2)}", flush=True)
    for preset in arguments.presets:
        stock, ours = work(f"{preset}.stock.gguf"), work(f"{preset}.{'sized' if arguments.same_size else 'ours'}.gguf")
        quantizing = make(stock, [llama / "llama-quantize", "--imatrix", imatrix, model, stock, preset])
        types: Command = ["--target-size", stock.stat().st_size] if arguments.same_size else [preset]
        calibrating = make(ours, [arguments.ggufkit, "quantize", model, ours, *types, "--calibration-text", text,
                                  "--calibration-chunks", chunks, "--backend", "cpu"])
        cells = []
        for path in logits.values():
            (own, error), (theirs, _) = divergence(llama, ours, path), divergence(llama, stock, path)
            cells.append(f"{own:.3g} ± {error:.1g} / {theirs:.3g} = {own / theirs:.2f}")
        timed = collecting and quantizing and calibrating and f"{calibrating:.0f} s / {collecting + quantizing:.0f} s"
        print(f"| {preset} | {ours.stat().st_size / 1e6:.1f} | {' | '.join(cells)} | {timed or ''} |", flush=True)


if __name__ == "__main__":
    main()
