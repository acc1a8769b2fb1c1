"""Times the refusal of input just past each limit in docs/limits.md, and commands on a very large header.

    python3 tests/bench/limits.py target/release/ggufkit

Every command runs with its heap capped at 500 MB, which needs Linux. The exit status is 1 if an input
is not refused by name, or if the large header is not accepted.
"""

import argparse
import json
import multiprocessing
import os
import resource
import shutil
import struct
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from timing import Run, print_table, run

FIXTURE = Path(__file__).resolve().parents[1] / "fixtures" / "llama"
# RLIMIT_AS would count mapped files too. The CPU limit ends a command that has gone quadratic.
CAPS = {resource.RLIMIT_DATA: 500_000_000, resource.RLIMIT_CPU: 60}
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


def checkpoint(name: str, contents: Callable[[], Iterable[Piece]]) -> Maker:
    """The tiny Llama of the tests, with one file replaced."""

    def make(path: Path) -> None:
        shutil.copytree(FIXTURE, path)
        write(path / name, contents())

    return make


def changed(name: str, **changes: object) -> Maker:
    return checkpoint(name, lambda: [json.dumps(json.loads((FIXTURE / name).read_text()) | changes).encode()])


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


@dataclass(frozen=True)
class Case:
    """`{}` in `command` stands for the input. The error must contain `message`."""

    label: str
    message: str
    make: Maker
    command: str = "inspect {}"
    status: int = 2


def container_cases() -> list[Case]:
    size, most = f"above the limit of {HEADER}", HEADER - (1 << 20)
    nested = key("k", ARRAY) + struct.pack("<IQ", ARRAY, 1) * 8 + struct.pack("<IQ", U8, 0)
    shard = [key("split.no", U32, "I", 0), key("split.count", U32, "I", 65_536)]
    return [
        Case("Header: one string", size, gguf(0, 1, lambda: [key("k", STRING), *long_string(HEADER - 44)])),
        Case(
            "Header: after a string of 255 MiB",
            size,
            gguf(0, 2, lambda: after_filler([key("k", STRING), *long_string(most)])),
        ),
        Case("Header: 261 strings of 1.03 MB", size, gguf(0, 1, lambda: string_array(261, 1_030_000))),
        Case(
            "Header: after 33 million empty strings", size, gguf(0, 2, lambda: after_filler(string_array(most // 8, 0)))
        ),
        Case(
            "Header: after 29 million strings of one byte",
            size,
            gguf(0, 2, lambda: after_filler([key("k", ARRAY, "IQ", STRING, most // 9), string("a") * (most // 9)])),
        ),
        Case(
            "Header: a million long tensor names",
            size,
            gguf(1 << 20, 0, lambda: (tensor(f"{n:0225}", [0]) for n in range(1 << 20))),
        ),
        Case("Keys", "limit of 65536", gguf(0, 65_537, lambda: (key(f"k{n}", U8, "B", 0) for n in range(65_537)))),
        Case(
            "Tensors",
            "limit of 1048576",
            gguf(1_048_577, 0, lambda: (tensor(f"t{n}", [0]) for n in range(1_048_577))),
        ),
        Case("Key name", "limit of 65535", gguf(0, 1, lambda: [key("k" * 65_536, U8, "B", 0)])),
        Case("Tensor name", "limit of 65535", gguf(1, 0, lambda: [tensor("t" * 65_536, [0])])),
        Case("Arrays inside arrays", "limit of 8", gguf(0, 1, lambda: [nested])),
        Case("Dimensions", "limit of 8", gguf(1, 0, lambda: [tensor("t", [1] * 9)])),
        Case("Size of a tensor", "63 bits", gguf(1, 0, lambda: [tensor("t", [1 << 61])])),
        Case("Offset of a tensor", f"limit of {1 << 62}", gguf(1, 0, lambda: [tensor("t", [1], offset=(1 << 62) + 1)])),
        Case("Alignment", "up to 16777216", gguf(0, 1, lambda: [key("general.alignment", U32, "I", 1 << 25)])),
        Case("Shards, read", "limit of 65535", gguf(0, 2, lambda: shard)),
        Case(
            "Shards, written",
            "a set holds 65535",
            gguf(65_536, 0, lambda: (tensor(f"t{n}", [0]) for n in range(65_536))),
            "split {} {}-part --split-max-tensors 1",
        ),
    ]


def model_cases() -> list[Case]:
    convert, size = "convert {} -o {}.gguf", f"limit of {HEADER}"
    model = llama(1, 300, 1)

    def imatrix(path: Path) -> None:
        model(path)
        write(path.with_suffix(".dat"), [struct.pack("<ii", 1, 257), b"n" * 257, struct.pack("<iif", 1, 1, 1)])

    def oversized(name: str) -> Case:
        return Case(name, size, checkpoint(name, lambda: [b"{", HEADER]), convert)

    return [
        Case("Layers, run", "limit of 4096", llama(4097, 300, 4097), "run -m {} -p a --backend cpu"),
        Case("Layers, fit", "limit of 4096", llama(4097, 300, 4097), "fit {} --memory 1G"),
        Case("Layers, convert", "limit of 4096", changed("config.json", num_hidden_layers=4097), convert),
        *map(oversized, ["config.json", "tokenizer.json", "chat_template.jinja", "README.md"]),
        Case(
            "Safetensors header",
            size,
            checkpoint("model.safetensors", lambda: [struct.pack("<Q", HEADER + 1), b"{", HEADER]),
            convert,
        ),
        Case(
            "JSON nesting",
            "recursion limit",
            checkpoint("config.json", lambda: [b'{"a":' * 128, b"0", b"}" * 128]),
            convert,
        ),
        Case("Tokens of a checkpoint", "limit of 4194304", with_embedding_rows(4_194_305), convert),
        Case("Chat templates", "limit of 1000", with_templates(1001), convert),
        Case("Rotated values", "2 to 65536", changed("config.json", head_dim=65_537), convert),
        Case("Name in a legacy imatrix", "1 to 256", imatrix, "quantize {} {}.gguf Q4_0 --imatrix {}.dat"),
        Case("Threads", "at most 1024", model, "quantize {} {}.gguf Q4_0 1025"),
        Case("Values in a sweep", "at most 10000", model, "bench -m {} -p 1-10001"),
    ]


def template_cases() -> list[Case]:
    def rendered(label: str, message: str, template: bytes) -> Case:
        make = checkpoint("chat_template.jinja", lambda: [template])
        return Case(f"Chat template: {label}", message, make, "run -m {} --chat -p a --backend cpu")

    def parsed(label: str, message: str, template: str) -> Case:
        make = gguf(0, 1, lambda: [key("tokenizer.chat_template", STRING), string(template)])
        return Case(f"Chat template: {label}", message, make, "validate {}", 1)

    loops = b"{% for a in range(1001) %}{% for b in range(1000) %}{% endfor %}{% endfor %}"
    doubling = b"{% set n = namespace(s='a') %}{% for _ in range(34) %}{% set n.s = n.s ~ n.s %}{% endfor %}"
    return [
        rendered("steps", "within 1000000 steps", loops),
        rendered("memory", "memory", doubling),
        rendered("time", "within 0.75 seconds", b"{{ ([0] * 10**15) | min }}"),
        rendered("output", "writes more than", b"{{ 'a' * 263000 }}"),
        parsed("bytes", "limit of 1048576 bytes", "a" * 1_048_577),
        parsed("tokens", "limit of 32768 Jinja tokens", "{{a}}" * 10_923),
    ]


class Bench:
    def __init__(self, ggufkit: Path, work: Path) -> None:
        self.ggufkit, self.folder, self.input = ggufkit, work / "case", work / "case" / "input"
        self.failures: list[str] = []

    def prepare(self, make: Maker) -> None:
        """Makes the input in another process, since a command's peak memory starts from ours."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        maker = multiprocessing.get_context("fork").Process(target=make, args=[self.input])
        maker.start()
        maker.join()
        if maker.exitcode != 0:
            sys.exit("an input could not be made")

    def run(self, command: str) -> Run:
        return run([self.ggufkit, *(word.replace("{}", str(self.input)) for word in command.split())], CAPS)

    def row(self, label: str, result: Run, passed: bool) -> list[str]:
        if not passed:
            self.failures.append(f"{label}: exit status {result.status}: {result.stderr.strip()[-300:]}")
        cost = result.cost
        return [label, "yes" if passed else "**no**", f"{cost.seconds:.2f}", f"{cost.peak_bytes / 1e6:.0f}"]

    def refusals(self) -> Iterator[list[str]]:
        yield ["Just past the limit", "Refused by name", "Seconds", "Peak MB"]
        for case in container_cases() + model_cases() + template_cases():
            self.prepare(case.make)
            result = self.run(case.command)
            is_named = case.message in result.stderr + result.stdout
            yield self.row(case.label, result, result.status == case.status and is_named)

    def large_header(self) -> Iterator[list[str]]:
        yield ["Command", "Succeeds", "Seconds", "Peak MB"]
        commands = [
            "inspect {}",
            "inspect {} --tensors",
            "validate {} --no-data",
            "validate {}",
            "quantize {} {}.gguf Q4_K_M --dry-run",
            "hash {}",
            "diff {} {}",
            "split {} {}-part --split-max-tensors 1000",
            "merge {}-part-00001-of-00101.gguf {}.gguf",
            "edit {} --set llama.context_length=1024",
        ]
        self.prepare(llama(3334, 1_000_000, 3334))
        for command in commands:
            result = self.run(command)
            yield self.row(f"`{command.replace('{}', 'M')}`", result, result.status == 0)
        self.prepare(llama(3334, 1_000_000, 1))
        result = self.run(commands[-1])
        yield self.row("The same edit, where `validate` finds 99,990 errors", result, result.status == 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ggufkit", type=Path, help="the binary")
    parser.add_argument("--work", type=Path, help="where inputs are made; they take up to 500 MB")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.work) as work:
        bench = Bench(args.ggufkit.resolve(), Path(work))
        caption = "Peak memory counts the pages of mapped files, and is never below that of this script."
        print_table("Refusals", caption, bench.refusals())
        print_table("A large header", "100,022 tensors and a million tokens.", bench.large_header())
    if bench.failures:
        sys.exit("\n".join(bench.failures))


if __name__ == "__main__":
    main()
