"""``torch.autograd.functional``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ._core.modes import enable_grad
from ._tables import FUNCTIONS
from ._tables.gradients import grad


def _leaves(inputs: Any, create_graph: bool) -> tuple[Any, ...]:
    listed = inputs if isinstance(inputs, tuple) else (inputs,)
    return tuple(
        x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_()
        for x in listed
    )


def _like(given: Any, found: Sequence[Any]) -> Any:
    return tuple(found) if isinstance(given, tuple) else found[0]


def _vjp(
    func: Any, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> Any:
    leaves = _leaves(inputs, create_graph)
    result = func(*leaves)
    outputs = result if isinstance(result, tuple) else (result,)
    pairs = zip(outputs, v if isinstance(v, tuple) else (v,) * len(outputs), strict=True)
    live = [pair for pair in pairs if strict or pair[0].requires_grad]
    grads = grad(
        [x for x, _ in live],
        leaves,
        [x for _, x in live],
        create_graph=create_graph,
        materialize_grads=not strict,
    )
    return _like(result, [x if create_graph else x.detach() for x in outputs]), _like(inputs, grads)


def _jacobian(func: Any, inputs: Any, create_graph: bool = False, strict: bool = False) -> Any:
    leaves = _leaves(inputs, create_graph)

    def of(output: Any) -> Any:
        rows = [
            grad(x, leaves, None, True, create_graph, materialize_grads=not strict)
            for x in output.reshape(-1)
        ]
        columns = zip(leaves, zip(*rows, strict=True), strict=True)
        return _like(
            inputs,
            [FUNCTIONS["stack"](x).reshape(output.shape + leaf.shape) for leaf, x in columns],
        )

    result = func(*leaves)
    return tuple(map(of, result)) if isinstance(result, tuple) else of(result)


def _hessian(func: Any, inputs: Any, create_graph: bool = False, strict: bool = False) -> Any:
    return _jacobian(
        lambda *x: _jacobian(func, _like(inputs, x), True, strict), inputs, create_graph, strict
    )


DERIVATIVES = {x.__name__[1:]: enable_grad()(x) for x in (_vjp, _jacobian, _hessian)}
