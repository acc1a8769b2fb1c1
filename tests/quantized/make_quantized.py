"""Writes the quantized and pickled checkpoints in this folder, each with the library of its format.

Needs torch, transformers 5, compressed-tensors, bitsandbytes, mlx, mlx-lm, nvidia-modelopt, auto-gptq and autoawq.
No GPU is used, and the last three may be installed without their dependencies on transformers 4.

A case is one layer of a Llama, in NAME.safetensors; rest.safetensors completes it. cases.json has its config's
section, and for each matrix the GGUF type and the SHA-256 of the values that the library decodes. The library computes
in F32. For a matrix that no type of blocks holds, its result is then rounded to the float type.
"""

import hashlib
import importlib
import importlib.metadata
import importlib.util
import json
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

HERE = Path(__file__).parent
WIDTH, INNER, HEAD, TOKENS = 64, 128, 32, 384
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "vocab_size": TOKENS,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
# Each module's name in GGUF, and its shape.
MODULES = {
    "self_attn.q_proj": ("attn_q", WIDTH, WIDTH),
    "self_attn.k_proj": ("attn_k", HEAD, WIDTH),
    "self_attn.v_proj": ("attn_v", HEAD, WIDTH),
    "self_attn.o_proj": ("attn_output", WIDTH, WIDTH),
    "mlp.gate_proj": ("ffn_gate", INNER, WIDTH),
    "mlp.up_proj": ("ffn_up", INNER, WIDTH),
    "mlp.down_proj": ("ffn_down", WIDTH, INNER),
}
FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
LIBRARIES = ["torch", "compressed-tensors", "bitsandbytes", "mlx", "nvidia-modelopt", "auto-gptq", "autoawq"]


@dataclass
class Matrix:
    stored: dict[str, Tensor]
    values: Tensor
    # What multiplies the values of an NVFP4 matrix.
    factor: Tensor | None = None


Quantizer = Callable[[Tensor], Matrix]


def submodule(name: str) -> Any:
    """Imports a module without running the __init__ of its package, which needs transformers 4."""
    package = name.split(".")[0]
    if package not in sys.modules:
        spec = importlib.util.find_spec(package)
        assert spec and spec.submodule_search_locations, f"{package} is not installed"
        sys.modules[package] = types.ModuleType(package)
        sys.modules[package].__path__ = list(spec.submodule_search_locations)
    return importlib.import_module(name)


def grid(weight: Tensor, bits: int, group: int, symmetric: bool) -> tuple[torch.nn.Linear, Tensor, Tensor]:
    """A layer whose weights lie on a grid, with the grid's scales and zeros: what a packer is given."""
    rows, columns = weight.shape
    groups = weight.reshape(rows, -1, group)
    scales = (2 * groups.abs().amax(-1) / (2**bits - 1)).half().float()
    zeros = torch.full_like(scales, 2 ** (bits - 1)) if symmetric else torch.randint(1, 2**bits, scales.shape).float()
    codes = (groups / scales[..., None] + zeros[..., None]).round().clamp(0, 2**bits - 1)
    layer = torch.nn.Linear(columns, rows, bias=False)
    layer.weight.data = ((codes - zeros[..., None]) * scales[..., None]).reshape(rows, columns)
    return layer, scales, zeros


def gptq(weight: Tensor, bits: int, group: int, symmetric: bool, reorder: bool = False) -> Matrix:
    rows, columns = weight.shape
    layer, scales, zeros = grid(weight, bits, group, symmetric)
    order = torch.randperm(columns) if reorder else torch.arange(columns)
    layer.weight.data = layer.weight.data[:, order]
    linear = submodule("auto_gptq.nn_modules.qlinear.qlinear_cuda").QuantLinear
    packed = linear(bits, group, columns, rows, False, weight_dtype=torch.float32)
    packed.pack(layer, scales, zeros, (order // group).int())
    stored = {**packed.state_dict(), "scales": packed.scales.half()}
    return Matrix(stored, packed(torch.eye(columns)).T)


def awq(weight: Tensor, group: int) -> Matrix:
    layer, scales, zeros = grid(weight, 4, group, False)
    gemm = submodule("awq.modules.linear.gemm")
    packed = gemm.WQLinear_GEMM.from_linear(layer, 4, group, False, scales.T.contiguous(), zeros.T.contiguous())
    values = gemm.dequantize_gemm(packed.qweight, packed.qzeros, packed.scales.float(), 4, group)
    return Matrix(packed.state_dict(), values.T)


def compressed(weight: Tensor, form: str, dtype: torch.dtype = torch.bfloat16, **settings: Any) -> Matrix:
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
    from compressed_tensors.quantization.utils import calculate_qparams

    arguments = QuantizationArgs(**settings)
    scheme = QuantizationScheme(targets=["Linear"], weights=arguments)
    weight = weight.to(dtype)
    groups = weight.reshape(len(weight), -1, arguments.group_size or weight.shape[1])
    scales, zeros = calculate_qparams(groups.amin(-1), groups.amax(-1), arguments)
    compressor = BaseCompressor.get_value_from_registry(form)
    stored = compressor.compress({"weight": weight, "weight_scale": scales, "weight_zero_point": zeros}, scheme)
    return Matrix(stored, compressor.decompress({**stored, "weight_scale": scales.float()}, scheme)["weight"])


def compressed_nvfp4(weight: Tensor) -> Matrix:
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import preset_name_to_scheme
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    scheme = preset_name_to_scheme("NVFP4A16", ["Linear"])
    groups = weight.reshape(len(weight), -1, 16)
    divisor = generate_gparam(weight.min(), weight.max())
    scales, _ = calculate_qparams(groups.amin(-1), groups.amax(-1), scheme.weights, divisor)
    compressor = BaseCompressor.get_value_from_registry("nvfp4-pack-quantized")
    stored = compressor.compress({"weight": weight, "weight_scale": scales, "weight_global_scale": divisor}, scheme)
    values = compressor.decompress({**stored, "weight_global_scale": torch.ones(1)}, scheme)["weight"]
    return Matrix(stored, values, 1 / divisor)


def modelopt(weight: Tensor) -> Matrix:
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    codes, scales, factor = NVFP4QTensor.quantize(weight, 16)
    values = codes.dequantize(torch.float32, scale=scales, double_scale=torch.ones(()), block_sizes={-1: 16})
    stored = {"weight": codes._quantized_data, "weight_scale": scales, "weight_scale_2": factor}
    return Matrix({**stored, "input_scale": torch.ones(())}, values, factor)


def mlx(weight: Tensor, bits: int, group: int, dtype: str) -> Matrix:
    import mlx.core as mx

    source = mx.array(weight.numpy()).astype(mx.float16 if dtype == "F16" else mx.bfloat16)
    codes, scales, biases = mx.quantize(source, group, bits)
    scales, biases = scales.astype(mx.float32), biases.astype(mx.float32)
    values = mx.dequantize(codes, scales, biases, group, bits)
    codes, scales, biases, values = (torch.from_numpy(np.array(array)) for array in (codes, scales, biases, values))
    return Matrix({"weight": codes, "scales": scales.to(FLOATS[dtype]), "biases": biases.to(FLOATS[dtype])}, values)


def bitsandbytes_4(weight: Tensor, kind: str, nested: bool, dtype: str, storage: torch.dtype = torch.uint8) -> Matrix:
    import bitsandbytes as bnb

    settings = {"quant_type": kind, "compress_statistics": nested, "quant_storage": storage}
    layer = bnb.nn.Linear4bit(weight.shape[1], len(weight), bias=False, **settings)
    layer.weight = bnb.nn.Params4bit(weight.to(FLOATS[dtype]), module=layer, **settings)
    layer.to("cpu")
    stored = layer.state_dict()
    state = layer.weight.quant_state
    state.dtype = torch.float32
    # For one code of FP4 the kernels give -0, and the table that is saved has +0.
    return Matrix(stored, bnb.functional.dequantize_4bit(layer.weight.data, state) + 0.0)


def bitsandbytes_8(weight: Tensor) -> Matrix:
    import bitsandbytes as bnb

    layer = bnb.nn.Linear8bitLt(weight.shape[1], len(weight), bias=False, has_fp16_weights=False)
    layer.weight = bnb.nn.Int8Params(weight.half(), requires_grad=False)
    stored = layer.to("cpu").state_dict()
    return Matrix(stored, bnb.functional.int8_vectorwise_dequant(stored["weight"], stored["SCB"]))


def cases() -> dict[str, tuple[dict[str, Any], list[tuple[str, Quantizer]]]]:
    """Each case's config section, and the types and quantizers that its modules take in turn."""
    packed = partial(compressed, form="pack-quantized", strategy="group", group_size=32)
    mlx_forms = [("Q4_1", 4, 32), ("Q5_1", 5, 64), ("Q4_1", 3, 32), ("Q4_1", 2, 64), ("F16", 6, 32), ("F16", 8, 64)]
    mlx_own = {
        f"model.layers.0.{module}": {"bits": bits, "group_size": group}
        for module, (_, bits, group) in zip(MODULES, mlx_forms)
    }
    return {
        "gptq": (
            {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": True, "desc_act": False},
            [("Q4_0", partial(gptq, bits=4, group=group, symmetric=True)) for group in (32, 64)],
        ),
        "gptq-mixed": (
            {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": False, "desc_act": False},
            [
                ("Q5_0", partial(gptq, bits=4, group=32, symmetric=False)),
                ("Q8_0", partial(gptq, bits=8, group=32, symmetric=True)),
                ("F16", partial(gptq, bits=8, group=32, symmetric=False)),
                ("Q4_0", partial(gptq, bits=2, group=32, symmetric=False)),
                ("Q4_0", partial(gptq, bits=3, group=64, symmetric=True)),
                ("F16", partial(gptq, bits=4, group=16, symmetric=True)),
            ],
        ),
        "gptq-desc-act": (
            {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": False, "desc_act": True},
            [("F16", partial(gptq, bits=4, group=32, symmetric=False, reorder=True))],
        ),
        "awq": (
            {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm", "zero_point": True},
            [("Q5_0", partial(awq, group=group)) for group in (32, 64)],
        ),
        "compressed-packed": (
            {"quant_method": "compressed-tensors", "format": "pack-quantized"},
            [
                ("Q4_0", partial(packed, num_bits=4)),
                ("Q8_0", partial(packed, num_bits=8)),
                ("F32", partial(packed, num_bits=4, dtype=torch.float32)),
                ("Q5_0", partial(packed, num_bits=5)),
                ("Q5_0", partial(packed, num_bits=4, symmetric=False)),
                ("Q8_0", partial(packed, num_bits=6, symmetric=False)),
                ("Q4_0", partial(packed, num_bits=4, group_size=128, dtype=torch.float16)),
            ],
        ),
        "compressed-bytes": (
            {"quant_method": "compressed-tensors", "format": "int-quantized"},
            [
                ("Q8_0", partial(compressed, form="int-quantized", num_bits=8, strategy="channel")),
                ("BF16", partial(compressed, form="int-quantized", num_bits=8, strategy="channel", symmetric=False)),
            ],
        ),
        "compressed-nvfp4": (
            {"quant_method": "compressed-tensors", "format": "nvfp4-pack-quantized"},
            [("NVFP4", compressed_nvfp4)],
        ),
        "modelopt": ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, [("NVFP4", modelopt)]),
        "mlx": (
            {"bits": 4, "group_size": 64, "mode": "affine"},
            [("Q4_1", partial(mlx, bits=4, group=64, dtype="BF16"))],
        ),
        "mlx-mixed": (
            {"bits": 4, "group_size": 32, **mlx_own},
            [(ty, partial(mlx, bits=bits, group=group, dtype="F16")) for ty, bits, group in mlx_forms],
        ),
        "bitsandbytes-4": (
            {"quant_method": "bitsandbytes", "load_in_4bit": True},
            [
                ("BF16", partial(bitsandbytes_4, kind="nf4", nested=True, dtype="BF16")),
                ("F16", partial(bitsandbytes_4, kind="fp4", nested=False, dtype="F16")),
                ("F32", partial(bitsandbytes_4, kind="nf4", nested=True, dtype="F32", storage=torch.bfloat16)),
            ],
        ),
        "bitsandbytes-8": ({"quant_method": "bitsandbytes", "load_in_8bit": True}, [("F16", bitsandbytes_8)]),
    }


def record(ty: str, values: Tensor) -> list[str]:
    values = values.detach().to(FLOATS.get(ty, torch.float32)).float()
    if ty == "NVFP4":
        # The code of -0 is kept, and GGUF's readers give +0 for it.
        values = values + 0.0
    return [ty, hashlib.sha256(values.contiguous().numpy().tobytes()).hexdigest()]


def write_case(name: str, forms: list[tuple[str, Quantizer]]) -> dict[str, list[str]]:
    torch.manual_seed(0)
    tensors: dict[str, Tensor] = {}
    expected = {}
    for index, (module, (target, rows, columns)) in enumerate(MODULES.items()):
        ty, quantize = forms[index % len(forms)]
        matrix = quantize(0.1 * torch.randn(rows, columns))
        tensors |= {f"model.layers.0.{module}.{part}": data.contiguous() for part, data in matrix.stored.items()}
        values = matrix.values
        if target in ("attn_q", "attn_k"):
            # Llama's rope pairs the two halves of a head, and GGUF makes the pairs neighbours.
            values = values.reshape(-1, 2, HEAD // 2, columns).transpose(1, 2)
        expected[f"blk.0.{target}.weight"] = record(ty, values)
        if matrix.factor is not None:
            expected[f"blk.0.{target}.scale"] = record("F32", matrix.factor)
    save_file(tensors, HERE / f"{name}.safetensors")
    return expected


def write_rest() -> None:
    torch.manual_seed(0)
    norms = ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"]
    tensors = {f"model.{norm}.weight": 0.5 + torch.rand(WIDTH) for norm in norms}
    tensors["model.embed_tokens.weight"] = 0.1 * torch.randn(TOKENS, WIDTH)
    save_file({name: data.half() for name, data in tensors.items()}, HERE / "rest.safetensors")


def write_pickles() -> None:
    """The weights of twin.safetensors in each form that torch.save has, and files that must be refused."""
    from transformers import LlamaConfig, LlamaForCausalLM

    folder = HERE / "pickles"
    folder.mkdir(exist_ok=True)
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 6, "vocab_size": 16}
    model = LlamaForCausalLM(LlamaConfig(**{**CONFIG, **sizes})).half()
    model.model.norm.float().weight.data.uniform_()
    model.model.layers[0].mlp.up_proj.bfloat16()
    state = model.state_dict()
    (folder / "config.json").write_text(json.dumps({**CONFIG, **sizes}, indent=1) + "\n")
    save_file({name: data.clone() for name, data in state.items()}, folder / "twin.safetensors")

    torch.save(state, folder / "plain.bin")
    torch.save(state, folder / "legacy.bin", _use_new_zipfile_serialization=False)
    torch.save(dict(model.named_parameters()), folder / "parameters.bin", pickle_protocol=4)
    views = {name: data.T.contiguous().T if data.dim() == 2 else data.repeat(3)[8:16] for name, data in state.items()}
    torch.save(views, folder / "views.bin")
    for shard, in_layers in (("layers", True), ("ends", False)):
        part = {name: data for name, data in state.items() if ("layers" in name) == in_layers}
        torch.save(part, folder / f"{shard}.bin")
    awq_rest = load_file(HERE / "awq.safetensors") | load_file(HERE / "rest.safetensors")
    torch.save(awq_rest, folder / "awq.bin")

    torch.save(torch.nn.Linear(1, 1), folder / "module.bin")
    torch.save({"model": {"weight": torch.ones(1)}, "step": 1}, folder / "nested.bin")
    torch.save({"weight": torch.ones(4, 4)[::2, ::2]}, folder / "strided.bin")
    torch.save({"weight": torch.eye(2).to_sparse()}, folder / "sparse.bin")
    torch.save([torch.ones(1)], folder / "list.bin")


def main() -> None:
    write_rest()
    made = {name: {"section": it[0], "tensors": write_case(name, it[1])} for name, it in cases().items()}
    versions = {name: importlib.metadata.version(name) for name in LIBRARIES}
    document = {"versions": versions, "config": CONFIG, "cases": made}
    (HERE / "cases.json").write_text(json.dumps(document, indent=1) + "\n")
    write_pickles()


if __name__ == "__main__":
    main()
