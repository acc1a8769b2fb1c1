"""Make the tiny random multimodal checkpoints in this folder, one for each type of projector.

Needs torch and transformers 5; run `python tests/projectors/make_projectors.py [NAME...]`, and then
record_projectors.py.
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForImageTextToText, AutoTokenizer

HERE = Path(__file__).parent
# The tokens that go around an image or a sound.
MARKERS = {
    "idefics3": ["<image>", "<fake_token_around_image>", "<global-img>", "\n\n"],
    "gemma3": ["<start_of_image>", "<end_of_image>"],
    "lfm2": ["<|image_start|>", "<|image_end|>", "<|img_thumbnail|>"],
    "pixtral": ["[IMG]", "[IMG_BREAK]", "[IMG_END]"],
    "qwen2vl": ["<|vision_start|>", "<|vision_end|>"],
    "qwen25vl": ["<|vision_start|>", "<|vision_end|>"],
    "qwen3vl": ["<|vision_start|>", "<|vision_end|>"],
    "gemma4": ["<|image>", "<image|>", "<|audio>", "<audio|>"],
}
TEXT = {
    "vocab_size": 390,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
BOTH_KINDS = {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"], "head_dim": 16}
MROPE = {"rope_type": "default", "rope_theta": 500.0, "mrope_section": [2, 3, 3]}
# Rows of 48 hold no whole blocks of Q8_0, like the rows of 4,304 in SigLIP. llama.cpp's converter needs three layers.
TOWER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3, "num_attention_heads": 2}
QWEN_TOWER = {"depth": 3, "num_heads": 2, "patch_size": 4}
MERGED_TOWER = QWEN_TOWER | {"hidden_size": 32, "intermediate_size": 48, "out_hidden_size": 32}
PREPROCESSOR = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.25, 0.3]}

# The model type, its config, and the preprocessor's.
MODELS: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "idefics3": (
        "idefics3",
        {
            "text_config": TEXT | {"model_type": "llama"},
            "vision_config": TOWER | {"image_size": 32, "patch_size": 4},
            "scale_factor": 2,
            "pad_token_id": 0,
        },
        PREPROCESSOR | {"size": {"longest_edge": 64}},
    ),
    "gemma3": (
        "gemma3",
        {
            "text_config": TEXT | BOTH_KINDS | {"query_pre_attn_scalar": 16},
            "vision_config": TOWER | {"image_size": 32, "patch_size": 4, "vision_use_head": False},
            "mm_tokens_per_image": 16,
        },
        PREPROCESSOR | {"image_seq_length": 16},
    ),
    "lfm2": (
        "lfm2_vl",
        {
            "text_config": TEXT
            | {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
            "vision_config": TOWER | {"patch_size": 16, "num_patches": 16, "vision_use_head": False},
            "projector_hidden_size": 64,
        },
        PREPROCESSOR,
    ),
    "pixtral": (
        "mistral3",
        {
            "text_config": TEXT | {"model_type": "mistral", "head_dim": 16, "sliding_window": None},
            "vision_config": TOWER | {"image_size": 64, "patch_size": 4, "hidden_act": "silu"},
        },
        PREPROCESSOR,
    ),
    "qwen2vl": (
        "qwen2_vl",
        {
            "text_config": TEXT | {"rope_parameters": MROPE},
            "vision_config": QWEN_TOWER | {"embed_dim": 16, "mlp_ratio": 4, "hidden_size": 32},
        },
        PREPROCESSOR,
    ),
    "qwen25vl": (
        "qwen2_5_vl",
        {
            "text_config": TEXT | {"rope_parameters": MROPE},
            "vision_config": MERGED_TOWER | {"fullatt_block_indexes": [1]},
        },
        PREPROCESSOR,
    ),
    "qwen3vl": (
        "qwen3_vl",
        {
            "text_config": TEXT
            | {"num_hidden_layers": 2, "head_dim": 16, "rope_parameters": MROPE | {"mrope_interleaved": True}},
            "vision_config": MERGED_TOWER | {"num_position_embeddings": 16, "deepstack_visual_indexes": [1]},
        },
        PREPROCESSOR,
    ),
    "gemma4": (
        "gemma4",
        {
            "text_config": TEXT | BOTH_KINDS | {"global_head_dim": 32, "hidden_size_per_layer_input": 0},
            "vision_config": TOWER
            | {
                "num_key_value_heads": 2,
                "head_dim": 16,
                "patch_size": 4,
                "position_embedding_size": 96,
                "use_clipped_linears": True,
                "standardize": True,
            },
            "audio_config": {
                "hidden_size": 32,
                "num_hidden_layers": 1,
                "num_attention_heads": 2,
                "subsampling_conv_channels": [128, 4],
                "output_proj_dims": 32,
            },
        },
        {"image_mean": [0.0, 0.0, 0.0], "image_std": [1.0, 1.0, 1.0]},
    ),
}


def randomise(model: torch.nn.Module) -> None:
    """Gives every tensor values of its own, so that no two can be swapped unnoticed."""
    for name, tensor in model.state_dict().items():
        if name.endswith(("_min", "_max")):
            tensor.uniform_(3.0, 6.0).mul_(-1 if name.endswith("_min") else 1)
        elif tensor.ndim <= 1 and not name.endswith("bias"):
            tensor.uniform_(0.5, 1.5)
        else:
            tensor.normal_(0.0, 0.1)


def use_published_names(path: Path) -> None:
    """transformers 5 saves SigLIP without the `vision_model` that published checkpoints have."""
    tensors = {name.replace("tower.", "tower.vision_model."): tensor for name, tensor in load_file(path).items()}
    save_file(tensors, path, {"format": "pt"})


def make(name: str) -> None:
    model_type, settings, preprocessor = MODELS[name]
    folder = HERE / name
    shutil.rmtree(folder, ignore_errors=True)
    torch.manual_seed(0)
    model = AutoModelForImageTextToText.from_config(AutoConfig.for_model(model_type, **settings))
    randomise(model)
    model.to(torch.bfloat16).save_pretrained(folder)
    if name in ("gemma3", "lfm2"):
        use_published_names(folder / "model.safetensors")
    (folder / "generation_config.json").unlink()
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor) + "\n")
    tokenizer = AutoTokenizer.from_pretrained(HERE.parent / "fixtures" / "llama")
    tokenizer.add_tokens(MARKERS[name], special_tokens=True)
    tokenizer.save_pretrained(folder)
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"), pretty=False)


if __name__ == "__main__":
    for chosen in sys.argv[1:] or MODELS:
        make(chosen)
