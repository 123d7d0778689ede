"""``torch._thnn``: THNN's C functions, which fill the tensors that they are given."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nnfront._cells.cells import Data
from nnfront._state.slot import Slot

from .._thnn.backend import BACKEND as _NATIVE, type2backend as _known
from ._bridges import to_array, to_tensor
from ._cells import with_their_types
from ._core import modes
from ._core.missing import missing_from
from ._core.tensor import Tensor

__getattr__ = missing_from(__name__)


def _on_tensors(native: Callable[..., Any]) -> Callable[..., None]:
    def call(*args: Any) -> None:
        """As in THNN, nothing goes on the tape."""
        tensors = {id(x): x for x in args if isinstance(x, Tensor)}
        with modes.no_grad(), with_their_types(args):
            before = {key: to_array(x) for key, x in tensors.items()}
            cells = {key: Data(Slot(array)) for key, array in before.items()}
            native(*(cells.get(id(x), x) for x in args))
            for key, cell in cells.items():
                if (array := cell._slot.read()) is not before[key]:
                    tensors[key].resize_(array.shape).copy_(to_tensor(array))

    return call


class Backend:
    """What ``self._backend`` and ``type2backend[...]`` give."""

    library_state = _NATIVE.library_state

    def __getattr__(self, name: str) -> Any:
        return _on_tensors(getattr(_NATIVE, name))

    def __reduce__(self) -> str:
        return "BACKEND"


BACKEND = Backend()


class _Backends:
    def __getitem__(self, kind: Any) -> Backend:
        if not (isinstance(kind, type) and issubclass(kind, Tensor)):
            _known[kind]  # which raises for an integer type
        return BACKEND


type2backend = _Backends()
