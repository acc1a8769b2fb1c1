"""Models of published shapes with random weights, for hosts that cannot download one."""

import math
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "memory"))
from models import Model, gpt_oss, llama_3_2
from record import write_sparse

SHAPES = {"llama-3.2-3b": lambda: llama_3_2(28, 3072, 24), "gpt-oss-20b": lambda: gpt_oss(24, 32)}
POOL = 1 << 25


def add_byte_tokenizer(model: Model) -> None:
    """A token for each byte, and filler up to the vocabulary's size."""
    size = next(shape[1] for name, shape, _, _ in model.tensors if name == "token_embd.weight")
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = [chr(code) for code in [*plain, *range(256, 512 - len(plain))]] + ["th"]
    model.settings |= {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": tokens + [f"filler{index}" for index in range(len(tokens), size)],
        "tokenizer.ggml.merges": ["t h"],
        "tokenizer.ggml.bos_token_id": size - 1,
        "tokenizer.ggml.eos_token_id": size - 1,
    }


def write(shape_name: str, path: Path) -> None:
    """Matrices are F16, except that MXFP4 experts stay so."""
    model = SHAPES[shape_name]()
    add_byte_tokenizer(model)
    model.tensors = [(name, shape, kind if kind in ("F32", "MXFP4") else "F16", layers)
                     for name, shape, kind, layers in model.tensors]
    random = np.random.default_rng(1)
    normal = random.standard_normal(POOL, dtype=np.float32) * np.float32(0.01)
    blocks = random.integers(0, 256, (POOL // 8, 17), dtype=np.uint8)
    blocks[:, 0] = 119
    # Each pool is an array of blocks, with the weights in one.
    pools = {"F32": (normal, 1), "F16": (normal.astype(np.float16), 1), "MXFP4": (blocks, 32)}

    def fill(tensor: tuple[str, list[int], str, int]) -> None:
        name, shape, kind, position = tensor
        (pool, block_len), offsets = pools[kind], np.random.default_rng(position)
        left = math.prod(shape) // block_len
        with path.open("r+b") as file:
            file.seek(position)
            while left:
                count, start = min(left, len(pool) // 2), offsets.integers(len(pool) // 2)
                values = pool[start:start + count]
                file.write((values + 1 if "norm" in name or "rope" in name else values).data)
                left -= count

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(fill, write_sparse(model, path)))


if __name__ == "__main__":
    write(sys.argv[1], Path(sys.argv[2]))
