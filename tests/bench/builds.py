"""Usage: builds.py GGUFKIT OTHER_GGUFKIT F16.gguf FOLDER [--imatrix FILE] --presets PRESET...

Times `quantize` in two builds of ggufkit, which take turns with `cp` of the source. Medians of five rounds.
"""

import argparse
from pathlib import Path

from timing import Command, alternate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("ggufkit", "other", "source", "scratch"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--imatrix", type=Path)
    parser.add_argument("--presets", nargs="+", required=True)
    arguments = parser.parse_args()
    # It is emptied between runs, so it must be new.
    arguments.scratch.mkdir()
    output = arguments.scratch / "out.gguf"
    flags = ["--imatrix", arguments.imatrix] if arguments.imatrix else []
    print("| Preset | This build | The other | Speed | `cp` |\n|---|--:|--:|--:|--:|")
    for preset in arguments.presets:
        commands: list[Command] = [[build, "quantize", *flags, arguments.source, output, preset]
                                   for build in (arguments.ggufkit, arguments.other)]
        commands.append(["cp", "--reflink=never", arguments.source, output])
        own, other, copy = (cost.seconds for cost in alternate(commands, [arguments.source], arguments.scratch, 5))
        print(f"| {preset} | {own:.2f} s | {other:.2f} s | {other / own:.2f}× | {copy:.2f} s |", flush=True)
    output.unlink()
    arguments.scratch.rmdir()


if __name__ == "__main__":
    main()
