"""The two ways in which a repair can fail."""


class InputError(ValueError):
    """The data or an option cannot be used. The message is one line and names the cause."""


class FitError(RuntimeError):
    """A fit gave numbers that are not finite."""
