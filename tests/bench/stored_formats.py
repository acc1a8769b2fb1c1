"""Usage: stored_formats.py GGUFKIT FOLDER [LAYERS] [FORMAT...]

Times `convert` on each way of storing weights, beside `cp` of the larger of the checkpoint and the output. The model
has layers of Llama-3.1-8B's shape, with random codes. Needs torch, safetensors and GNU time.
"""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

WIDTH, INNER, GROUP, TOKENS = 4096, 14336, 128, 384
SHAPES = {
    "self_attn.q_proj": (WIDTH, WIDTH),
    "self_attn.k_proj": (WIDTH // 4, WIDTH),
    "self_attn.v_proj": (WIDTH // 4, WIDTH),
    "self_attn.o_proj": (WIDTH, WIDTH),
    "mlp.gate_proj": (INNER, WIDTH),
    "mlp.up_proj": (INNER, WIDTH),
    "mlp.down_proj": (WIDTH, INNER),
}
SECTIONS: dict[str, dict[str, Any] | None] = {
    "safetensors": None,
    "pickle": None,
    "gptq": {"quant_method": "gptq"},
    "gptq-desc-act": {"quant_method": "gptq"},
    "awq": {"quant_method": "awq"},
    "compressed-tensors": {"quant_method": "compressed-tensors", "format": "pack-quantized"},
    "nvfp4": {"quant_method": "modelopt", "quant_algo": "NVFP4"},
    "mlx": {"bits": 4, "group_size": 64},
    "bitsandbytes": {"quant_method": "bitsandbytes"},
}


def codes(rows: int, words: int) -> Tensor:
    return torch.randint(-(2**31), 2**31, (1, words), dtype=torch.int32).repeat(rows, 1)


def scales(*shape: int, dtype: torch.dtype = torch.float16) -> Tensor:
    return torch.full(shape, 2**-7).to(dtype)


def matrix(form: str, rows: int, columns: int) -> dict[str, Tensor]:
    groups = columns // GROUP
    if form.startswith("gptq"):
        order = torch.arange(columns) if form == "gptq" else torch.randperm(columns)
        zeros = torch.full((groups, rows // 8), 0x77777777, dtype=torch.int32)
        stored = {"qweight": codes(columns // 8, rows), "qzeros": zeros, "scales": scales(groups, rows)}
        return {**stored, "g_idx": (order // GROUP).int()}
    if form == "awq":
        stored = {"qweight": codes(columns, rows // 8), "qzeros": codes(groups, rows // 8)}
        return {**stored, "scales": scales(groups, rows)}
    packed = codes(rows, columns // 8)
    if form == "compressed-tensors":
        stored = {"weight_packed": packed, "weight_shape": torch.tensor([rows, columns])}
        return {**stored, "weight_scale": scales(rows, groups, dtype=torch.bfloat16)}
    if form == "nvfp4":
        stored = {"weight": packed.view(torch.uint8), "weight_scale_2": torch.ones(())}
        return {**stored, "weight_scale": scales(rows, columns // 16, dtype=torch.float8_e4m3fn)}
    if form == "mlx":
        stored = {part: scales(rows, columns // 64) for part in ("scales", "biases")}
        return {**stored, "weight": packed.view(torch.uint32)}
    if form == "bitsandbytes":
        state = json.dumps({"shape": [rows, columns], "dtype": "bfloat16", "blocksize": 64}).encode()
        return {
            "weight": packed.view(torch.uint8).reshape(-1, 1),
            "weight.absmax": scales(rows * columns // 64, dtype=torch.float32),
            "weight.quant_map": torch.linspace(-1, 1, 16),
            "weight.quant_state.bitsandbytes__nf4": torch.tensor(list(state), dtype=torch.uint8),
        }
    return {"weight": torch.randn(1, columns).half().repeat(rows, 1)}


def write_checkpoint(folder: Path, form: str, layers: int) -> Path:
    shutil.copytree(Path(__file__).parent.parent / "fixtures/llama", folder, ignore=shutil.ignore_patterns("model.*"))
    config = json.loads((folder / "config.json").read_text())
    config |= {"hidden_size": WIDTH, "intermediate_size": INNER, "num_hidden_layers": layers, "head_dim": 128}
    config |= {"num_attention_heads": 32, "num_key_value_heads": 8, "attention_bias": False, "mlp_bias": False}
    config |= {"tie_word_embeddings": True, "quantization_config": SECTIONS[form]}
    (folder / "config.json").write_text(json.dumps(config))
    tensors = {"model.embed_tokens.weight": scales(TOKENS, WIDTH), "model.norm.weight": scales(WIDTH)}
    for layer in (f"model.layers.{index}" for index in range(layers)):
        tensors |= {f"{layer}.{norm}_layernorm.weight": scales(WIDTH) for norm in ("input", "post_attention")}
        for module, shape in SHAPES.items():
            tensors |= {f"{layer}.{module}.{part}": data for part, data in matrix(form, *shape).items()}
    path = folder / ("pytorch_model.bin" if form == "pickle" else "model.safetensors")
    (torch.save if form == "pickle" else save_file)(tensors, path)
    return path


def measure(command: list[Any], output: Path) -> tuple[float, float, float]:
    """The seconds, the seconds of processor time and the peak megabytes of the quickest of three runs."""
    runs = []
    for _ in range(3):
        output.unlink(missing_ok=True)
        start = time.perf_counter()
        done = subprocess.run(["time", "-f", "%U %S %M", *command, output], capture_output=True, text=True, check=True)
        user, system, kibibytes = map(float, done.stderr.splitlines()[-1].split())
        runs.append((time.perf_counter() - start, user + system, kibibytes * 1024 / 1e6))
    return min(runs)


def main() -> None:
    ggufkit, parent, *rest = sys.argv[1:]
    print("| Format | Larger side | `convert` | Its processor time | `cp` | Its processor time | Peak memory |")
    print("|---|---|---|---|---|---|---|")
    for form in rest[1:] or SECTIONS:
        folder = Path(parent) / form
        weights = write_checkpoint(folder, form, int(rest[0]) if rest else 8)
        seconds, busy, peak = measure([ggufkit, "convert", folder, "-o"], folder / "out.gguf")
        larger = max(weights, folder / "out.gguf", key=lambda path: path.stat().st_size)
        copy, copy_busy, _ = measure(["cp", "--reflink=never", larger], folder / "copy")
        times = " | ".join(f"{figure:.2f} s" for figure in (seconds, busy, copy, copy_busy))
        print(f"| {form} | {larger.stat().st_size / 1e6:.0f} MB | {times} | {peak:.0f} MB |", flush=True)
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
