"""Writes a tiny tokenizer in each published form, and in expected.json the ids that the form's own library gives.

Usage: python tests/tokenizers/vocabularies.py. Needs mistral-common, sentencepiece, tiktoken, tokenizers and gguf.

Each fits the 384 rows of the llama fixture.
"""

import base64
import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sentencepiece
import tiktoken
from mistral_common.tokens.tokenizers.sentencepiece import SentencePieceTokenizer
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

import gguf

HERE = Path(__file__).parent
ROWS = 384
CORPUS = [
    "The other weather in the north is rather better than the weather in the south.",
    "They're there, and it's their letter that the brother sent in 1999 or 2020.",
    "世界 世界 世界和平 été été café\n\n    indented\n\n    again    and again",
]
TEXTS = [*CORPUS, "", " Hello  there\t1234567!\r\n", "naïve 🙂 かな\n\n\nthe end  ", "aaaaa nthe xyz\nwqz\nwxyz"]

# The patterns published with Mistral Nemo, Kimi K2 and Hunyuan.
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER = r"\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}"
LOWER = r"\p{Ll}\p{Lm}\p{Lo}\p{M}"
CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
NO_HAN = r"&&[^\p{Han}]"
TEKKEN = rf"{LEAD}[{UPPER}]*[{LOWER}]+|{LEAD}[{UPPER}]+[{LOWER}]*|\p{{N}}|{SYMBOLS}[\r\n/]*|{SPACES}"
KIMI = (
    rf"[\p{{Han}}]+|{LEAD}[{UPPER}{NO_HAN}]*[{LOWER}{NO_HAN}]+{CONTRACTION}?|"
    rf"{LEAD}[{UPPER}{NO_HAN}]+[{LOWER}{NO_HAN}]*{CONTRACTION}?|\p{{N}}{{1,3}}|{SYMBOLS}[\r\n]*|{SPACES}"
)
HUNYUAN = rf"{CONTRACTION}|{LEAD}\p{{L}}+|\p{{N}}|{SYMBOLS}[\r\n]*|{SPACES}"

Encode = Callable[[str], list[int]]


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, ensure_ascii=False) + "\n", encoding="utf-8")


def ranked_tokens(count: int) -> list[bytes]:
    """The bytes, some tokens that rank before their own parts, and then trained ones."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.train_from_iterator(CORPUS, trainers.BpeTrainer(show_progress=False))
    byte_of = {letter: byte for byte, letter in gguf.vocab.bytes_to_unicode().items()}
    trained = [bytes(byte_of[letter] for letter in token) for token in sorted_tokens(tokenizer) if len(token) > 1]
    return [*(bytes([byte]) for byte in range(256)), b"xyz", b"aaa", b"yz", b"aa", *trained][:count]


def sorted_tokens(tokenizer: Tokenizer) -> list[str]:
    return sorted(tokenizer.get_vocab(), key=tokenizer.token_to_id)


def tekken(folder: Path) -> Encode:
    """Of the older kind, which lists no special tokens. One token has no merge, and some lie beyond the vocabulary."""
    tokens = ranked_tokens(ROWS - 20)
    tokens.insert(300, b"wqz")
    config = {
        "pattern": TEKKEN,
        "num_vocab_tokens": len(tokens),
        "default_vocab_size": ROWS,
        "default_num_special_tokens": 40,
        "version": "v3",
    }
    vocab = [
        {"rank": rank, "token_bytes": base64.b64encode(token).decode(), "token_str": None}
        for rank, token in enumerate(tokens)
    ]
    write_json(folder / "tekken.json", {"config": config, "vocab": vocab})
    tokenizer = Tekkenizer.from_file(folder / "tekken.json")
    return lambda text: tokenizer.encode(text, bos=True, eos=False)


def write_ranks(path: Path, tokens: list[bytes]) -> None:
    path.write_text("".join(f"{base64.b64encode(token).decode()} {rank}\n" for rank, token in enumerate(tokens)))


def encoding(pattern: str, tokens: list[bytes]) -> Encode:
    ranks = {token: rank for rank, token in enumerate(tokens)}
    return tiktoken.Encoding("tiny", pat_str=pattern, mergeable_ranks=ranks, special_tokens={}).encode


def kimi(folder: Path) -> Encode:
    tokens = ranked_tokens(340)
    write_ranks(folder / "tiktoken.model", tokens)
    added = {340: "[BOS]", 341: "[EOS]", 342: "<|im_end|>", 383: "[PAD]"}
    config = {
        "tokenizer_class": "TikTokenTokenizer",
        "added_tokens_decoder": {key: {"content": text, "special": True} for key, text in added.items()},
        "bos_token": "[BOS]",
        "eos_token": "[EOS]",
    }
    write_json(folder / "tokenizer_config.json", config)
    return encoding(KIMI, tokens)


def hunyuan(folder: Path) -> Encode:
    """Its class passes over a repeated token, which moves the later ones up."""
    tokens = ranked_tokens(340)
    write_ranks(folder / "hy.tiktoken", [*tokens[:270], tokens[5], *tokens[270:]])
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "HYTokenizer"})
    return encoding(HUNYUAN, tokens)


def versioned(folder: Path) -> Encode:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        model_type="bpe",
        vocab_size=ROWS,
        byte_fallback=True,
        control_symbols=["[INST]", "[/INST]"],
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    (folder / "tokenizer.model.v3").write_bytes(model.getvalue())
    tokenizer = SentencePieceTokenizer(folder / "tokenizer.model.v3")
    return lambda text: tokenizer.encode(text, bos=True, eos=False)


def gemma4(folder: Path) -> Encode:
    """With the stages of transformers' GemmaTokenizer. As in the chat models, only the template writes BOS."""
    special = ["<pad>", "<eos>", "<bos>", "<unk>", "<|turn>", "<turn|>", "<|channel>", "<channel|>", '<|"|>']
    trained = Tokenizer(models.BPE())
    trained.normalizer = normalizers.Replace(" ", "▁")
    lines = [*"\n".join(CORPUS).split("\n"), "\n\n", "\n\n", "\n\n"]
    trained.train_from_iterator(lines, trainers.BpeTrainer(vocab_size=ROWS - 256 - len(special), show_progress=False))
    tokens = [*special, *(f"<0x{byte:02X}>" for byte in range(256)), *sorted_tokens(trained)]
    merges = [tuple(merge) for merge in json.loads(trained.to_str())["model"]["merges"]]

    vocab = {token: index for index, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.add_special_tokens(special)
    write_json(folder / "tokenizer.json", json.loads(tokenizer.to_str()))
    write_json(folder / "tokenizer_config.json", {"bos_token": "<bos>", "eos_token": "<eos>"})
    return lambda text: tokenizer.encode("<bos>" + text).ids


def main() -> None:
    ids = {}
    for form in [gemma4, hunyuan, kimi, tekken, versioned]:
        folder = HERE / form.__name__
        folder.mkdir(exist_ok=True)
        encode = form(folder)
        ids[form.__name__] = [encode(text) for text in TEXTS]
    write_json(HERE / "expected.json", {"texts": TEXTS, "ids": ids})


if __name__ == "__main__":
    main()
