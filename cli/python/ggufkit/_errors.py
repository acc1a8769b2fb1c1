"""Why a command did not finish."""

from ._reports import Report


class Error(Exception):
    """`message` names the cause, `advice` says what to do if it is known, and `kind` is that of the command's JSON."""

    def __init__(self, message: str, advice: str | None = None, kind: str = "other") -> None:
        super().__init__(f"{message}; {advice}" if advice else message)
        self.message = message
        self.advice = advice
        self.kind = kind


class UsageError(Error):
    """The arguments are wrong, or ask for what cannot be done."""


class InputOutputError(Error):
    """A file or a server could not be read or written."""


class CheckFailed(Error):
    """The work was done, and its result did not pass. `report` has the figures."""

    report: Report
