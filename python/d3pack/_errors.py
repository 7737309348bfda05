"""The exceptions, which carry the command line's messages and hints."""


class Error(Exception):
    """Anything that d3pack refuses or cannot do."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class InputError(Error, ValueError):
    """The arguments, the request or the bundle cannot be used."""


class MachineError(Error, RuntimeError):
    """The machine is in the way, as when FFmpeg or Core ML is missing."""
