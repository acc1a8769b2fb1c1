"""Usage: ladder.py GGUFKIT MODEL FOLDER [CHUNKS]

Times a `release` of the usual ladder beside one `quantize --calibrate --verify` for each of its quants, and compares
their divergences. The release is left in FOLDER/release.
"""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any


def timed(command: list[Any]) -> tuple[float, dict[str, Any]]:
    start = time.perf_counter()
    done = subprocess.run([*command, "--json"], capture_output=True, text=True, check=True)
    return time.perf_counter() - start, json.loads(done.stdout)


def main() -> None:
    ggufkit, model, parent, *rest = sys.argv[1:]
    chunks = ["--calibration-chunks", rest[0] if rest else "64"]
    folder = Path(parent) / "release"
    shutil.rmtree(folder, ignore_errors=True)
    together, release = timed([ggufkit, "release", model, folder, *chunks])
    print(f"The ladder: {together:.0f} s\n\n| Quant | Alone | Its divergence | In the ladder |\n|---|--:|--:|--:|")
    apart = 0.0
    for part in (part for part in release["parts"] if part["kind"] == "quant"):
        output = Path(parent) / "alone.gguf"
        seconds, alone = timed([ggufkit, "quantize", model, output, part["tag"], "--verify", *chunks])
        output.unlink()
        apart += seconds
        own = alone["verify"]["models"][0]["kld_mean"]
        print(f"| {part['tag']} | {seconds:.0f} s | {own:.5f} | {part['judgement']['distance']:.5f} |", flush=True)
    print(f"\nThe ladder takes {together / apart:.2f} times the {apart:.0f} s of separate runs")


if __name__ == "__main__":
    main()
