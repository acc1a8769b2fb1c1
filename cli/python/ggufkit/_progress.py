"""Showing what a command is doing."""

from collections.abc import Callable
from dataclasses import dataclass

from tqdm.auto import tqdm


@dataclass(frozen=True)
class Progress:
    """A stage, such as `downloading`, `calibrating`, `writing` or `verifying`. Several can run at once."""

    stage: str
    subject: str
    done: int
    total: int
    unit: str
    is_over: bool


Watcher = bool | Callable[[Progress], None]


class Bars:
    """A bar for each running stage, in a terminal or a notebook."""

    def __init__(self) -> None:
        self._running: dict[tuple[str, str], tqdm] = {}

    def show(self, progress: Progress) -> None:
        key = (progress.stage, progress.subject)
        if key not in self._running:
            if progress.stage == "downloading" and not 0 < progress.done < progress.total:
                # A file that is cached, or small, needs no bar.
                return
            # Shares of the work mean nothing as numbers.
            layout = "{l_bar}{bar}| [{elapsed}<{remaining}]" if progress.unit == "shares" else None
            unit = "B" if progress.unit == "bytes" else f" {progress.unit}"
            self._running[key] = tqdm(desc=" ".join(key).strip(), unit=unit, unit_scale=True, bar_format=layout,
                                      leave=progress.stage != "downloading")
        bar = self._running[key]
        bar.total = progress.total
        bar.update(progress.done - bar.n)
        if progress.is_over:
            self._running.pop(key).close()

    def close(self) -> None:
        while self._running:
            self._running.popitem()[1].close()
