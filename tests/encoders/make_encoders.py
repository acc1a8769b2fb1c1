"""Make the tiny random embedding models and rerankers in this folder, and what transformers computes from them.

Needs torch, transformers 5 and tokenizers 0.x; run `python tests/encoders/make_encoders.py [NAME...]`.
Each expected.json holds `texts`, perhaps a `query`, each text's `tokens`, and its `results`: the pooled vector
before it is normalised, or a reranker's scores. Like llama.cpp, this gives every token the first token type.
"""

# tokenizers 1.0, which may be the one that mypy sees, lacks the training interface used here.
# mypy: disable-error-code="attr-defined"

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

HERE = Path(__file__).parent
SAMPLE = json.loads((HERE.parent / "fixtures/llama/expected.json").read_text())["text"]
# The last is long enough for windows, and for T5's farthest distances.
TEXTS = ["The ferry left the harbour.", "She had kept the book for 31 years", " ".join(SAMPLE[:640].split())]
QUERY = "When did the ferry leave?"
PROMPT = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n<Instruct>: Given a web '
    "search query, retrieve relevant passages that answer the query\n<Query>: {query}\n<Document>: {document}"
    "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
)

SIZES: dict[str, Any] = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 1024,
}
BERT = SIZES | {"hidden_act": "gelu_new", "max_position_embeddings": 512}
DISTILBERT = {"dim": 32, "hidden_dim": 64, "n_layers": 2, "n_heads": 2, "activation": "gelu_new"}
MODERN = SIZES | {
    "num_hidden_layers": 4,
    "local_attention": 16,
    "hidden_activation": "gelu_new",
    "classifier_pooling": "mean",
    "pad_token_id": 1,
    "bos_token_id": 0,
    "cls_token_id": 0,
    "eos_token_id": 2,
    "sep_token_id": 2,
}
GROUPED = SIZES | {"num_key_value_heads": 1, "head_dim": 32, "tie_word_embeddings": True}
GEMMA = GROUPED | {
    "num_hidden_layers": 6,
    "sliding_window": 16,
    "query_pre_attn_scalar": 32,
    "use_bidirectional_attention": True,
    "bos_token_id": 0,
    "eos_token_id": 2,
}
T5 = {"d_model": 32, "d_ff": 64, "d_kv": 16, "num_heads": 4, "num_layers": 2, "decoder_start_token_id": 0}

# The class, its settings, the kind of tokenizer and the pooling.
MODELS: dict[str, tuple[str, dict[str, Any], str, str]] = {
    "bert": ("BertModel", BERT, "wordpiece", "mean"),
    "bert-reranker": ("BertForSequenceClassification", BERT | {"num_labels": 1}, "wordpiece", "rank"),
    "distilbert": ("DistilBertForMaskedLM", DISTILBERT, "wordpiece", "cls"),
    "roberta": ("RobertaForMaskedLM", BERT | {"type_vocab_size": 1}, "roberta", "mean"),
    "xlm-r-reranker": ("XLMRobertaForSequenceClassification", BERT | {"num_labels": 2}, "xlm-r", "rank"),
    "nomic-bert": ("NomicBertModel", SIZES, "wordpiece", "mean"),
    "modern-bert": ("ModernBertModel", MODERN, "modern", "cls"),
    "modern-reranker": ("ModernBertForSequenceClassification", MODERN | {"num_labels": 1}, "modern", "rank"),
    "gemma-embedding": ("Gemma3TextModel", GEMMA, "modern", "mean"),
    "qwen3-embedding": ("Qwen3ForCausalLM", GROUPED, "qwen", "lasttoken"),
    "qwen3-reranker": ("Qwen3ForCausalLM", GROUPED, "qwen", "rank"),
    "qwen3-classifier": ("Qwen3ForSequenceClassification", GROUPED | {"num_labels": 1}, "qwen", "rank"),
    "t5": ("T5ForConditionalGeneration", T5 | {"num_decoder_layers": 1}, "t5", ""),
    "t5encoder": ("T5EncoderModel", T5 | {"feed_forward_proj": "gated-gelu"}, "t5", "mean"),
}


def frame(first: str | None, last: str, special: list[str]) -> Any:
    single = f"{first or ''} $A {last}".strip()
    marks = [(token, special.index(token)) for token in {first or last, last}]
    return processors.TemplateProcessing(single=single, pair=f"{single} $B {last}", special_tokens=marks)


def make_tokenizer(kind: str, ranks: bool) -> Any:
    corpus = [SAMPLE, QUERY]
    if kind == "wordpiece":
        special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
        tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.train_from_iterator(corpus, trainers.WordPieceTrainer(vocab_size=200, special_tokens=special))
        return transformers.BertTokenizer(vocab=tokenizer.get_vocab())
    if kind in ("t5", "xlm-r"):
        special = ["<pad>", "</s>", "<unk>"] if kind == "t5" else ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        tokenizer = Tokenizer(models.Unigram())
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        trainer = trainers.UnigramTrainer(vocab_size=200, special_tokens=special, unk_token="<unk>")
        tokenizer.train_from_iterator([" ".join(text.split()) for text in corpus], trainer)
        pieces = [tuple(piece) for piece in json.loads(tokenizer.to_str())["model"]["vocab"]]
        if kind == "t5":
            return transformers.T5Tokenizer(vocab=pieces, extra_ids=0)
        return transformers.XLMRobertaTokenizer(vocab=pieces)

    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    if kind == "qwen":
        special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    merger = trainers.BpeTrainer(vocab_size=384, special_tokens=special, initial_alphabet=alphabet)
    tokenizer.train_from_iterator(corpus + ["yes", "no"] * 50, merger)
    if kind == "roberta":
        merges = [tuple(merge) for merge in json.loads(tokenizer.to_str())["model"]["merges"]]
        return transformers.RobertaTokenizer(vocab=tokenizer.get_vocab(), merges=merges)
    if kind == "qwen":
        if not ranks:
            tokenizer.post_processor = frame(None, special[0], special)
        names = {"eos_token": special[0], "pad_token": special[0]}
    else:
        tokenizer.post_processor = frame("<s>", "</s>", special)
        names = {"cls_token": "<s>", "sep_token": "</s>", "pad_token": "<pad>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **names)


def write_json(path: Path, value: Any) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value) + "\n")


def write_modules(folder: Path, pooling: str) -> torch.Tensor:
    """Write sentence-transformers' files, and give the product of the dense modules."""
    flag = {"mean": "mean_tokens", "cls": "cls_token"}.get(pooling, pooling)
    write_json(folder / "1_Pooling/config.json", {f"pooling_mode_{flag}": True, "pooling_mode_max_tokens": False})
    modules = [("", "Transformer"), ("1_Pooling", "Pooling")]
    product = torch.eye(32)
    if folder.name == "gemma-embedding":
        for home, shape in [("2_Dense", (64, 32)), ("3_Dense", (32, 64))]:
            weight = 0.2 * torch.randn(shape)
            config = {"bias": False, "activation_function": "torch.nn.modules.linear.Identity"}
            write_json(folder / home / "config.json", config)
            save_file({"linear.weight": weight}, folder / home / "model.safetensors")
            modules.append((home, "Dense"))
            product = weight @ product
    listed = [{"path": home, "type": f"sentence_transformers.models.{kind}"} for home, kind in modules]
    write_json(folder / "modules.json", listed)
    return product


def scores(model: Any, tokenizer: Any, ids: torch.Tensor) -> torch.Tensor:
    logits = model(ids).logits[0]
    if model.config.model_type != "qwen3":
        return logits
    if logits.dim() == 1:
        return torch.cat([logits.sigmoid(), 1 - logits.sigmoid()])
    return logits[-1, tokenizer.convert_tokens_to_ids(["yes", "no"])].softmax(0)


def make(folder: Path, name: str, settings: dict[str, Any], kind: str, pooling: str) -> None:
    torch.manual_seed(0)
    shutil.rmtree(folder, ignore_errors=True)
    make_tokenizer(kind, pooling == "rank").save_pretrained(folder)
    loader = getattr(transformers, name)
    size = len(Tokenizer.from_file(str(folder / "tokenizer.json")).get_vocab())
    model = loader(loader.config_class(vocab_size=size, **settings))
    for key, parameter in model.named_parameters():
        is_gain = parameter.dim() == 1 and key.endswith("weight") and not name.startswith("Gemma")
        parameter.normal_(mean=float(is_gain), std=1.0 if "relative" in key else 0.2)
    model.to(torch.bfloat16).save_pretrained(folder)
    model = loader.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    expected: dict[str, Any] = {"texts": TEXTS}
    if pooling == "rank":
        prompts = [PROMPT.format(query=QUERY, document=text) for text in TEXTS]
        pairs = tokenizer(prompts, add_special_tokens=False) if kind == "qwen" else tokenizer([QUERY] * 3, TEXTS)
        tokens = pairs.input_ids
        results = [scores(model, tokenizer, torch.tensor([ids])) for ids in tokens]
        expected["query"] = QUERY
        if name == "Qwen3ForCausalLM":
            (folder / "README.md").write_text("---\npipeline_tag: text-ranking\n---\n")
    else:
        dense = write_modules(folder, pooling) if pooling else torch.eye(32)
        tokens = tokenizer(TEXTS).input_ids
        body = model.encoder if kind == "t5" else model.base_model
        states = [body(torch.tensor([ids])).last_hidden_state[0] for ids in tokens]
        results = [dense @ {"cls": each[0], "lasttoken": each[-1]}.get(pooling, each.mean(0)) for each in states]
    rounded = [[round(value, 6) for value in result.tolist()] for result in results]
    write_json(folder / "expected.json", expected | {"tokens": tokens, "results": rounded})


if __name__ == "__main__":
    with torch.no_grad():
        for chosen in sys.argv[1:] or MODELS:
            make(HERE / chosen, *MODELS[chosen])
