"""One function for each command."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar, overload

from ._errors import CheckFailed, UsageError
from ._process import AnyPath, Flag, run
from ._progress import Watcher
from ._reports import Conversion, Conversions, Fit, Inspection, Release, Report, Validation, Verification

Effort = Literal["normal", "high"]
Written = TypeVar("Written", bound=Report)


def _failures(value: Any) -> list[str]:
    """What a report says has failed, at any depth."""
    if isinstance(value, list):
        return [failure for item in value for failure in _failures(item)]
    if not isinstance(value, dict):
        return []
    if value.get("status") == "failed":
        return [f"{value['name']}: {value['detail']}"]
    if value.get("passed") is False and "path" in value:
        figures = [f"{name} is {value[name]:.3g}" for name in ("kld_mean", "cosine_min", "cosine_mean") if value.get(name)]
        return [f"{value['path']} failed its verification", *figures, *_failures(list(value.values()))]
    return [*map(str, value.get("failures", [])), *_failures(list(value.values()))]


def _passed(report: Written, passed: bool) -> Written:
    """A script must not go on to publish a file that failed."""
    if not passed:
        error = CheckFailed("; ".join(_failures(report.as_dict())) or "a check of the output failed", kind="check")
        error.report = report
        raise error
    return report


def chooses_types(flags: Mapping[str, Flag]) -> bool:
    """Whether one of these flags of `quantize` takes the place of a type."""
    return any(flags.get(name) for name in ("target_size", "target_bpw", "target_memory", "recipe_from"))


def convert(source: AnyPath, out: AnyPath, *, outtype: str | None = None, mmproj: bool = False, verify: bool = False,
            progress: Watcher = True, **flags: Flag) -> Conversion:
    """Turns a checkpoint, or a PEFT adapter, into a GGUF file. Without `outtype` it keeps the source's precision."""
    flags |= {"output": out, "outtype": outtype, "mmproj": mmproj, "verify": verify}
    fields, passed = run("convert", [source], flags, progress)
    return _passed(Conversion(fields), passed)


@overload
def quantize(source: AnyPath, out: AnyPath, type: str | None = None, *, verify: bool = False, calibrate: bool = False,
             effort: Effort | None = None, target_size: str | int | None = None, progress: Watcher = True,
             **flags: Flag) -> Conversion: ...


@overload
def quantize(source: AnyPath, out: AnyPath, type: list[str] | None = None, *, verify: bool = False,
             calibrate: bool = False, effort: Effort | None = None, target_size: list[str | int] | None = None,
             progress: Watcher = True, **flags: Flag) -> Conversions: ...


def quantize(source: AnyPath, out: AnyPath, type: str | list[str] | None = None, *, verify: bool = False,
             calibrate: bool = False, effort: Effort | None = None,
             target_size: str | int | list[str | int] | None = None, progress: Watcher = True,
             **flags: Flag) -> Conversion | Conversions:
    """Writes a model in a smaller `type`, or in the best types for `target_size`.

    With a list of either, `{type}` in `out` stands for each.
    """
    types = [type] if isinstance(type, str) else list(type or [])
    flags |= {"verify": verify, "calibrate": calibrate, "effort": effort, "target_size": target_size}
    if not types and not chooses_types(flags):
        raise UsageError("nothing chooses the output's types", "give a type such as Q4_K_M, or target_size", "usage")
    has_sizes = isinstance(target_size, (list, tuple))
    if isinstance(target_size, (list, tuple)) and len(target_size) == 1:
        # The command fills it in only for several.
        out = os.fspath(out).replace("{type}", str(target_size[0]))
    fields, passed = run("quantize", [source, out, *([",".join(types)] if types else [])], flags, progress)
    if "outputs" not in fields and (has_sizes or isinstance(type, (list, tuple))):
        fields = {**fields, "outputs": [fields]}
    return _passed(Conversions(fields) if "outputs" in fields else Conversion(fields), passed)


def release(source: AnyPath, folder: AnyPath, *, quants: Sequence[str] | None = None, upload: str | None = None,
            effort: Effort | None = None, progress: Watcher = True, **flags: Flag) -> Release:
    """Writes a whole repository: verified quants, a card and Ollama's files. `upload` is `hf://owner/repo`."""
    flags |= {"quants": quants, "upload": upload, "effort": effort}
    fields, passed = run("release", [source, folder], flags, progress)
    return _passed(Release(fields), passed)


def verify(models: AnyPath | Sequence[AnyPath], against: AnyPath, *, max_kld: float | None = None,
           progress: Watcher = True, **flags: Flag) -> Verification:
    """Compares one model or several with the one that they were made from. The answer is in `passed`."""
    operands = [models] if isinstance(models, (str, os.PathLike)) else models
    return Verification(run("verify", operands, flags | {"against": against, "max_kld": max_kld}, progress)[0])


def inspect(model: AnyPath, *, metadata: bool = False, tensors: bool | str = False, progress: Watcher = True,
            **flags: Flag) -> Inspection:
    """A model's summary. `tensors` may be a text that their names must contain."""
    return Inspection(run("inspect", [model], flags | {"metadata": metadata, "tensors": tensors}, progress)[0])


def validate(model: AnyPath, *, progress: Watcher = True, **flags: Flag) -> Validation:
    """Checks that a model is whole and that llama.cpp will load it. The answer is in `valid`."""
    return Validation(run("validate", [model], flags, progress)[0])


def fit(model: AnyPath, *further: AnyPath, memory: str | int | Sequence[str | int] | None = None,
        ctx_size: int | None = None, progress: Watcher = True, **flags: Flag) -> Fit:
    """Says whether a model fits under llama.cpp, with the `further` files that are loaded beside it.

    `memory` is that of each GPU, by default this machine's. The answer is in `fits`.
    """
    return Fit(run("fit", [model, *further], flags | {"memory": memory, "ctx_size": ctx_size}, progress)[0])
