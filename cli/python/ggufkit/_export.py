"""From a model in memory to a GGUF file."""

import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from ._commands import chooses_types, quantize
from ._errors import UsageError
from ._process import LOG, AnyPath
from ._reports import Conversion

ADAPTER_CONFIG = "adapter_config.json"
MERGE = "export the result of merge_and_unload()"
PLACEHOLDER = re.compile(r"[-_.]?\{(type|ftype|outtype)\}", re.IGNORECASE)


def _active_adapter(model: Any, saved: Path) -> Path | None:
    """The folder of the adapter that `model` runs with, if it has saved any."""
    if not any(saved.rglob(ADAPTER_CONFIG)):
        return None
    # PEFT has a list, and transformers a method.
    names = model.active_adapters() if callable(model.active_adapters) else model.active_adapters
    if len(names) != 1:
        raise UsageError(f"the model has {len(names)} active adapters", MERGE, "usage")
    # PEFT gives any adapter but the default one a folder of its own.
    own = saved / str(names[0])
    return own if own.is_dir() else saved


def _base_of(model: Any, adapter: Path) -> str:
    """The checkpoint that `model` was loaded from."""
    config = json.loads((adapter / ADAPTER_CONFIG).read_bytes())
    name = config.get("base_model_name_or_path") or ""
    if name and Path(name).is_dir():
        return name
    if name.count("/") != 1:
        raise UsageError(f"the adapter's base, {name!r}, is no folder and no owner/repo", f"give base=, or {MERGE}", "usage")
    # Recent versions of transformers forget the commit.
    revision = getattr(model.config, "_commit_hash", None) or config.get("revision")
    if revision:
        return f"hf://{name}@{revision}"
    LOG.warning("merging into the latest %s; if you trained on another revision, give base='hf://%s@REVISION'", name, name)
    return f"hf://{name}"


def export(model: Any, tokenizer: Any, out: AnyPath, type: str | None = None, *, base: AnyPath | None = None,
           **options: Any) -> Conversion:
    """Writes a transformers or PEFT `model` as a GGUF file, and leaves it as it is. `options` are those of `quantize`.

    Without a type or a target, the file is Q4_K_M. An adapter is merged into the checkpoint that the model was loaded
    from, or into `base`. The model is first saved to a temporary folder beside `out`.
    """
    if not all(hasattr(given, "save_pretrained") for given in (model, tokenizer)) or not hasattr(model, "config"):
        raise UsageError("export needs a model and then its tokenizer", "call export(model, tokenizer, out)", "usage")
    if type is None and not chooses_types(options):
        type = "Q4_K_M"
    beside = next(folder for folder in Path(out).absolute().parents if folder.is_dir())
    with tempfile.TemporaryDirectory(prefix=".ggufkit-", dir=beside) as scratch:
        # A model is named after its folder.
        saved = Path(scratch, Path(PLACEHOLDER.sub("", os.path.basename(out))).stem.lstrip(".") or "model")
        model.save_pretrained(saved)
        adapter = _active_adapter(model, saved)
        tokenizer.save_pretrained(adapter or saved)
        if adapter is not None:
            return quantize(base or _base_of(model, adapter), out, type, lora=adapter, **options)
        if base is not None:
            raise UsageError("the model has no adapter to merge into a base", "leave out base=", "usage")
        return quantize(saved, out, type, **options)
