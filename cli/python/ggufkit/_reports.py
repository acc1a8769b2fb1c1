"""A command's JSON as objects. The annotations name the usual fields; the manual lists them all."""

from __future__ import annotations

from collections.abc import Iterator, KeysView
from typing import Any


def _as_objects(value: Any) -> Any:
    if isinstance(value, dict):
        return Report(value)
    return [_as_objects(item) for item in value] if isinstance(value, list) else value


class Report:
    """A JSON object whose fields are attributes. Items serve for other names, as in `metadata["general.name"]`."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self._json = fields
        vars(self).update((name, _as_objects(value)) for name, value in fields.items() if not hasattr(self, name))

    def as_dict(self) -> dict[str, Any]:
        """The fields, as `--json` prints them."""
        return self._json

    def __getitem__(self, name: str) -> Any:
        return _as_objects(self._json[name])

    def keys(self) -> KeysView[str]:
        return self._json.keys()

    def __iter__(self) -> Iterator[str]:
        return iter(self._json)

    def __len__(self) -> int:
        return len(self._json)

    def __contains__(self, name: str) -> bool:
        return name in self._json

    def __repr__(self) -> str:
        def short(value: Any) -> str:
            if isinstance(value, list):
                return f"[{len(value)} items]"
            return "..." if isinstance(value, dict) else repr(value)

        return f"{type(self).__name__}({', '.join(f'{name}={short(value)}' for name, value in self._json.items())})"


class File(Report):
    path: str
    size_bytes: int


class Judgement(File):
    """One model beside its reference. An embedding model has cosines in place of divergences."""

    bpw: float
    kld_mean: float
    kld_error: float
    same_top: float
    ppl: float
    ppl_ratio: float
    passed: bool


class Check(Report):
    model: str | None
    name: str
    status: str
    detail: str


class Verification(Report):
    passed: bool
    models: list[Judgement]
    checks: list[Check]


class Conversion(Report):
    """`verify` is there only if it was asked for."""

    source: str
    files: list[File]
    size_bytes: int
    parameters: int
    bpw: float
    warnings: list[str]
    seconds: float
    verify: Verification


class Conversions(Report):
    """Of several types or sizes."""

    source: str
    outputs: list[Conversion]
    verify: Verification


class Part(Report):
    kind: str
    tag: str | None
    files: list[File]
    kept: bool


class Release(Report):
    folder: str
    passed: bool
    recommended: str | None
    parts: list[Part]
    documents: list[File]
    seconds: float


class Inspection(File):
    """`metadata` and `tensors` are there only if they were asked for."""

    name: str | None
    architecture: str | None
    file_type: str | None
    parameters: int
    bpw: float
    context_length: int | None
    files: list[File]
    metadata: Report
    tensors: list[Report]


class Finding(Report):
    code: str
    severity: str
    message: str


class Validation(Report):
    valid: bool
    errors: int
    warnings: int
    findings: list[Finding]


class Fit(Report):
    """For a folder of several quants there are only `fits` and `models`."""

    fits: bool
    total_bytes: int
    max_context: int | None
    explanation: str | None
    arguments: list[str]
    models: list[Fit]
