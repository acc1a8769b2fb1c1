"""Make the adapters in this folder with PEFT, for the tiny checkpoints in tests/fixtures.

Needs torch, transformers 5 and peft; run `python tests/adapters/make_adapters.py [NAME...]`.
Each expected.json holds:

  base        the fixture that the adapter is for
  converts    whether a LoRA file can express it; every one can be merged
  perplexity  of the fixture's text by llama-perplexity's procedure, from PEFT's forward pass with nothing merged
"""

import json
import math
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

HERE = Path(__file__).parent
FIXTURES = HERE.parent / "fixtures"
GPT2_MATRICES = ["c_attn", "c_proj", "c_fc"]
PATTERNS = {"rank_pattern": {"q_proj": 2, r"layers\.1\.mlp\.down_proj": 8}, "alpha_pattern": {"k_proj": 20}}

# A name, then its fixture and what differs from rank 4 and alpha 8 on every linear layer.
CONVERTIBLE: dict[str, tuple[str, dict[str, Any]]] = {
    "rope": ("llama", {}),
    "patterns": ("llama", PATTERNS),
    "rslora": ("llama", PATTERNS | {"use_rslora": True}),
    "embeddings": ("llama", {"target_modules": ["embed_tokens", "lm_head"]}),
    "transposed": ("gpt2", {"target_modules": GPT2_MATRICES, "fan_in_fan_out": True}),
    "fused": ("phi3", {}),
    "interleaved": ("gptneox", {}),
    "recurrent": ("qwen3next", {"target_modules": ["in_proj_qkvz", "in_proj_ba", "out_proj", "shared_expert_gate"]}),
    "tiled": ("qwen35", {}),
}
MERGEABLE: dict[str, tuple[str, dict[str, Any]]] = {
    "dora": ("llama", {"use_dora": True, "target_modules": ["embed_tokens", "q_proj", "k_proj", "down_proj"]}),
    "dora-transposed": ("gpt2", {"use_dora": True, "target_modules": GPT2_MATRICES, "fan_in_fan_out": True}),
    "tokens": ("llama", {"trainable_token_indices": {"embed_tokens": [261, 14, 223], "lm_head": [16, 71]}}),
    "tokens-tied": ("gpt2", {"trainable_token_indices": [259, 12, 221, 69], "target_modules": ["c_fc"]}),
}


def perplexity(model: torch.nn.Module, tokens: list[int], context: int) -> float:
    """Score the second half of each whole chunk."""
    chunks = torch.tensor(tokens[: len(tokens) // context * context]).view(-1, context)
    logits = model(chunks).logits[:, context // 2 : -1].double()
    targets = chunks[:, context // 2 + 1 :]
    return math.exp(torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten()).item())


def make(folder: Path, base: str, settings: dict[str, Any]) -> None:
    torch.manual_seed(0)
    loaded = AutoModelForCausalLM.from_pretrained(
        FIXTURES / base, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    )
    model = get_peft_model(loaded, LoraConfig(**{"r": 4, "lora_alpha": 8, "target_modules": "all-linear"} | settings))
    for name, parameter in model.named_parameters():
        if "lora_magnitude_vector" in name:
            parameter *= torch.empty_like(parameter).uniform_(0.5, 1.5)
        elif "trainable_tokens_delta" in name:
            parameter.normal_(std=0.5)
        elif ".lora_" in name:
            parameter.normal_(std=0.15)
    model.eval()

    shutil.rmtree(folder, ignore_errors=True)
    model.peft_config["default"].base_model_name_or_path = f"../../fixtures/{base}"
    model.save_pretrained(folder, save_embedding_layers=folder.name == "embeddings")
    (folder / "README.md").unlink()
    fixture = json.loads((FIXTURES / base / "expected.json").read_text())
    expected = {
        "base": base,
        "converts": folder.name not in MERGEABLE,
        "perplexity": perplexity(model, fixture["text_tokens"], fixture["context"]),
    }
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


def main() -> None:
    adapters = CONVERTIBLE | MERGEABLE
    with torch.no_grad():
        for name in sys.argv[1:] or adapters:
            make(HERE / name, *adapters[name])


if __name__ == "__main__":
    main()
