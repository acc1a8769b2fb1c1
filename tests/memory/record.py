"""Records what llama.cpp plans for the models in models.py, for the tests of `fit`.

    python3 record.py LLAMA_FIT_PARAMS OUTPUT_FOLDER [--split]

It writes the models' headers over sparse files, and leaves `headers.jsonl` and `figures.tsv` (MiB, rounded down) in
the output folder. It needs one GPU, and a Vulkan build without the BLAS backend, which would take over the layers
left on the host. With `--split` it needs two GPUs, and writes `split.tsv`.
"""

import json
import math
import os
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from models import MODELS, Model, Setting

# The id, values in a block and bytes in a block.
TYPES = {"F32": (0, 1, 4), "F16": (1, 1, 2), "Q8_0": (8, 32, 34), "Q4_K": (12, 256, 144), "Q5_K": (13, 256, 176),
         "Q6_K": (14, 256, 210), "MXFP4": (39, 32, 17)}
ALIGNMENT = 32

CONTEXTS = {"gpt2": (256, 512, 1024), "pythia-1.4b": (512, 1000, 2048), "openelm-270m": (512, 1000, 2048),
            "gemma-2-9b": (2048, 5000, 8192)}
USUAL_CONTEXTS = (2048, 10000, 32768)
VARIATIONS = {
    "llama-3.2-3b": ["-c 131072 -fa off", "-c 131072 -fa on", "-c 8192 -fa on -ctk q8_0 -ctv q4_0",
                     "-c 8192 -fa off -ctk q8_0", "-c 8192 -fa on -ub 128", "-c 8192 -fa off -ub 2048",
                     "-c 8192 -fa on -b 8192 -ub 8192", "-c 8192 -fa on -ngl 0", "-c 8192 -fa on -ngl 10",
                     "-c 32768 -fa off -ngl 10", "-c 32768 -fa on -ngl 28", "-c 8192 -fa on -ot ffn_down=CPU",
                     "-c 100 -fa on", "-c 8192 -fa on -ub 16 -ngl 10", "-c 8192 -fa on -dev none",
                     "-c 8192 -fa off -dev none", "-c 32768 -fa on -ts 1,1", "-c 32768 -fa off -ts 3,1",
                     "-c 32768 -fa on -ngl 20 -ts 1,2"],
    "llama-3.2-1b": ["-c 131072 -fa off"],
    "gpt-oss-120b": ["-c 20000 -fa off", "-c 131072 -fa off", "-c 131072 -fa on", "-c 8192 -fa on -ncmoe 20",
                     "-c 8192 -fa on -ot ([1-5]+).ffn_.*_exps.=CPU", "-c 8192 -fa on -ub 2048",
                     "-c 8192 -fa on --swa-full", "-c 20000 -fa on -ts 1,1",
                     "-c 20000 -fa on -ot ([1-5]+).ffn_.*_exps.=CPU -ts 1,1"],
    "phi-3-mini": ["-c 4096 -fa off -ngl 1", "-c 4096 -fa off -ngl 2", "-c 131072 -fa on -ngl 2"],
    "qwen3-30b-a3b": ["-c 8192 -fa on -ncmoe 48", "-c 32768 -fa off -ncmoe 10", "-c 8192 -fa on -ngl 20"],
    "qwen3.5-35b-a3b": ["-c 262144 -fa on", "-c 8192 -fa on -ngl 20", "-c 8192 -fa on -ncmoe 30"],
    "qwen3.5-2b-like": ["-c 65536 -fa on"],
    "mixtral-8x7b": ["-c 8192 -fa on -ncmoe 16", "-c 8192 -fa on -ub 2048"],
    "gemma-3-4b": ["-c 131072 -fa on -ctk q4_0 -ctv q4_0", "-c 512 -fa on", "-c 8192 -fa on -ub 64"],
    "deepseek-v2-lite": ["-c 8192 -fa on -ctk q8_0 -ctv q8_0"],
}


def encode(value: Setting) -> tuple[int, bytes]:
    """The GGUF type and bytes of a metadata value."""
    if isinstance(value, list):
        items = [encode(item) for item in value]
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(data for _, data in items)
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    kind, form = {bool: (7, "?"), int: (4, "<I"), float: (6, "<f")}[type(value)]
    return kind, struct.pack(form, value)


def write_sparse(model: Model, path: Path) -> list[tuple[str, list[int], str, int]]:
    """Writes the header, and returns each tensor's name, shape, type and position."""
    tensors = [(prefix + name, shape, kind) for name, shape, kind, layers in model.tensors
               for prefix in [f"blk.{layer}." for layer in layers] or [""]]
    header, offset = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(model.settings)), 0
    for key, value in model.settings.items():
        value_type, data = encode(value)
        header += encode(key)[1] + struct.pack("<I", value_type) + data
    placed = []
    for name, shape, kind in tensors:
        placed.append((name, shape, kind, offset))
        type_id, block_len, block_bytes = TYPES[kind]
        header += encode(name)[1] + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, type_id, offset)
        offset += math.prod(shape) // block_len * block_bytes
        offset += -offset % ALIGNMENT
    path.write_bytes(header)
    start = len(header) + -len(header) % ALIGNMENT
    os.truncate(path, start + offset)
    return [(name, shape, kind, start + at) for name, shape, kind, at in placed]


def cases(split: bool) -> list[tuple[str, str]]:
    grid = [(name, f"-c {context} -fa {flash}") for name in MODELS
            for context in CONTEXTS.get(name, USUAL_CONTEXTS) for flash in ("off", "on")]
    varied = [(name, flags) for name, variations in VARIATIONS.items() for flags in variations]
    return [(name, flags) for name, flags in grid + varied if ("-ts" in flags) == split]


def measure(program: str, model: Path, flags: str) -> list[str]:
    """Weights, context and compute for each GPU, then for the host."""
    command = [program, "-m", str(model), "--fit-print", "on", *flags.split()]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return [" ".join(line.split()[1:]) for line in lines]


def main() -> None:
    program, output, split = sys.argv[1], Path(sys.argv[2]), "--split" in sys.argv[3:]
    headers = ({"name": name, "settings": model.settings, "tensors": model.tensors} for name, model in MODELS.items())
    (output / "headers.jsonl").write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in headers))
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        for name, model in MODELS.items():
            write_sparse(model, Path(folder, name))
        figures = pool.map(lambda case: [*case, *measure(program, Path(folder, case[0]), case[1])], cases(split))
        with (output / ("split.tsv" if split else "figures.tsv")).open("w") as table:
            print("model", "flags", "weights, context and compute of each GPU, then the host", sep="\t", file=table)
            for row in figures:
                print(*row, sep="\t", file=table, flush=True)


if __name__ == "__main__":
    main()
