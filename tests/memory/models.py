"""The shapes of published models, with no weights and no tokenizer. Those named "-like" only resemble one."""

from collections.abc import Iterable
from dataclasses import dataclass, field

Setting = int | float | bool | str | list[int] | list[bool] | list[str]


@dataclass
class Model:
    """Settings, and tensors as (name, shape, type, layers). A tensor outside the layers has none."""

    settings: dict[str, Setting]
    width: int
    layers: range
    matrix_type: str
    tensors: list[tuple[str, list[int], str, list[int]]] = field(default_factory=list)

    def set(self, settings: dict[str, Setting]) -> None:
        self.settings |= {f"{self.settings['general.architecture']}.{key}": value for key, value in settings.items()}

    def add(self, names: str, *shape: int, kind: str = "", at: Iterable[int] | None = None, bias: bool = False) -> None:
        layers = list(self.layers if at is None else at)
        kind = kind or ("F32" if len(shape) == 1 else self.matrix_type if shape[0] % 256 == 0 else "Q8_0")
        for name in names.split():
            self.tensors.append((name if name in ("ssm_a", "ssm_d") or "." in name else f"{name}.weight",
                                 list(shape), kind, layers))
            if bias:
                self.tensors.append((f"{name}.bias", list(shape[1:] or shape), "F32", layers))

    def ends(self, vocabulary: int, tied: bool, kind: str = "", bias: bool = False) -> None:
        self.set({"vocab_size": vocabulary})
        self.add("token_embd" if tied else "token_embd output", self.width, vocabulary, kind=kind, at=[])
        self.add("output_norm", self.width, at=[], bias=bias)

    def heads(self, heads: int | list[int], kv_heads: int | list[int], size: int) -> None:
        self.set({"attention.head_count": heads, "attention.head_count_kv": kv_heads, "attention.key_length": size,
                  "attention.value_length": size, "rope.dimension_count": size})

    def attention(self, heads: int, kv_heads: int, size: int, bias: bool = False,
                  at: Iterable[int] | None = None, gated: bool = False) -> None:
        self.heads(heads, kv_heads, size)
        self.add("attn_q", self.width, heads * size * (1 + gated), bias=bias, at=at)
        self.add("attn_k attn_v", self.width, kv_heads * size, bias=bias, at=at)
        self.add("attn_output", heads * size, self.width, at=at)

    def feed_forward(self, inner: int, at: Iterable[int] | None = None, suffix: str = "") -> None:
        self.set({"expert_shared_feed_forward_length" if suffix else "feed_forward_length": inner})
        self.add(f"ffn_gate{suffix} ffn_up{suffix}", self.width, inner, at=at)
        self.add(f"ffn_down{suffix}", inner, self.width, at=at)

    def experts(self, count: int, used: int, inner: int, at: Iterable[int] | None = None, kind: str = "",
                bias: bool = False) -> None:
        self.set({"expert_count": count, "expert_used_count": used, "expert_feed_forward_length": inner,
                  "feed_forward_length": inner})
        self.add("ffn_gate_inp", self.width, count, kind="F32", at=at, bias=bias)
        self.add("ffn_gate_exps ffn_up_exps", self.width, inner, count, kind=kind, at=at, bias=bias)
        self.add("ffn_down_exps", inner, self.width, count, kind=kind, at=at, bias=bias)


def start(architecture: str, layers: int, width: int, context: int, norms: str = "attn_norm ffn_norm",
          kind: str = "Q4_K", bias: bool = False) -> Model:
    model = Model({"general.architecture": architecture, "tokenizer.ggml.model": "none"}, width, range(layers), kind)
    epsilon = "attention.layer_norm_epsilon" if bias else "attention.layer_norm_rms_epsilon"
    model.set({"block_count": layers, "embedding_length": width, "context_length": context, epsilon: 1e-5})
    model.add(norms, width, bias=bias)
    return model


def decoder(architecture: str, layers: int, width: int, context: int, heads: tuple[int, int, int], vocabulary: int,
            inner: int | tuple[int, int, int], tied: bool = True) -> Model:
    """`heads` is query heads, KV heads and their size; `inner` a width, or experts, those used and their width."""
    model = start(architecture, layers, width, context)
    model.ends(vocabulary, tied)
    model.attention(*heads, bias=architecture == "qwen2")
    if isinstance(inner, int):
        model.feed_forward(inner)
    else:
        model.experts(*inner)
    if architecture in ("qwen3", "qwen3moe", "gemma3"):
        model.add("attn_q_norm attn_k_norm", heads[2])
    if architecture.startswith("gemma"):
        model.add("post_attention_norm post_ffw_norm", width)
        model.set({"attention.sliding_window": 1024 if architecture == "gemma3" else 4096})
    if architecture.startswith("granite"):
        model.set({"logit_scale": 6.0, "embedding_scale": 12.0, "residual_scale": 0.22, "attention.scale": 0.015625})
    return model


def more_bits(layers: int) -> tuple[list[int], list[int]]:
    """The layers in which the _M presets raise some matrices to Q6_K, and the others."""
    eighth = layers // 8
    raised = [n for n in range(layers) if n < eighth or n >= 7 * layers // 8 or (n - eighth) % 3 == 2]
    return raised, [n for n in range(layers) if n not in raised]


def llama_3_2(layers: int, width: int, heads: int) -> Model:
    model, size = start("llama", layers, width, 131072), width // heads
    model.ends(128256, tied=True, kind="Q6_K")
    model.heads(heads, 8, size)
    model.set({"feed_forward_length": 8192})
    model.add("rope_freqs", size // 2, at=[])
    model.add("attn_q attn_output", width, width)
    model.add("attn_k", width, 8 * size)
    model.add("ffn_gate ffn_up", width, 8192)
    for kind, at in zip(("Q6_K", "Q4_K"), more_bits(layers), strict=True):
        model.add("attn_v", width, 8 * size, kind=kind, at=at)
        model.add("ffn_down", 8192, width, kind=kind, at=at)
    return model


def phi_3_mini() -> Model:
    model = start("phi3", 32, 3072, 131072, kind="Q5_K")
    model.set({"vocab_size": 32064, "feed_forward_length": 8192, "attention.sliding_window": 262144})
    model.heads(32, 32, 96)
    model.add("token_embd", 3072, 32064, at=[])
    model.add("output", 3072, 32064, kind="Q6_K", at=[])
    model.add("output_norm", 3072, at=[])
    model.add("attn_qkv", 3072, 9216, kind="Q6_K")
    model.add("attn_output", 3072, 3072)
    model.add("ffn_up", 3072, 16384)
    for kind, at in zip(("Q6_K", "Q5_K"), more_bits(32), strict=True):
        model.add("ffn_down", 8192, 3072, kind=kind, at=at)
    return model


def classic(architecture: str, layers: int, width: int, context: int, heads: int, vocabulary: int) -> Model:
    model = start(architecture, layers, width, context, bias=True)
    model.ends(vocabulary, tied=architecture == "gpt2", bias=True)
    model.set({"attention.head_count": heads, "feed_forward_length": 4 * width})
    model.add("attn_qkv", width, 3 * width, bias=True)
    model.add("attn_output", width, width, bias=True)
    model.add("ffn_up", width, 4 * width, bias=True)
    model.add("ffn_down", 4 * width, width, bias=True)
    if architecture == "gpt2":
        model.add("position_embd", width, context, kind="F32", at=[])
    else:
        model.set({"use_parallel_residual": True, "rope.dimension_count": width // heads // 4})
    return model


def gpt_oss(layers: int, experts: int) -> Model:
    model = start("gpt-oss", layers, 2880, 131072, "attn_norm post_attention_norm", "Q8_0")
    model.ends(201088, tied=False)
    model.attention(64, 8, 64, bias=True)
    model.add("attn_output.bias", 2880)
    model.add("attn_sinks", 64)
    model.experts(experts, 4, 2880, kind="MXFP4", bias=True)
    model.set({"attention.sliding_window": 128, "rope.scaling.type": "yarn", "rope.scaling.factor": 32.0,
               "rope.scaling.original_context_length": 4096})
    return model


def qwen_3_5(layers: int, width: int, kv_heads: int, inner: int | tuple[int, int, int], drafts: int = 0) -> Model:
    architecture = "qwen35" if isinstance(inner, int) else "qwen35moe"
    model = start(architecture, layers + drafts, width, 262144, "attn_norm post_attention_norm")
    recurrent = [n for n in range(layers) if n % 4 != 3]
    attending = [n for n in model.layers if n not in recurrent]
    model.ends(248320, tied=isinstance(inner, int))
    model.attention(16, kv_heads, 256, at=attending, gated=True)
    model.add("attn_q_norm attn_k_norm", 256, at=attending)
    model.set({"rope.dimension_count": 64, "rope.dimension_sections": [11, 11, 10, 0], "full_attention_interval": 4,
               "ssm.conv_kernel": 4, "ssm.state_size": 128, "ssm.group_count": 16, "ssm.time_step_rank": 32,
               "ssm.inner_size": 4096})
    model.add("attn_qkv", width, 8192, at=recurrent)
    model.add("attn_gate", width, 4096, at=recurrent)
    model.add("ssm_alpha ssm_beta", width, 32, at=recurrent)
    model.add("ssm_conv1d", 4, 8192, kind="F32", at=recurrent)
    model.add("ssm_dt.bias ssm_a", 32, at=recurrent)
    model.add("ssm_norm", 128, at=recurrent)
    model.add("ssm_out", 4096, width, at=recurrent)
    if isinstance(inner, int):
        model.feed_forward(inner)
    else:
        model.experts(*inner)
        model.feed_forward(inner[2], suffix="_shexp")
        model.add("ffn_gate_inp_shexp", width)
    if drafts:
        model.set({"nextn_predict_layers": drafts})
        model.add("nextn.eh_proj.weight", 2 * width, width, at=model.layers[layers:])
        model.add("nextn.enorm.weight nextn.hnorm.weight nextn.shared_head_norm.weight", width,
                  at=model.layers[layers:])
    return model


def deepseek_v2_lite() -> Model:
    model = start("deepseek2", 27, 2048, 163840)
    model.ends(102400, tied=False)
    model.add("attn_q", 2048, 16 * 192)
    model.add("attn_kv_a_mqa", 2048, 576)
    model.add("attn_kv_a_norm", 512)
    model.add("attn_k_b", 128, 512, 16)
    model.add("attn_v_b", 512, 128, 16)
    model.add("attn_output", 2048, 2048)
    model.experts(64, 6, 1408, at=range(1, 27))
    model.feed_forward(2816, at=range(1, 27), suffix="_shexp")
    model.feed_forward(10944, at=[0])
    model.heads(16, 1, 576)
    model.set({"attention.value_length": 512, "attention.key_length_mla": 192, "attention.value_length_mla": 128,
               "attention.kv_lora_rank": 512, "rope.dimension_count": 64, "leading_dense_block_count": 1,
               "expert_shared_count": 2, "expert_weights_scale": 1.0})
    return model


def granite_4_micro() -> Model:
    """Mamba-2 layers, with attention in every tenth."""
    model, attending = start("granitehybrid", 40, 2048, 1048576), [5, 15, 25, 35]
    recurrent = [n for n in model.layers if n not in attending]
    model.ends(100352, tied=True)
    model.attention(32, 8, 64, at=attending)
    model.heads(32, [8 * (n in attending) for n in model.layers], 64)
    model.feed_forward(8192)
    model.set({"ssm.conv_kernel": 4, "ssm.state_size": 128, "ssm.group_count": 1, "ssm.time_step_rank": 64,
               "ssm.inner_size": 4096})
    model.add("ssm_in", 2048, 8512, at=recurrent)
    model.add("ssm_conv1d", 4, 4352, kind="F32", at=recurrent, bias=True)
    model.add("ssm_dt.bias", 64, at=recurrent)
    model.add("ssm_a ssm_d", 1, 64, kind="F32", at=recurrent)
    model.add("ssm_norm", 4096, 1, kind="F32", at=recurrent)
    model.add("ssm_out", 4096, 2048, at=recurrent)
    return model


def lfm_2() -> Model:
    """Short convolutions in place of most attention layers."""
    model, attending = start("lfm2", 16, 2048, 128000), [2, 5, 8, 10, 12, 14]
    recurrent = [n for n in model.layers if n not in attending]
    model.add("token_embd", 2048, 65536, at=[])
    model.add("token_embd_norm", 2048, at=[])
    model.attention(32, 8, 64, at=attending)
    model.add("attn_q_norm attn_k_norm", 64, at=attending)
    model.heads(32, [8 * (n in attending) for n in model.layers], 64)
    model.feed_forward(8192)
    model.set({"vocab_size": 65536, "shortconv.l_cache": 3})
    model.add("shortconv.conv.weight", 3, 2048, kind="F32", at=recurrent)
    model.add("shortconv.in_proj.weight", 2048, 6144, at=recurrent)
    model.add("shortconv.out_proj.weight", 2048, 2048, at=recurrent)
    return model


def openelm() -> Model:
    """Head counts and feed-forward widths that grow with depth."""
    model = start("openelm", 16, 1280, 2048)
    kv_heads, inner = [3] * 5 + [4] * 7 + [5] * 4, [768 + 256 * n for n in range(16)]
    model.ends(32000, tied=True)
    model.heads([4 * count for count in kv_heads], kv_heads, 64)
    model.set({"feed_forward_length": inner})
    model.add("attn_q_norm attn_k_norm", 64)
    for n in model.layers:
        model.add("attn_qkv", 1280, 6 * kv_heads[n] * 64, at=[n])
        model.add("attn_output", 4 * kv_heads[n] * 64, 1280, at=[n])
        model.add("ffn_gate ffn_up", 1280, inner[n], at=[n])
        model.add("ffn_down", inner[n], 1280, at=[n])
    return model


def gemma_4() -> Model:
    """A listed sliding pattern, smaller heads in sliding layers, and last layers that reuse earlier caches."""
    model = start("gemma4", 30, 1536, 131072, "attn_norm ffn_norm post_attention_norm post_ffw_norm")
    slides = [n % 5 != 4 for n in model.layers]
    model.ends(262144, tied=True)
    for size in (256, 512):
        at = [n for n in model.layers if slides[n] == (size == 256)]
        model.attention(8, 1, size, at=at)
        model.add("attn_q_norm attn_k_norm", size, at=at)
    model.add("rope_freqs", 256, at=[])
    model.feed_forward(6144)
    model.set({"attention.sliding_window": 512, "attention.sliding_window_pattern": slides,
               "attention.key_length_swa": 256, "attention.value_length_swa": 256, "rope.dimension_count_swa": 256,
               "attention.shared_kv_layers": 15, "embedding_length_per_layer_input": 0})
    return model


MODELS = {
    "llama-3.2-3b": llama_3_2(28, 3072, 24),
    "llama-3.2-1b": llama_3_2(16, 2048, 32),
    "mixtral-8x7b": decoder("llama", 32, 4096, 32768, (32, 8, 128), 32000, (8, 2, 14336), tied=False),
    "gpt2": classic("gpt2", 12, 768, 1024, 12, 50257),
    "pythia-1.4b": classic("gptneox", 24, 2048, 2048, 16, 50304),
    "gpt-oss-120b": gpt_oss(36, 128),
    "phi-3-mini": phi_3_mini(),
    "qwen2.5-7b": decoder("qwen2", 28, 3584, 32768, (28, 4, 128), 152064, 18944, tied=False),
    "qwen3-0.6b": decoder("qwen3", 28, 1024, 40960, (16, 8, 128), 151936, 3072),
    "qwen3-30b-a3b": decoder("qwen3moe", 48, 2048, 40960, (32, 4, 128), 151936, (128, 8, 768), tied=False),
    "qwen3.5-2b-like": qwen_3_5(24, 2048, 2, 6144),
    "qwen3.5-4b": qwen_3_5(32, 2560, 4, 9216),
    "qwen3.5-35b-a3b": qwen_3_5(40, 2048, 2, (256, 8, 512), drafts=1),
    "gemma-3-4b": decoder("gemma3", 34, 2560, 131072, (8, 4, 256), 262144, 10240),
    "granite-3.1-2b": decoder("granite", 40, 2048, 131072, (32, 8, 64), 49155, 8192),
    "granite-3.1-1b-a400m": decoder("granitemoe", 24, 1024, 131072, (16, 8, 64), 49155, (32, 8, 512)),
    "gemma-2-9b": decoder("gemma2", 42, 3584, 8192, (16, 8, 256), 256000, 14336),
    "deepseek-v2-lite": deepseek_v2_lite(),
    "granite-4.0-h-micro": granite_4_micro(),
    "lfm2-1.2b": lfm_2(),
    "openelm-270m": openelm(),
    "gemma-4-like": gemma_4(),
}
