"""Time and memory on a model larger than this machine's memory, beside a small one.

    python3 tests/bench/large.py --ggufkit G --checkpoint FOLDER --work FOLDER [--gigabytes 31]

The large model repeats the first layer of the checkpoint, a llama with one file of weights. After `quantize` has read
it, the tensor data of each step's input is turned into a hole, so the disk needs room for one copy and a third.
"""

import argparse
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from timing import Command, Cost, measure, print_table

LAYER = "model.layers.0."
WEIGHTS = "model.safetensors"


def enlarge(checkpoint: Path, folder: Path, size: float) -> tuple[int, float]:
    """Writes the large checkpoint. Gives where its data starts, and the disk's seconds for each byte written."""
    shutil.copytree(checkpoint, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    with (checkpoint / WEIGHTS).open("rb") as source, (folder / WEIGHTS).open("wb") as out:
        stored: dict[str, Any] = json.loads(source.read(int.from_bytes(source.read(8), "little")))
        stored.pop("__metadata__", None)
        source_start = source.tell()
        lengths = {name: entry["data_offsets"][1] - entry["data_offsets"][0] for name, entry in stored.items()}
        layer = [name for name in stored if name.startswith(LAYER)]
        layers = int(size / sum(lengths[name] for name in layer)) + 1
        copies = {name: name for name in stored if ".layers." not in name}
        copies |= {name.replace(".0.", f".{number}.", 1): name for number in range(layers) for name in layer}
        header, end = {}, 0
        for name, original in copies.items():
            header[name] = {**stored[original], "data_offsets": [end, end := end + lengths[original]]}
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        out.write(len(text).to_bytes(8, "little") + text)

        start = time.perf_counter()
        for original in copies.values():
            source.seek(source_start + stored[original]["data_offsets"][0])
            for done in range(0, lengths[original], 1 << 20):
                out.write(source.read(min(1 << 20, lengths[original] - done)))
        out.flush()
        os.fsync(out.fileno())
        seconds = time.perf_counter() - start
    config = json.loads((checkpoint / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "num_hidden_layers": layers}))
    return 8 + len(text), seconds / end


def hollow(path: Path, data_start: int) -> None:
    size = path.stat().st_size
    os.truncate(path, data_start)
    os.truncate(path, size)


def steps(ggufkit: Path, checkpoint: Path, work: Path, data_start: int | None) -> Iterator[tuple[str, Cost]]:
    """Runs each job in turn. With a `data_start`, inputs are hollowed."""
    def run(*arguments: str | Path | int) -> Cost:
        command: Command = [ggufkit, *arguments]
        return measure(command)[0]

    def shrink(model: Path) -> None:
        if data_start is not None:
            summary = json.loads(measure([ggufkit, "inspect", model, "--tensors", "--json"])[1])
            for number, file in enumerate(summary["files"]):
                hollow(Path(file["path"]), min(row["offset"] for row in summary["tensors"] if row["file"] == number))

    whole, quantized = work / "whole.gguf", work / "quantized.gguf"
    yield "quantize to Q4_K_M", run("quantize", checkpoint, quantized, "Q4_K_M")
    yield "validate that", run("validate", quantized)
    quantized.unlink()
    if data_start is not None:
        hollow(checkpoint / WEIGHTS, data_start)
    yield "convert", run("convert", checkpoint, "-o", whole)
    shrink(whole)
    yield "split", run("split", whole, work / "part", "--split-max-size", "2G")
    whole.unlink()
    shards = sorted(work.glob("part-*"))
    shrink(shards[0])
    yield "merge", run("merge", shards[0], whole)
    for path in [whole, *shards]:
        path.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("ggufkit", "checkpoint", "work"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--gigabytes", type=float, default=31)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.work) as name:
        work, checkpoint = Path(name), arguments.checkpoint
        # The first run warms the page cache.
        for _ in range(2):
            small = list(steps(arguments.ggufkit, checkpoint, work, None))
        data_start, disk = enlarge(checkpoint, work / "large", arguments.gigabytes * 1e9)
        sizes = [(folder / WEIGHTS).stat().st_size / 1e9 for folder in (checkpoint, work / "large")]

        def rows() -> Iterator[list[str]]:
            yield ["Job", *(f"{size:.1f} GB" for size in sizes)]
            for (job, first), (_, second) in zip(small, steps(arguments.ggufkit, work / "large", work, data_start)):
                costs = zip((first, second), sizes, strict=True)
                yield [job, *(f"{cost.seconds / size:.2f} s, {cost.peak_bytes / 1e6:.0f} MB" for cost, size in costs)]

        caption = f"Seconds for each GB of the source, and peak memory. Writing the large one took {disk * 1e9:.2f} s a GB."
        print_table("large", caption, rows())


if __name__ == "__main__":
    main()
