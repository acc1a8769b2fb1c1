"""Prints the perplexities that the interop suite expects: transformers in f32, chunked as llama-perplexity does.

Usage: perplexities.py TEXT CHUNKS MODEL...
"""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

CONTEXT = 512


def running_perplexities(name: str, text: str, chunks: int) -> list[float]:
    """The perplexity after each chunk, over the second halves of the chunks. The model must add no BOS token."""
    ids = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids[0]
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    losses, half = [], CONTEXT // 2
    with torch.no_grad():
        for chunk in ids.split(CONTEXT)[:chunks]:
            losses.append(torch.nn.functional.cross_entropy(model(chunk[None]).logits[0, half:-1], chunk[half + 1 :]))
    return [torch.stack(losses[:count]).mean().exp().item() for count in range(1, chunks + 1)]


if __name__ == "__main__":
    for name in sys.argv[3:]:
        values = running_perplexities(name, Path(sys.argv[1]).read_text(encoding="utf-8"), int(sys.argv[2]))
        print(name, *(f"{value:.4f}" for value in values), flush=True)
