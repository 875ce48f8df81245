"""Writing files so that each is either whole or absent."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vesselflow.errors import InputError
from vesselflow.io.formats import split_name

PARTIAL = ".vesselflow-partial-"


@contextmanager
def atomic_path(path: str | os.PathLike) -> Iterator[Path]:
    """Yields a temporary path with the same suffix, which replaces `path` on success. Makes the folder."""
    path = Path(path)
    partial = path.with_name(PARTIAL + secrets.token_hex(6) + (split_name(path)[1] or path.suffix))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        yield partial
        partial.replace(path)
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror or error}); free or change the folder") from error
    finally:
        with suppress(OSError):
            partial.unlink()
