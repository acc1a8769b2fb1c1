"""Makers of the inputs that `limits.py` tries."""

import io
import json
import math
import os
import shutil
import struct
import zipfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
FIXTURE = TESTS / "fixtures" / "llama"
HEADER = 256 << 20
U8, U32, F32, STRING, ARRAY = 0, 4, 6, 8, 9
TENSOR_F32, TENSOR_F16 = 0, 1

# Bytes, or the length of a hole.
Piece = bytes | int
Maker = Callable[[Path], None]


def write(path: Path, pieces: Iterable[Piece]) -> None:
    with path.open("wb") as file:
        for piece in pieces:
            if isinstance(piece, int):
                file.seek(piece, os.SEEK_CUR)
            else:
                file.write(piece)
        file.truncate()


def string(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode("ascii")


def key(name: str, ty: int, layout: str = "", *values: float) -> bytes:
    return string(name) + struct.pack(f"<I{layout}", ty, *values)


def tensor(name: str, shape: Sequence[int], ty: int = TENSOR_F32, offset: int = 0) -> bytes:
    return string(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, ty, offset)


def preamble(tensors: int, keys: int) -> bytes:
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys)


def gguf(tensors: int, keys: int, body: Callable[[], Iterable[Piece]]) -> Maker:
    return lambda path: write(path, [preamble(tensors, keys), *body(), 64])


def long_string(length: int) -> list[Piece]:
    return [struct.pack("<Q", length), length]


def after_filler(filler: list[Piece]) -> list[Piece]:
    """A key that takes nearly the whole header, then a small one that passes the limit."""
    return [*filler, key("last", STRING), *long_string(2 << 20)]


def string_array(count: int, length: int) -> list[Piece]:
    elements = long_string(length) * count if length else [8 * count]
    return [key("k", ARRAY, "IQ", STRING, count), *elements]


def llama(layers: int, tokens: int, declared_layers: int) -> Maker:
    """A model 32 wide, with all 30 tensors that a layer may have."""

    def make(path: Path) -> None:
        shapes = {"token_embd.weight": [32, tokens], "output_norm.weight": [32]}
        for layer in range(layers):
            shapes |= {f"blk.{layer}.{norm}_norm.weight": [32] for norm in ["attn", "ffn"]}
            for matrix in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]:
                parts = {"weight": [32, 32], "bias": [32], "scale": [1], "input_scale": [1]}
                shapes |= {f"blk.{layer}.{matrix}.{part}": shape for part, shape in parts.items()}
        descriptors, data, offset = [], [], 0
        for name, shape in shapes.items():
            is_matrix = len(shape) == 2
            descriptors.append(tensor(name, shape, TENSOR_F16 if is_matrix else TENSOR_F32, offset))
            size = 2 * shape[0] * shape[1] if is_matrix else 4 * shape[0]
            data.append(b"\x3c" * (size + -size % 32))
            offset += len(data[-1])
        counts = {"block_count": declared_layers, "context_length": 512, "embedding_length": 32}
        counts |= {"feed_forward_length": 32, "attention.head_count": 1}
        keys = [
            key("general.architecture", STRING) + string("llama"),
            *(key(f"llama.{name}", U32, "I", count) for name, count in counts.items()),
            key("llama.attention.layer_norm_rms_epsilon", F32, "f", 1e-5),
            key("tokenizer.ggml.model", STRING) + string("llama"),
            key("tokenizer.ggml.tokens", ARRAY, "IQ", STRING, tokens)
            + b"".join(string(f"token{number}") for number in range(tokens)),
            key("tokenizer.ggml.scores", ARRAY, "IQ", F32, tokens) + bytes(4 * tokens),
        ]
        header = b"".join([preamble(len(shapes), len(keys)), *keys, *descriptors])
        write(path, [header, -len(header) % 32, *data])

    return make


def checkpoint(name: str, contents: Callable[[], Iterable[Piece]], source: Path = FIXTURE, replaces: str = "") -> Maker:
    """A copy of `source` with the file `name`, and without the one that it `replaces`."""

    def make(path: Path) -> None:
        shutil.copytree(source, path)
        write(path / name, contents())
        if replaces:
            (path / replaces).unlink()

    return make


def changed(name: str, source: Path = FIXTURE, **changes: object) -> Maker:
    return checkpoint(name, lambda: [json.dumps(json.loads((source / name).read_text()) | changes).encode()], source)


def file(contents: Callable[[], Iterable[Piece]]) -> Maker:
    return lambda path: write(path, contents())


def archive(names: Iterable[str]) -> list[Piece]:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as opened:
        for name in names:
            opened.writestr(name, b"")
    return [buffer.getvalue()]


def with_gptq_row(columns: int) -> Maker:
    def make(path: Path) -> None:
        changed("config.json", quantization_config={"quant_method": "gptq", "bits": 4, "group_size": 32})(path)
        shapes = {"qweight": ("I32", columns // 8, 8), "qzeros": ("I32", columns // 32, 1)}
        entries, end = {}, 0
        for name, (dtype, *shape) in (shapes | {"scales": ("F16", columns // 32, 8)}).items():
            start, end = end, end + math.prod(shape) * int(dtype[1:]) // 8
            entries[f"model.layers.0.mlp.up_proj.{name}"] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
        header = json.dumps(entries).encode()
        write(path / "model.safetensors", [struct.pack("<Q", len(header)), header, end])

    return make


def with_embedding_rows(rows: int) -> Maker:
    def make(path: Path) -> None:
        changed("config.json", vocab_size=rows, tie_word_embeddings=True)(path)
        entry = {"dtype": "BF16", "shape": [rows, 64], "data_offsets": [0, rows * 128]}
        header = json.dumps({"model.embed_tokens.weight": entry}).encode()
        write(path / "model.safetensors", [struct.pack("<Q", len(header)), header, rows * 128])

    return make


def with_templates(count: int) -> Maker:
    def make(path: Path) -> None:
        changed("tokenizer_config.json", chat_template=[{"name": f"t{n}", "template": ""} for n in range(count)])(path)
        (path / "chat_template.jinja").unlink()

    return make
