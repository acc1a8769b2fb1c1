"""Writes splits.json: how llama-tokenize cuts awkward texts into words, under each name of a pre-tokenizer.

Usage: LLAMA_CPP_BIN=FOLDER python tests/tokenizers/splits.py. Needs the `gguf` package.

In the vocabulary that it is given, any two neighbouring parts of a text merge, so each word ends up as one token.
"""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf

# The names that build 9222 accepts.
NAMES = """
    a.x-4.0 afmoe bailingmoe bailingmoe2 bloom chameleon chatglm-bpe codeshell command-r dbrx deepseek-coder
    deepseek-llm deepseek-r1-qwen deepseek-v3 default exaone exaone-moe exaone4 f2llmv2 falcon falcon-h1 falcon3
    gemma4 gigachat glm4 gpt-2 gpt-4o gpt3-finnish granite-docling grok-2 hunyuan hunyuan-dense jais jais-2
    jina-de jina-es jina-v1-en jina-v2-code jina-v2-de jina-v2-es jina-v5-nano joyai-llm kanana2 kimi-k2 kormo
    lfm2 llada-moe llama-bpe llama-v3 llama3 llama4 megrez mellum midm-2.0 minerva-7b minimax-m2 modern-bert mpt
    olmo phi-2 pixtral poro-chat qwen2 qwen35 refact roberta-bpe sarvam-moe seed-coder smaug-bpe smollm
    solar-open stablelm2 starcoder superbpe tekken tiny_aya trillion viking youtu
"""
# Their tokens are text, where the others' are in GPT-2's alphabet of bytes.
IN_CHARACTERS = ("gemma4", "sarvam-moe")
TEXTS = [
    "WE'RE camelCase it's",
    "'Tis ÉcoleÉté l'été",
    "a 1234567 12 x1234y",
    "²123 123² ١٢٣٤  7",
    "e\u0301te\u0301 हिन्दी ภาษา",
    "a!\n\n/b ?\r\n\r\n c\n",
    "a  \n \n\t b\t\tc  ",
    "a" + " " * 16 + "b",
    "~a ~~ +~ `$5` (b|c)",
    "世界abc，かな 한글ㄅ。",
    "a\u3000\u3000世\u2003界\u00a0!\u2028",
    "\ue000\uf900々𠀀x …🙂 ªſ",
    "<sentinel:1>IMGIMGABZ",
]
BOS = "<b>"
SEPARATOR = "<cut>"
# A token that no merge makes.
WHOLE = "qqq"


def in_bytes(character: str) -> str:
    alphabet = gguf.vocab.bytes_to_unicode()
    return "".join(alphabet[byte] for byte in character.encode())


def in_characters(character: str) -> str:
    return character.replace(" ", "▁")


def vocabulary(spell: Callable[[str], str]) -> tuple[dict[str, str], list[str]]:
    """The text of each token, and the merges. Those within a character come first."""
    texts = {BOS: BOS, SEPARATOR: SEPARATOR, spell("q"): "q", WHOLE: WHOLE}
    merges = []
    for character in sorted(set("".join(TEXTS))):
        letters = spell(character)
        texts[letters] = character
        merges += [f"{letters[:end]} {letters[end]}" for end in range(1, len(letters))]
    for text in TEXTS:
        parts = [spell(character) for character in text]
        for start in range(len(text)):
            for end in range(start + 2, len(text) + 1):
                texts["".join(parts[start:end])] = text[start:end]
                merges += ["".join([*parts[start:cut], " ", *parts[cut:end]]) for cut in range(start + 1, end)]
    return texts, list(dict.fromkeys(merges))


def write_model(path: Path, name: str, tokens: list[str], merges: list[str]) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(name)
    writer.add_token_list(tokens)
    writer.add_token_types([3 if token in (BOS, SEPARATOR) else 1 for token in tokens])
    writer.add_token_merges(merges)
    writer.add_bos_token_id(tokens.index(BOS))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def observe(name: str, texts: dict[str, str], merges: list[str], folder: Path) -> dict[str, Any]:
    write_model(folder / "model.gguf", name, list(texts), merges)
    (folder / "text").write_bytes(SEPARATOR.join([WHOLE, *TEXTS]).encode())
    program = Path(os.environ["LLAMA_CPP_BIN"]) / "llama-tokenize"
    flags = ["--ids", "--log-disable", "--no-escape", "-m", "model.gguf", "-f", "text"]
    ids = json.loads(subprocess.run([program, *flags], cwd=folder, check=True, capture_output=True).stdout)
    spellings = list(texts.values())
    found = "·".join(spellings[token] for token in ids)
    probe, *words = found.split(f"·{SEPARATOR}·")
    assert [cut.replace("·", "") for cut in words] == TEXTS, name
    return {"adds_bos": probe.startswith(BOS), "whole_words": probe.endswith(WHOLE), "words": words}


def main() -> None:
    vocabularies = {False: vocabulary(in_bytes), True: vocabulary(in_characters)}
    names_by_result: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in NAMES.split():
            result = observe(name, *vocabularies[name in IN_CHARACTERS], Path(folder))
            result["in_characters"] = name in IN_CHARACTERS
            names_by_result.setdefault(json.dumps(result), []).append(name)
    rules = [{"names": names, **json.loads(result)} for result, names in names_by_result.items()]
    lines = ",\n".join(json.dumps(rule, ensure_ascii=False) for rule in rules)
    Path(__file__).with_name("splits.json").write_text(f"[\n{lines}\n]\n", encoding="utf-8")


if __name__ == "__main__":
    main()
