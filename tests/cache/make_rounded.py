"""Records how ggml rounds a row for each type of cache, with and without a Hadamard rotation.

Usage: python make_rounded.py PATH/libggml-base.so
"""

import ctypes
import json
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Row = NDArray[np.float32]
LENGTH = 64


def rounded(ggml: ctypes.CDLL, name: str, row: Row) -> Row:
    encode, decode = f"quantize_row_{name}_ref", f"dequantize_row_{name}"
    if name == "bf16":
        encode, decode = "ggml_fp32_to_bf16_row_ref", "ggml_bf16_to_fp32_row"
    blocks = ctypes.create_string_buffer(4 * LENGTH)
    result = np.zeros_like(row)
    ggml[encode](ctypes.c_void_p(row.ctypes.data), blocks, ctypes.c_int64(LENGTH))
    ggml[decode](blocks, ctypes.c_void_p(result.ctypes.data), ctypes.c_int64(LENGTH))
    return result


def main() -> None:
    ggml = ctypes.CDLL(sys.argv[1])
    row = np.random.default_rng(1).standard_t(3, LENGTH).astype(np.float32)
    hadamard = np.ones((1, 1))
    while len(hadamard) < LENGTH:
        hadamard = np.kron([[1, 1], [1, -1]], hadamard) / np.sqrt(2)

    rows = {"input": row}
    for name in ["bf16", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1"]:
        rows[name] = rounded(ggml, name, row)
        if name != "bf16":
            rotated = rounded(ggml, name, (hadamard @ row).astype(np.float32))
            rows[f"{name} rotated"] = (hadamard @ rotated).astype(np.float32)
    lists = {name: [float(str(value)) for value in values] for name, values in rows.items()}
    Path(__file__).with_name("rounded.json").write_text(json.dumps(lists) + "\n")


if __name__ == "__main__":
    main()
