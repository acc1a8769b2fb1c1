"""Writes a tiny encoder's tokenizer in each published form, and in encoders.json the ids that `tokenizers` gives.

Usage: python tests/tokenizers/encoder_vocabularies.py. Needs sentencepiece, protobuf and tokenizers.

Each fits the 384 rows of the llama fixture. A SentencePiece model's ids are also held to sentencepiece's own.
"""

import io
import json
import string
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece
from sentencepiece import sentencepiece_model_pb2
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

HERE = Path(__file__).parent
CORPUS = [
    "The other weather in the north is rather better than the weather in the south.",
    "They're there, and it's their letter that the brother sent in 1999 or 2020.",
    "世界 世界和平 Été été café fine Привет мир",
]
TEXTS = [
    *CORPUS,
    "",
    "  The  other\tone\r\n1920!",
    "ﬁne Ａnd\u00a0ÉTÉ¿the\u200bre $5+",
    "the🙂🙂 かな nor界th " + "the" * 20,
]
PAIR = ["Is the weather better?", "It's rather fine."]
# Each text that the character map replaces, and what with.
RULES = {"\t": " ", "\n": " ", "\r": " ", "\u00a0": " ", "\u200b": "", "ﬁ": "fi", "Ａ": "A", "e\u0301": "é"}


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, ensure_ascii=False) + "\n", encoding="utf-8")


def bert_tokenizer(lowercase: bool) -> Tokenizer:
    letters = string.ascii_letters + string.digits + "éÉПприветм"
    words = [*letters, *",.'!?$世界", "the", "The", "other", "weather", "north", "cafe", "café", "ete", "19"]
    endings = [*letters, "er", "ther", "the", "re", "20"]
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokens = [*special, *words, *(f"##{ending}" for ending in endings)]
    tokenizer = Tokenizer(models.WordPiece({token: index for index, token in enumerate(tokens)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]", pair="[CLS] $A [SEP] $B:1 [SEP]:1", special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
    )
    tokenizer.add_special_tokens(special)
    return tokenizer


def saved(tokenizer: Tokenizer, folder: Path) -> Tokenizer:
    write_json(folder / "tokenizer.json", json.loads(tokenizer.to_str()))
    return tokenizer


def bert(folder: Path) -> Tokenizer:
    return saved(bert_tokenizer(lowercase=True), folder)


def bert_cased(folder: Path) -> Tokenizer:
    tokenizer = bert_tokenizer(lowercase=False)
    tokens = sorted(tokenizer.get_vocab(), key=tokenizer.token_to_id)
    (folder / "vocab.txt").write_text("".join(f"{token}\n" for token in tokens), encoding="utf-8")
    write_json(folder / "tokenizer_config.json", {"do_lower_case": False})
    return tokenizer


def roberta(folder: Path) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=300,
        special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    return saved(tokenizer, folder)


def train(**special_ids: int) -> bytes:
    def code_points(text: str) -> str:
        return " ".join(f"{ord(character):X}" for character in text)

    output = io.BytesIO()
    with tempfile.NamedTemporaryFile("w") as rules:
        rules.writelines(f"{code_points(old)}\t{code_points(new)}\n" for old, new in RULES.items())
        rules.flush()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(CORPUS),
            model_writer=output,
            vocab_size=70,
            hard_vocab_limit=False,
            normalization_rule_tsv=rules.name,
            minloglevel=2,
            **special_ids,
        )
    model = sentencepiece_model_pb2.ModelProto.FromString(output.getvalue())
    model.normalizer_spec.ClearField("normalization_rule_tsv")
    return bytes(model.SerializeToString())


def unigram(file: bytes, first: list[str], last: list[str]) -> Tokenizer:
    """The model in `file`, with `first` in place of its three special tokens and `last` after the rest."""
    model = sentencepiece_model_pb2.ModelProto.FromString(file)
    pieces = [(piece.piece, piece.score) for piece in model.pieces[3:]]
    vocab = [*((text, 0.0) for text in first), *pieces, *((text, 0.0) for text in last)]
    tokenizer = Tokenizer(models.Unigram(vocab, first.index("<unk>")))
    charsmap = normalizers.Precompiled(model.normalizer_spec.precompiled_charsmap)
    tokenizer.normalizer = normalizers.Sequence([charsmap, normalizers.Replace(Regex(" {2,}"), " ")])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.add_special_tokens([*first, *last])
    original = sentencepiece.SentencePieceProcessor(model_proto=file)
    for text in TEXTS:
        expected = [tokenizer.token_to_id(original.id_to_piece(index)) for index in original.encode(text)]
        assert tokenizer.encode(text).ids == expected, text
    return tokenizer


def t5(folder: Path) -> Tokenizer:
    file = train(pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    (folder / "spiece.model").write_bytes(file)
    write_json(folder / "tokenizer_config.json", {"extra_ids": 2})
    tokenizer = unigram(file, ["<pad>", "</s>", "<unk>"], ["<extra_id_1>", "<extra_id_0>"])
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", "$A </s> $B </s>", [("</s>", 1)])
    return tokenizer


def xlmr_tokenizer(file: bytes) -> Tokenizer:
    tokenizer = unigram(file, ["<s>", "<pad>", "</s>", "<unk>"], ["<mask>"])
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> </s> $B </s>", [("<s>", 0), ("</s>", 2)]
    )
    return tokenizer


def xlmr(folder: Path) -> Tokenizer:
    return saved(xlmr_tokenizer(train()), folder)


def xlmr_model(folder: Path) -> Tokenizer:
    file = train()
    (folder / "sentencepiece.bpe.model").write_bytes(file)
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "XLMRobertaTokenizer"})
    return xlmr_tokenizer(file)


def main() -> None:
    forms = {}
    for form in [bert, bert_cased, roberta, t5, xlmr, xlmr_model]:
        folder = HERE / form.__name__
        folder.mkdir(exist_ok=True)
        tokenizer = form(folder)
        forms[form.__name__] = {
            "ids": [tokenizer.encode(text).ids for text in TEXTS],
            "pair": tokenizer.encode(*PAIR).ids,
            "special": {token.content: index for index, token in tokenizer.get_added_tokens_decoder().items()},
        }
    write_json(HERE / "encoders.json", {"texts": TEXTS, "pair": PAIR, "forms": forms})


if __name__ == "__main__":
    main()
