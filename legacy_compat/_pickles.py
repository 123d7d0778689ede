"""The names that pickles use for what a loaded model may hold."""

from nnfront._state.pickling import add_old_names, declare
from nnfront.utils._pruning import Masked

from ._checkpoints import placeholders
from ._checkpoints.lua import layers, tables
from ._checkpoints.modules import hooks
from ._thnn.backend import BACKEND

_PRIVATE = {
    "backend": BACKEND,
    "dict placeholder": placeholders.DictPlaceholder,
    "list placeholder": placeholders.ListPlaceholder,
    "object placeholder": placeholders._ObjectPlaceholder,
    "optimizer placeholder": placeholders.OptimizerPlaceholder,
    "pruned": Masked,
    "refusal": hooks.Refusal,
    **{
        f"Lua's {name}": kind
        for file in (layers, tables)
        for name, kind in vars(file).items()
        if isinstance(kind, type) and kind.__module__ == file.__name__
    },
}


def install() -> None:
    for name, value in _PRIVATE.items():
        declare(f"legacy_compat.({name})", value)
    add_old_names(hooks.__name__, {"_Missing": hooks.Refusal, "_Pruned": Masked}.get)  # in format 1
