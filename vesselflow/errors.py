"""The one error that users are meant to read."""


class InputError(ValueError):
    """A file, folder or option cannot be used. The message is one line: what, why, and the remedy."""
