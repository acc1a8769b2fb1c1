"""From a model in memory to a GGUF file."""

import json
import tempfile
from pathlib import Path
from typing import Any

from ._commands import quantize
from ._errors import UsageError
from ._process import AnyPath
from ._reports import Conversion

ADAPTER_CONFIG = "adapter_config.json"


def _active_adapter(model: Any) -> str | None:
    """The name of the adapter that `model` runs with, if it has any."""
    if not getattr(model, "peft_config", None):
        return None
    # PEFT has a list, and transformers a method.
    names = model.active_adapters() if callable(model.active_adapters) else model.active_adapters
    if len(names) != 1:
        raise UsageError(f"the model has {len(names)} active adapters", "export the result of merge_and_unload()", "usage")
    return str(names[0])


def _base_of(model: Any, adapter: Path) -> str:
    """The checkpoint that `model` was loaded from."""
    name = json.loads((adapter / ADAPTER_CONFIG).read_bytes()).get("base_model_name_or_path")
    if not name:
        raise UsageError("the adapter names no base model", "give base=, or export the result of merge_and_unload()", "usage")
    if Path(name).is_dir():
        return str(name)
    commit = getattr(model.config, "_commit_hash", None)
    return f"hf://{name}@{commit}" if commit else f"hf://{name}"


def export(model: Any, tokenizer: Any, out: AnyPath, type: str | None = "Q4_K_M", *, base: AnyPath | None = None,
           **options: Any) -> Conversion:
    """Writes a transformers or PEFT `model` as a GGUF file, and leaves it as it is. `options` are those of `quantize`.

    An adapter is merged into the checkpoint that the model was loaded from, or into `base`. The model is first saved
    to a temporary folder beside `out`.
    """
    name = _active_adapter(model)
    Path(out).parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".ggufkit-", dir=Path(out).parent) as scratch:
        # A model is named after its folder, and PEFT gives any adapter but the default one a folder within.
        saved = Path(scratch, Path(out).stem)
        model.save_pretrained(saved)
        if name is not None and (saved / name).is_dir():
            saved /= name
        tokenizer.save_pretrained(saved)
        if name is None:
            return quantize(saved, out, type, **options)
        return quantize(base or _base_of(model, saved), out, type, lora=saved, **options)
