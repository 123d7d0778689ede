"""torch's tensor functions. One entry gives a function, its method and its in-place form."""

from .._core.tensor import Tensor
from . import (  # noqa: F401 - each fills the tables
    conversion,
    creation,
    elementwise,
    fourier,
    gradients,
    indexing,
    joining,
    linear_algebra,
    operators,
    products,
    reductions,
    sampling,
    views,
)
from .registry import FUNCTIONS as FUNCTIONS, METHODS as METHODS

operators.install()
for _name, _method in METHODS.items():
    setattr(Tensor, _name, _method)
