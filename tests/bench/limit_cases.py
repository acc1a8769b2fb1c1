"""An input just past each limit of docs/limits.md, and the command that must refuse it."""

import json
import struct
from base64 import b64encode
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from limit_inputs import (
    ARRAY,
    FIXTURE,
    HEADER,
    STRING,
    TESTS,
    U8,
    U32,
    Maker,
    Piece,
    after_filler,
    archive,
    changed,
    checkpoint,
    file,
    gguf,
    key,
    llama,
    long_string,
    string,
    string_array,
    tensor,
    with_embedding_rows,
    with_gptq_row,
    with_templates,
    write,
)

BERT = TESTS / "encoders" / "bert"


@dataclass(frozen=True)
class Case:
    """`{}` in `command` stands for the input, `LLAMA` and `BERT` for tiny models. The error must contain `message`."""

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


def storage_cases() -> list[Case]:
    def converted(label: str, message: str, make: Maker) -> Case:
        return Case(label, message, make, "convert {} -o {}.gguf")

    def pickled(label: str, message: str, contents: Callable[[], Iterable[Piece]]) -> Case:
        return converted(label, message, checkpoint("pytorch_model.bin", contents, replaces="model.safetensors"))

    def vocabulary(label: str, message: str, name: str, contents: bytes) -> Case:
        return converted(label, message, checkpoint(name, lambda: [contents], replaces="tokenizer.json"))

    def text(length: int) -> bytes:
        return b"X" + struct.pack("<I", length) + b"a" * length

    start = b"\x80\x02"
    ranks = b"".join(b"%s %d\n" % (b64encode(b"%d" % n), n) for n in range(5000))
    sizes = {"default_vocab_size": 1_000_000, "default_num_special_tokens": 3}
    tekken = {"config": {"pattern": "a", "version": "v3", **sizes}, "vocab": []}
    return [
        pickled("Pickle: instructions", "limit of 1048576 instructions", lambda: [start, b"N" * (1 << 20)]),
        pickled("Pickle: bytes", "limit of 16777216 bytes", lambda: [start, text(65_535) * 257]),
        pickled("Pickle: a text", "limit of 65535 bytes", lambda: [start, text(65_536)]),
        pickled("Zip: entries", "limit of 65536 entries", lambda: archive(f"a/{n}" for n in range(65_537))),
        pickled("Zip: a name", "limit of 256 bytes", lambda: archive(["a/" + "n" * 257])),
        converted("Row of a quantized matrix", "1 to 1048576", with_gptq_row((1 << 20) + 32)),
        vocabulary("tiktoken: a token", "limit of 4096", "tiktoken.model", b64encode(b"a" * 4097) + b" 0\n"),
        vocabulary("tiktoken: ranks", "more tokens than the embedding", "tiktoken.model", ranks),
        vocabulary("Tekken: tokens", "embedding has only", "tekken.json", json.dumps(tekken).encode()),
    ]


def companion_cases() -> list[Case]:
    def oversized(name: str, source: Path, command: str) -> Case:
        return Case(name, f"limit of {HEADER}", checkpoint(name, lambda: [b"{", HEADER], source), command)

    adapter, merge = TESTS / "adapters" / "patterns", "convert LLAMA --lora {} -o {}.gguf"
    patterns = changed("adapter_config.json", adapter, rank_pattern={f"module{n}": 4 for n in range(4097)})
    vision, project = TESTS / "projectors" / "qwen2vl", "convert {} -o {}.gguf --mmproj"
    tower = json.loads((vision / "config.json").read_text())["vision_config"] | {"depth": 4097}
    unigram = [
        key("tokenizer.ggml.model", STRING) + string("t5"),
        key("tokenizer.ggml.tokens", ARRAY, "IQ", STRING, 3) + b"".join(map(string, ["<pad>", "</s>", "<unk>"])),
        key("tokenizer.ggml.precompiled_charsmap", ARRAY, "IQ", U8, (4 << 20) + 1) + bytes((4 << 20) + 1),
    ]
    return [
        oversized("quantize_config.json", FIXTURE, "convert {} -o {}.gguf"),
        oversized("modules.json", BERT, "convert {} -o {}.gguf"),
        oversized("adapter_config.json", adapter, merge),
        oversized("preprocessor_config.json", vision, project),
        Case("Patterns of an adapter", "limit of 4096", patterns, merge),
        Case("Layers of a projector", "limit of 4096", changed("config.json", vision, vision_config=tower), project),
        Case("Character map", "limit of 4194304", gguf(0, 3, lambda: unigram), "tokenize -m {} -p a"),
    ]


def file_cases() -> list[Case]:
    def oversized(label: str, mebibytes: int, command: str) -> Case:
        return Case(label, f"limit of {mebibytes << 20}", file(lambda: [(mebibytes << 20) + 1]), command)

    def in_release(name: str) -> Case:
        return Case(f"Release: {name}", f"limit of {32 << 20}", checkpoint(name, lambda: [(32 << 20) + 1]), release)

    def manifest() -> list[Piece]:
        files = [{"path": "m.gguf", "size_bytes": 1 << 34, "sha256": "0" * 64}] * ((1 << 16) + 1)
        part = {"kind": "draft", "tag": "mtp", "source_key": "", "key": "", "files": files}
        whole = {"version": 1, "source": {"name": "m", "key": ""}, "parts": [part], "documents": {}}
        return [json.dumps(whole).encode()]

    release = "release LLAMA {} --quick --backend cpu"
    tasks, convert = "perplexity -m LLAMA --backend cpu", "convert LLAMA -o {}.gguf"
    choices = f"{tasks} --multiple-choice --binary-file {{}}"
    answers = struct.pack("<III", 1, 8, 1) + b"q" + struct.pack("<I", 101)
    lines = file(lambda: [(b"a" * 126 + b"\n") * ((1 << 20) + 1)])
    return [
        oversized("Tasks: bytes", 128, choices),
        Case("Tasks: an endless stream", f"limit of {128 << 20}", file(list), f"{tasks} --hellaswag -f /dev/zero"),
        Case("Tasks: lines", "limit of 1048576 lines", lines, f"{tasks} --winogrande -f {{}}"),
        Case("Tasks: answers", "the most is 100", file(lambda: [answers]), choices),
        oversized("Conversations", 128, "verify LLAMA --against LLAMA --chats {} --backend cpu"),
        oversized("Texts to embed", 128, "embed -m BERT -f {} --backend cpu"),
        oversized("Texts to verify an encoder", 128, "verify BERT --against BERT -f {} --backend cpu"),
        oversized("Metadata overrides", 1, f"{convert} --metadata {{}}"),
        oversized("Chat template file", 1, f"{convert} --chat-template-file {{}}"),
        *map(in_release, ["README.md", "Modelfile", "ggufkit-release.json"]),
        Case("Release: listed files", f"limit of {1 << 50}", checkpoint("ggufkit-release.json", manifest), release),
    ]


def all_cases() -> list[Case]:
    return container_cases() + model_cases() + template_cases() + storage_cases() + companion_cases() + file_cases()
