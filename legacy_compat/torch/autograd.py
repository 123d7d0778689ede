"""``torch.autograd``: ``Variable``, and functions with a backward of their own."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from nnfront._arrays.autocast import autocast
from nnfront._arrays.convert import detach
from nnfront._state.frames import thread

from ._core import dtypes, modes
from ._core.devices import beside, cuda_index_of, put_on
from ._core.missing import Namespace, missing_from, out_of_reach
from ._core.modes import enable_grad, inference_mode, no_grad, set_grad_enabled
from ._core.storage import array_of, edge_of, read, write
from ._core.tape import Grads, Node, anomaly
from ._core.tensor import Tensor, type_of, wrap
from ._derivatives import DERIVATIVES
from ._tables.gradients import backward, grad

__all__ = [
    "Function",
    "Variable",
    "backward",
    "enable_grad",
    "grad",
    "inference_mode",
    "no_grad",
    "set_grad_enabled",
]
__getattr__ = missing_from(__name__)


class _VariableType(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor)

    def __call__(cls, data: Any = None, requires_grad: bool = False, volatile: bool = False) -> Any:
        data = Tensor() if data is None else data
        if not isinstance(data, Tensor):
            raise TypeError(f"Variable data has to be a tensor, but got {type(data).__name__}")
        return data.detach().requires_grad_(requires_grad)


class Variable(metaclass=_VariableType):
    """A leaf with the memory of a tensor. As since torch 0.4, ``volatile`` changes no result."""

    _execution_engine = out_of_reach(
        "torch.autograd.Variable._execution_engine", "It has a tape of its own."
    )


class FunctionCtx:
    """What a ``Function``'s forward leaves for its backward."""

    needs_input_grad: tuple[bool, ...] = ()
    _saved: tuple[Any, ...] = ()
    _dirty: tuple[Any, ...] = ()
    _without_grad: tuple[Any, ...] = ()
    _materializes = True

    def save_for_backward(self, *tensors: Any) -> None:
        self._saved = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return self._saved

    saved_variables = saved_tensors

    def mark_dirty(self, *tensors: Any) -> None:
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Any) -> None:
        self._without_grad = tensors

    def set_materialize_grads(self, value: bool) -> None:
        self._materializes = value


def _is_among(tensor: Any, others: Sequence[Any]) -> bool:
    return any(tensor is other for other in others)


class _Call(Node):
    """One call of a ``Function``. ``moving`` are the positions of outputs that have a gradient."""

    __slots__ = (
        "_backward",
        "_inputs",
        "_name",
        "_outputs",
        "_outputs_on",
        "_saved_on",
        "context",
        "moving",
        "saved",
    )

    def __init__(
        self, name: str, backward: Any, context: Any, args: Any, edges: Any, results: Any
    ) -> None:
        super().__init__(edges, len(results))
        self._name, self._backward, self.context = name, backward, context
        self._inputs, self._outputs = [*map(_kind_of, args)], [*map(_kind_of, results)]
        self.moving = [
            i
            for i, x in enumerate(results)
            if isinstance(x, Tensor)
            and dtypes.is_inexact(type_of(x).dtype)
            and not _is_among(x, context._without_grad)
        ]
        # An output is kept by its position, as its edge would lead back here and make a cycle.
        places = {id(results[i]): i for i in self.moving}
        self.saved: Any = [
            (read(x)[0], places[id(x)] if id(x) in places else edge_of(x))
            if isinstance(x, Tensor)
            else (x, ...)
            for x in context._saved
        ]
        self._outputs_on = [*map(cuda_index_of, results)]
        self._saved_on = [*map(cuda_index_of, context._saved)]
        context._saved = context._dirty = context._without_grad = ()

    def name(self) -> str:
        return f"{self._name}Backward"

    def backward(self, grads: Grads, wanted: Sequence[bool], create_graph: bool) -> Grads:
        if self.saved is None:
            raise self.refuse_second_pass()
        context = self.context
        given = [
            put_on(index, wrap(*grad) if grad else wrap(jnp.zeros(*kind)))
            if grad or (kind and context._materializes)
            else None
            for grad, kind, index in zip(grads, self._outputs, self._outputs_on, strict=True)
        ]
        context._saved = tuple(
            x
            if edge is ...
            else put_on(index, wrap(x, (self, edge) if type(edge) is int else edge))
            for (x, edge), index in zip(self.saved, self._saved_on, strict=True)
        )
        try:
            with autocast(enabled=False):
                found = self._backward(*given)
        finally:
            context._saved = ()
        found = list(found) if isinstance(found, (tuple, list)) else [found]
        count = len(self._inputs)
        if len(found) < count or any(x is not None for x in found[count:]):
            raise RuntimeError(f"{self.name()} returned {len(found)} gradients for {count} inputs.")
        pairs = zip(found, self._inputs, wanted, strict=False)
        return [
            self._fitted(x, kind) if is_wanted and x is not None else None
            for x, kind, is_wanted in pairs
        ]

    def _fitted(self, grad: Any, kind: Any) -> Any:
        """As in torch, a gradient is summed over the axes that its input was broadcast along."""
        shape, dtype = kind
        extra = grad.ndim - len(shape)
        if extra < 0 or any(
            x not in (1, y) for x, y in zip(shape, grad.shape[extra:], strict=True)
        ):
            raise RuntimeError(
                f"{self.name()} returned shape {tuple(grad.shape)} for an input of shape {shape}."
            )
        if grad.shape != shape:
            axes = [i for i in range(grad.ndim) if i < extra or shape[i - extra] == 1]
            grad = grad.sum(axes).reshape(shape)
        grad = grad.to(dtypes.BY_NUMPY[dtype])
        return array_of(grad), read(grad)[1]

    def release(self) -> None:
        if self.saved:
            self.saved = None


def _kind_of(value: Any) -> Any:
    return (type_of(value).shape, type_of(value).dtype) if isinstance(value, Tensor) else None


def _for_jax(call: _Call, inputs: dict[int, Any], outputs: dict[int, Any]) -> dict[int, Any]:
    """``outputs`` again, with the call's backward as JAX's rule for them."""
    context, saved = call.context, call.saved
    attributes = {name: x for name, x in vars(context).items() if isinstance(x, Tensor)}
    kept = (
        [None if edge is ... else x for x, edge in saved],
        {k: read(x)[0] for k, x in attributes.items()},
    )

    def pull_back(kept: Any, grads: dict[int, Any]) -> Any:
        call.saved = [
            old if x is None else (x, None) for old, x in zip(saved, kept[0], strict=True)
        ]
        vars(context).update({name: wrap(x) for name, x in kept[1].items()})
        given: Grads = [
            (grads[i].conj(), None) if i in grads else None for i in range(call.outputs)
        ]
        with modes.in_jax(), enable_grad():
            found = call.backward(given, [i in inputs for i in range(len(call.edges))], False)
        return {i: (grad := found[i]) and grad[0].conj() for i in inputs}, None, None

    attached = jax.custom_vjp(lambda inputs, outputs, kept: outputs)
    attached.defvjp(
        lambda inputs, outputs, kept: (attached(inputs, outputs, kept), kept), pull_back
    )
    found: dict[int, Any] = attached(inputs, jax.tree.map(detach, outputs), kept)
    return found


def _run(name: str, context: Any, forward: Callable[..., Any], backward: Any, args: Any) -> Any:
    values = [read(x) if isinstance(x, Tensor) else (None, None) for x in args]
    traced = {
        i: x
        for i, (x, _) in enumerate(values)
        if modes.follows_jax()
        and thread.grad_enabled
        and isinstance(x, jax.core.Tracer)
        and dtypes.is_inexact(x.dtype)
    }
    edges = [edge for _, edge in values]
    context.needs_input_grad = tuple(
        edge is not None or i in traced for i, edge in enumerate(edges)
    )
    with no_grad():
        result = forward(*args)
    if not any(context.needs_input_grad):
        return result
    results, dirty = list(result) if isinstance(result, tuple) else [result], context._dirty
    call = _Call(name, backward, context, args, edges, results)
    arrays = {i: array_of(results[i]) for i in call.moving}
    for index, array in (_for_jax(call, traced, arrays) if traced else arrays).items():
        value = array, (call, index) if any(edges) else None
        if _is_among(results[index], dirty):
            write(results[index], value)
        else:
            results[index] = beside(results[index], wrap(*value))
    return tuple(results) if isinstance(result, tuple) else results[0]


class Function(FunctionCtx):
    """An op with its own backward: static methods and ``apply``, or an instance to call."""

    forward: Any
    backward: Any

    @classmethod
    def apply(cls, *args: Any) -> Any:
        context = FunctionCtx()

        def forward(*args: Any) -> Any:
            if not hasattr(cls, "setup_context"):
                return cls.forward(context, *args)
            output = cls.forward(*args)
            cls.setup_context(context, args, output)
            return output

        return _run(
            cls.__name__, context, forward, lambda *grads: cls.backward(context, *grads), args
        )

    def __call__(self, *args: Any) -> Any:
        # A copy, so that an instance that is called twice keeps both calls' tensors.
        def forward(*args: Any) -> Any:
            self.needs_input_grad = twin.needs_input_grad
            output = self.forward(*args)
            vars(twin).update(vars(self))
            self._saved = self._dirty = self._without_grad = ()
            return output

        twin = object.__new__(type(self))
        return _run(type(self).__name__, twin, forward, lambda *grads: twin.backward(*grads), args)


class InplaceFunction(Function):
    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(backward)
    def call(context: Any, *grads: Any) -> Any:
        if thread.grad_enabled and not modes.follows_jax():
            raise RuntimeError("create_graph=True met a function marked @once_differentiable.")
        with no_grad():
            return backward(context, *grads)

    return call


class set_detect_anomaly(contextlib.ContextDecorator):
    """Makes a backward pass raise at the first op whose gradient has a NaN."""

    def __init__(self, mode: bool = True) -> None:
        self._earlier, anomaly.is_detected = anomaly.is_detected, bool(mode)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        anomaly.is_detected = self._earlier


@contextlib.contextmanager
def detect_anomaly() -> Iterator[None]:
    with set_detect_anomaly(True):
        yield


function = Namespace(
    "autograd.function",
    Function=Function,
    FunctionCtx=FunctionCtx,
    InplaceFunction=InplaceFunction,
    once_differentiable=once_differentiable,
)
functional = Namespace("autograd.functional", **DERIVATIVES)
variable = Namespace("autograd.variable", Variable=Variable)
grad_mode = Namespace(
    "autograd.grad_mode",
    no_grad=no_grad,
    enable_grad=enable_grad,
    set_grad_enabled=set_grad_enabled,
)
_PROFILE = out_of_reach("torch.autograd.profiler.profile", "Use jax.profiler.")
profiler = Namespace(
    "autograd.profiler",
    "Use jax.profiler.",
    profile=lambda enabled=True, **options: _PROFILE() if enabled else contextlib.nullcontext(),
    record_function=contextlib.nullcontext,
)
gradcheck = out_of_reach("torch.autograd.gradcheck", "Use jax.test_util.check_grads.")
