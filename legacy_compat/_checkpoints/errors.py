"""The error for a file that cannot be loaded, and safe ways to quote a file."""

from collections.abc import Iterator
from contextlib import contextmanager


class CheckpointError(ValueError):
    """A checkpoint is damaged, is past a limit, or is not a checkpoint at all."""

    __module__ = "legacy_compat"


class Truncated(CheckpointError):
    """The file ends too soon."""


class Damaged(CheckpointError):
    """The file does not follow its format."""


def damaged(cause: str) -> CheckpointError:
    return Damaged(f"the file is damaged: {cause}")


def truncated(cause: str) -> CheckpointError:
    return Truncated(f"the file is truncated: {cause}. Download or copy it again.")


def listed(names: list[str]) -> str:
    return ", ".join(names[:5]) + (", ..." if len(names) > 5 else "") or "nothing"


def not_a_checkpoint(kind: str, member_names: list[str]) -> CheckpointError:
    return CheckpointError(
        f"this {kind} archive is not a checkpoint: it holds {listed(member_names)}. "
        "If one of those is the checkpoint, unpack it first."
    )


def printable(text: str, limit: int = 200) -> str:
    """Shorten text from a file, and escape whatever a terminal would act on."""
    if len(text) > limit:
        text = text[:limit] + "..."
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


@contextmanager
def blaming(file_name: str) -> Iterator[None]:
    """Report whatever a file's content sets off as a ``CheckpointError`` that names the file."""
    try:
        yield
    except CheckpointError as error:
        message = f"{printable(file_name, 1000)}: {printable(str(error), 1000)}"
        raise CheckpointError(message).with_traceback(error.__traceback__) from error.__cause__
    except (OSError, MemoryError, UserWarning):
        raise  # Not the file's fault.
    except Exception as error:
        cause = damaged(printable(f"{type(error).__name__}: {error}"))
        raise CheckpointError(f"{printable(file_name, 1000)}: {cause}") from error
