"""The one error that users are meant to read."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

_UNREADABLE = (
    *(ValueError, TypeError, AttributeError, LookupError, ArithmeticError, RecursionError),
    *(OSError, EOFError, struct.error, zlib.error),
)


class MVEditError(Exception):
    """Something the user can put right. The message names the cause and the fix."""


@contextmanager
def parsing(what: object) -> Iterator[None]:
    """Blame the file, or the part of one, for whatever goes wrong while it is read."""
    try:
        yield
    except KeyError as error:
        raise MVEditError(f"{what} has no {error}.") from error
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise MVEditError(f"{what} cannot be opened: {error.strerror}.") from error
    except _UNREADABLE as error:
        raise MVEditError(f"{what} is damaged or not valid: {str(error)[:300]}") from error
