"""Record PyTorch's gradients for the checkpoints in tests/fixtures.

Needs torch and transformers 5; run `python tests/gradients/make_gradients.py [NAME...]`.
The loss is the summed cross-entropy of each of a fixture's `tokens` with the token that follows it in its text.
NAME.f32 holds the gradient of the first layer's input, token after token, as little-endian floats.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, AutoModelForPreTraining
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

HERE = Path(__file__).parent
FIXTURES = HERE.parent / "fixtures"


def load(folder: Path) -> torch.nn.Module:
    config = AutoConfig.from_pretrained(folder)
    loader: Any = AutoModelForImageTextToText if hasattr(config, "vision_config") else AutoModelForCausalLM
    if config.model_type == "mistral4":
        loader = AutoModelForPreTraining
    options = {"dtype": torch.float32, "attn_implementation": "eager", "experts_implementation": "eager"}
    if not hasattr(config, "quantization_config"):
        return loader.from_pretrained(folder, **options)

    del config.quantization_config
    tensors = load_file(folder / "model.safetensors")
    for name in [name.removesuffix("_blocks") for name in tensors if name.endswith("_blocks")]:
        packed = tensors.pop(f"{name}_blocks"), tensors.pop(f"{name}_scales")
        tensors[name] = convert_moe_packed_tensors(*packed, dtype=torch.float32)
    model = loader.from_config(config, **options)
    model.load_state_dict(tensors)
    return model.eval()


def gradients(folder: Path) -> torch.Tensor:
    model = load(folder)
    expected = json.loads((folder / "expected.json").read_text())
    tokens = expected["tokens"]
    names = (name for name, _ in model.named_modules() if name.endswith(("layers.0", ".h.0")) and ".vis" not in name)
    inputs = []
    model.get_submodule(next(names)).register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))
    logits = model(torch.tensor([tokens]), use_cache=False).logits[0]
    labels = torch.tensor(expected["text_tokens"][1 : len(tokens) + 1])
    (gradient,) = torch.autograd.grad(torch.nn.functional.cross_entropy(logits, labels, reduction="sum"), inputs[0])
    # Where a layer takes several streams, each starts as a copy of the embedding.
    return gradient.reshape(len(tokens), -1, gradient.shape[-1]).sum(1)


def main() -> None:
    for name in sys.argv[1:] or sorted(folder.name for folder in FIXTURES.iterdir() if folder.is_dir()):
        gradients(FIXTURES / name).numpy().astype("<f4").tofile(HERE / f"{name}.f32")


if __name__ == "__main__":
    main()
