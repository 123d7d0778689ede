"""Recurrent layers, and the cells that make one step of each."""

from __future__ import annotations

import math
import numbers
import warnings
from typing import Any, ClassVar

import jax

from .. import init
from .._arrays.convert import ArrayLike, Device, DType, as_array, as_optional_array, full
from .._arrays.find_ops import ops
from .._arrays.packed import PackedSequence
from .._cells.cells import Parameter
from .._module.module import Module
from ..functional._recurrent import GATE_COUNTS, Weights, recurrent_cell, recurrent_layers
from . import recurrent_texts as texts
from .settings import parameter_if


def _reset(module: Module, hidden_size: int) -> None:
    bound = 1 / math.sqrt(hidden_size) if hidden_size else 0
    for parameter in module.parameters():
        init.uniform_(parameter, -bound, bound)


def _mode_of(where: str, nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"{where}: nonlinearity must be 'tanh' or 'relu', got {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


def _describe(module: Module, **defaults: Any) -> str:
    """The two sizes, then each setting that differs from its default."""
    settings = {name: getattr(module, name, default) for name, default in defaults.items()}
    changed = [f"{name}={value}" for name, value in settings.items() if value != defaults[name]]
    return ", ".join([str(module.input_size), str(module.hidden_size), *changed])


@ops.documented(texts.LAYERS, state="an array, or for an LSTM two,")
class RNNBase(Module):
    """The base class of ``RNN``, ``LSTM`` and ``GRU``.

    Args:
        mode: The kind of step: ``"RNN_TANH"``, ``"RNN_RELU"``, ``"LSTM"`` or ``"GRU"``.
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.mode = mode
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.num_layers = num_layers
        self.bias = bias
        self.batch_first = batch_first
        self.dropout = dropout
        self.bidirectional = bidirectional
        self.proj_size = proj_size
        self._check_settings()
        self.dropout = float(dropout)

        gate_rows, output_size = GATE_COUNTS[mode] * hidden_size, proj_size or hidden_size
        for layer, directions in enumerate(self._weight_names()):
            shapes = {
                "weight_ih": (gate_rows, output_size * len(directions) if layer else input_size),
                "weight_hh": (gate_rows, output_size),
                "bias_ih": (gate_rows,),
                "bias_hh": (gate_rows,),
                "weight_hr": (proj_size, hidden_size),
            }
            for names in directions:
                for kind, name in names.items():
                    setattr(self, name, Parameter(full(shapes[kind], 0, device, dtype)))
        self.reset_parameters()

    def _check_settings(self) -> None:
        where, dropout = type(self).__name__, self.dropout
        if self.mode not in GATE_COUNTS:
            raise ValueError(f"{where}: mode must be one of {list(GATE_COUNTS)}, got {self.mode!r}")
        for name in ("bias", "batch_first"):
            if not isinstance(flag := getattr(self, name), bool):
                raise TypeError(f"{where}: {name} must be True or False, got {flag!r}")
        for name in ("input_size", "hidden_size", "num_layers"):
            if not isinstance(size := getattr(self, name), numbers.Integral):
                raise TypeError(f"{where}: {name} must be an int, got {size!r}")
            if int(size) < 1:
                raise ValueError(f"{where}: {name} must be at least 1, got {size}")
        if self.proj_size and self.mode != "LSTM":
            raise ValueError(f"{where}: only an LSTM takes proj_size, but mode is {self.mode!r}")
        if not 0 <= self.proj_size < self.hidden_size:
            raise ValueError(
                f"{where}: proj_size must be 0 (none) or a size below "
                f"hidden_size={self.hidden_size}, got {self.proj_size}"
            )
        if isinstance(dropout, bool | str) or not 0 <= dropout <= 1:
            raise ValueError(f"{where}: dropout must be a number from 0 to 1, got {dropout!r}")
        if dropout and self.num_layers == 1:
            warnings.warn(
                f"{where}: dropout={dropout} acts between layers, so with num_layers=1 it does "
                "nothing. Put an nn.Dropout after the layer.",
                stacklevel=4,
            )

    def _weight_names(self) -> list[list[dict[str, str]]]:
        """For each layer and direction, the attribute that holds each field of ``Weights``."""
        kinds = ["weight_ih", "weight_hh"]
        if self.bias:
            kinds += ["bias_ih", "bias_hh"]
        if self.proj_size:
            kinds += ["weight_hr"]
        suffixes = ["", "_reverse"] if self.bidirectional else [""]
        return [
            [{kind: f"{kind}_l{layer}{suffix}" for kind in kinds} for suffix in suffixes]
            for layer in range(self.num_layers)
        ]

    @property
    def _all_weights(self) -> list[list[str]]:
        """Private in torch too, but much code reads it to set the forget gate's bias."""
        return [list(names.values()) for layer in self._weight_names() for names in layer]

    @property
    def all_weights(self) -> list[list[Parameter]]:
        """The parameters, in a list for each layer and direction."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly within ``1 / sqrt(hidden_size)`` of zero."""
        _reset(self, self.hidden_size)

    def flatten_parameters(self) -> None:
        """Do nothing: XLA chooses the weights' layout in memory."""

    def forward(self, input: ArrayLike | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        """Return the last layer's output at every step, and the final state of every layer."""

        def read(names: dict[str, str]) -> Weights:
            # By name on each call, so that a replaced or computed weight is seen.
            return Weights(**{kind: as_array(getattr(self, name)) for kind, name in names.items()})

        layers = [[read(names) for names in layer] for layer in self._weight_names()]
        dropout = self.dropout if self.training else 0.0
        return recurrent_layers(
            type(self).__name__, self.mode, input, hx, layers, dropout, self.batch_first
        )

    def extra_repr(self) -> str:
        return _describe(
            self,
            proj_size=0,
            num_layers=1,
            bias=True,
            batch_first=False,
            dropout=0,
            bidirectional=False,
        )


@ops.documented(texts.ELMAN_STEP, texts.LAYERS, state="an array")
class RNN(RNNBase):
    """Plain (Elman) recurrent layers, which run over a whole sequence."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        settings = input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(_mode_of("RNN", nonlinearity), *settings, 0, device, dtype)
        self.nonlinearity = nonlinearity


@ops.documented(texts.LSTM_STEP, texts.LAYERS, state="a pair ``(h, c)``, each")
class LSTM(RNNBase):
    """Long short-term memory layers, which run over a whole sequence.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> output, (h, c) = nn.LSTM(3, 4, bidirectional=True)(jnp.ones((7, 5, 3)))
    >>> output.shape, h.shape
    ((7, 5, 8), (2, 5, 4))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        settings = input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional
        super().__init__("LSTM", *settings, proj_size, device, dtype)


@ops.documented(texts.GRU_STEP, texts.LAYERS, state="an array")
class GRU(RNNBase):
    """Layers of gated recurrent units, which run over a whole sequence.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> output, h = nn.GRU(3, 4, batch_first=True)(jnp.ones((5, 7, 3)))
    >>> output.shape, h.shape
    ((5, 7, 4), (1, 5, 4))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        settings = input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional
        super().__init__("GRU", *settings, 0, device, dtype)


@ops.documented(texts.SIZES)
class RNNCellBase(Module):
    """The base class of ``RNNCell``, ``LSTMCell`` and ``GRUCell``, which holds their weights.

    A cell takes ``(batch, input_size)`` or ``(input_size,)``, and a state that is zero by default.

    Args:
        num_chunks: How many gates there are. The weights have ``num_chunks * hidden_size`` rows.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.bias = bias
        gate_rows = num_chunks * hidden_size
        self.weight_ih = Parameter(full((gate_rows, input_size), 0, device, dtype))
        self.weight_hh = Parameter(full((gate_rows, hidden_size), 0, device, dtype))
        for name in ("bias_ih", "bias_hh"):
            self.register_parameter(name, parameter_if(bias, gate_rows, device, dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly within ``1 / sqrt(hidden_size)`` of zero."""
        _reset(self, self.hidden_size)

    def _step(self, mode: str, input: ArrayLike, hx: Any) -> Any:
        biases = as_optional_array(self.bias_ih), as_optional_array(self.bias_hh)
        weights = Weights(as_array(self.weight_ih), as_array(self.weight_hh), *biases)
        return recurrent_cell(type(self).__name__, mode, input, hx, weights)

    def extra_repr(self) -> str:
        return _describe(self, bias=True, nonlinearity="tanh")


@ops.documented(texts.ELMAN_STEP, texts.CELL, state="an array")
class RNNCell(RNNCellBase):
    """One step of an ``RNN``."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: ArrayLike, hx: ArrayLike | None = None) -> jax.Array:
        h: jax.Array = self._step(_mode_of("RNNCell", self.nonlinearity), input, hx)
        return h


class _GatedCell(RNNCellBase):
    _mode: ClassVar[str]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, GATE_COUNTS[self._mode], device, dtype)


@ops.documented(texts.LSTM_STEP, texts.CELL, state="a pair ``(h, c)``, each")
class LSTMCell(_GatedCell):
    """One step of an ``LSTM``."""

    _mode = "LSTM"

    def forward(
        self, input: ArrayLike, hx: tuple[ArrayLike, ArrayLike] | None = None
    ) -> tuple[jax.Array, jax.Array]:
        h, c = self._step(self._mode, input, hx)
        return h, c


@ops.documented(texts.GRU_STEP, texts.CELL, state="an array")
class GRUCell(_GatedCell):
    """One step of a ``GRU``."""

    _mode = "GRU"

    def forward(self, input: ArrayLike, hx: ArrayLike | None = None) -> jax.Array:
        h: jax.Array = self._step(self._mode, input, hx)
        return h
