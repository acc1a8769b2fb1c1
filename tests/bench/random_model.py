"""Models of published shapes with random weights, for hosts that cannot download one."""

import math
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "memory"))
from models import Model, gpt_oss, granite_4_micro, llama_3_2, qwen_3_5, start
from record import write_sparse

POOL = 1 << 25
# The large mixtures keep this many layers, so that they are quick to write.
LAYERS = 12


def gemma_4_26b() -> Model:
    norms = "attn_norm ffn_norm post_attention_norm post_ffw_norm pre_ffw_norm_2 post_ffw_norm_1 post_ffw_norm_2"
    model = start("gemma4", LAYERS, 2816, 262144, norms)
    sliding = [n for n in model.layers if n % 6 != 5]
    full = [n for n in model.layers if n not in sliding]
    model.ends(262144, tied=True)
    model.attention(16, 8, 256, at=sliding)
    model.add("attn_q_norm attn_k_norm", 256, at=sliding)
    # The keys of a full layer serve as its values.
    model.add("attn_q", 2816, 16 * 512, at=full)
    model.add("attn_k", 2816, 2 * 512, at=full)
    model.add("attn_output", 16 * 512, 2816, at=full)
    model.add("attn_q_norm attn_k_norm", 512, at=full)
    model.heads(16, [8 if n in sliding else 2 for n in model.layers], 512)
    model.add("rope_freqs", 256, at=[])
    model.add("ffn_gate_inp", 2816, 128, kind="F32")
    model.add("ffn_gate_inp.scale", 2816)
    model.add("ffn_gate_up_exps", 2816, 2 * 704, 128)
    model.add("ffn_down_exps", 704, 2816, 128)
    model.feed_forward(2112)
    model.set({"expert_count": 128, "expert_used_count": 8, "expert_feed_forward_length": 704,
               "attention.sliding_window": 1024, "attention.shared_kv_layers": 0,
               "attention.sliding_window_pattern": [n in sliding for n in model.layers],
               "attention.key_length_swa": 256, "attention.value_length_swa": 256, "rope.dimension_count_swa": 256,
               "embedding_length_per_layer_input": 0, "final_logit_softcapping": 30.0})
    return model


def llama_70b_layer() -> Model:
    model = start("llama", 1, 8192, 131072)
    model.ends(128256, tied=False)
    model.heads(64, 8, 128)
    model.set({"feed_forward_length": 28672})
    model.add("attn_q attn_output", 8192, 8192)
    model.add("attn_k attn_v", 8192, 1024)
    model.feed_forward(28672)
    return model


def glm_4_7_flash() -> Model:
    model = start("deepseek2", LAYERS, 2048, 202752)
    routed = model.layers[1:]
    model.ends(154880, tied=False)
    model.add("attn_q_a", 2048, 768)
    model.add("attn_q_a_norm", 768)
    model.add("attn_q_b", 768, 20 * 256)
    model.add("attn_kv_a_mqa", 2048, 576)
    model.add("attn_kv_a_norm", 512)
    model.add("attn_k_b", 192, 512, 20)
    model.add("attn_v_b", 512, 256, 20)
    model.add("attn_output", 20 * 256, 2048)
    model.experts(64, 4, 1536, at=routed)
    model.add("exp_probs_b.bias", 64, at=routed)
    model.feed_forward(1536, at=routed, suffix="_shexp")
    model.feed_forward(10240, at=[0])
    model.heads(20, 1, 576)
    model.set({"attention.value_length": 512, "attention.key_length_mla": 256, "attention.value_length_mla": 256,
               "attention.q_lora_rank": 768, "attention.kv_lora_rank": 512, "rope.dimension_count": 64,
               "leading_dense_block_count": 1, "expert_shared_count": 1, "expert_weights_scale": 1.8,
               "expert_weights_norm": True, "expert_gating_func": 2})
    return model


SHAPES = {
    "llama-3.2-3b": lambda: llama_3_2(28, 3072, 24),
    "llama-70b-layer": llama_70b_layer,
    "gpt-oss-20b": lambda: gpt_oss(24, 32),
    "gemma-4-26b-a4b": gemma_4_26b,
    "qwen3.5-35b-a3b": lambda: qwen_3_5(LAYERS, 2048, 2, (256, 8, 512)),
    "glm-4.7-flash": glm_4_7_flash,
    "granite-4.0-h-micro": granite_4_micro,
}


def add_byte_tokenizer(model: Model) -> None:
    """A token for each byte, and filler up to the vocabulary's size."""
    size = next(shape[1] for name, shape, _, _ in model.tensors if name == "token_embd.weight")
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = [chr(code) for code in [*plain, *range(256, 512 - len(plain))]] + ["th"]
    model.settings |= {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": tokens + [f"filler{index}" for index in range(len(tokens), size)],
        "tokenizer.ggml.merges": ["t h"],
        "tokenizer.ggml.bos_token_id": size - 1,
        "tokenizer.ggml.eos_token_id": size - 1,
    }


def usual_value(name: str) -> float:
    """Gains lie around one, and rates of decay are negative."""
    # Gemma 4 does not scale its scores. With gains of one, its attention is so sharp that rounding changes it.
    if name.endswith("attn_q_norm.weight"):
        return 1 / 16
    # Its router must tell experts apart, as a trained one does. If all weigh alike, a near tie decides the output.
    if name.endswith("ffn_gate_inp.scale"):
        return 100
    if name.endswith("post_ffw_norm_2.weight"):
        return 1 / 2
    if name.endswith("ssm_a"):
        return -1
    return int("norm" in name or "rope" in name or name.endswith(".scale"))


def write(shape_name: str, path: Path) -> None:
    """Matrices are F16, except that MXFP4 experts stay so."""
    model = SHAPES[shape_name]()
    add_byte_tokenizer(model)
    model.tensors = [(name, shape, kind if kind in ("F32", "MXFP4") else "F16", layers)
                     for name, shape, kind, layers in model.tensors]
    random = np.random.default_rng(1)
    normal = random.standard_normal(POOL, dtype=np.float32) * np.float32(0.01)
    blocks = random.integers(0, 256, (POOL // 8, 17), dtype=np.uint8)
    blocks[:, 0] = 119
    # Each pool is an array of blocks, with the weights in one.
    pools = {"F32": (normal, 1), "F16": (normal.astype(np.float16), 1), "MXFP4": (blocks, 32)}

    def fill(tensor: tuple[str, list[int], str, int]) -> None:
        name, shape, kind, position = tensor
        (pool, block_len), offsets = pools[kind], np.random.default_rng(position)
        left = math.prod(shape) // block_len
        with path.open("r+b") as file:
            file.seek(position)
            while left:
                count, start = min(left, len(pool) // 2), offsets.integers(len(pool) // 2)
                values = pool[start:start + count]
                centre = usual_value(name)
                file.write((values + centre if centre else values).data)
                left -= count

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(fill, write_sparse(model, path)))


if __name__ == "__main__":
    write(sys.argv[1], Path(sys.argv[2]))
