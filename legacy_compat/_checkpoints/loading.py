"""``load``: any checkpoint, as Python objects."""

from collections.abc import Mapping
from typing import Any

from .accounting import warn_of_losses
from .building import Builder
from .formats import File, open_checkpoint


def load(file: File, *, classes: Mapping[str, Any] | None = None) -> Any:
    """Load a checkpoint of PyTorch, TorchScript or Lua Torch, a pickle, or a safetensors file.

    The format is told from the content. Nothing that the file names is imported or called.
    Tensors come as NumPy arrays of their stored dtype, layers as nnfront's, and objects of any
    other class as a ``Placeholder`` or ``ModulePlaceholder`` that keeps their data.

    Args:
        file: A path, or a binary file, which is read from its current position. The path may be
            that of an unzipped checkpoint, or of a Hugging Face model's folder or index.
        classes: Your own class or function for a name in the file, as in
            ``{"models.Net": Net}``. As with pickle, an instance gets the saved attributes and
            its ``__init__`` is not run. ``None`` for the name of a hook drops the hook.

    Raises:
        CheckpointError: The file is damaged, is past a limit, or is not a checkpoint.

    >>> import io, struct
    >>> load(io.BytesIO(struct.pack("<ii5s", 2, 5, b"hello")))  # A Torch7 file.
    'hello'
    """
    classes = _checked(classes)
    # A module that is written for the stand-in needs its layers and tensors around it.
    builders = (getattr(cls, "_checkpoint_builder", None) for cls in classes.values())
    builder = next(filter(None, builders), Builder)
    with open_checkpoint(file) as checkpoint:
        content = builder(checkpoint.file_size, classes).build_all(checkpoint.content)
        warn_of_losses(checkpoint)
    return content


def _checked(classes: Mapping[str, Any] | None) -> Mapping[str, Any]:
    if classes is None:
        return {}
    example = 'as in classes={"models.Net": Net}'
    if not isinstance(classes, Mapping):
        raise TypeError(f"classes must be a dict, {example}, not a {type(classes).__name__}")
    for name, cls in classes.items():
        if not isinstance(name, str) or not (cls is None or callable(cls)):
            raise TypeError(
                f"classes must map names to classes or functions, {example}; got {name!r}: {cls!r}"
            )
    return classes
