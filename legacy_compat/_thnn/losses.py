"""THNN's losses. Their reductions are numbered, and a scalar may come as a vector of one."""

from typing import Any

import jax
import jax.numpy as jnp

from nnfront import ops

from .pair import Pair, check_shapes

_REDUCTIONS = {0: "none", 1: "mean", 2: "sum"}


def _reduction(where: str, code: int) -> str:
    # Before 0.4.1 this place held size_average, whose False meant the sum.
    if isinstance(code, bool | jax.Array) or code not in _REDUCTIONS:
        raise ValueError(
            f"{where}: reduction must be the int 0 (none), 1 (mean) or 2 (sum), got {code!r}"
        )
    return _REDUCTIONS[code]


def _scalar(array: jax.Array) -> jax.Array:
    return array.reshape(()) if array.shape == (1,) else array


def _loss_gradient(grad_output: jax.Array, reduction: int, batched: bool = True) -> jax.Array:
    return grad_output if batched and reduction == 0 else _scalar(grad_output)


def _input_gradient(op: ops.Op[Any], *arrays: jax.Array | None, **settings: Any) -> jax.Array:
    gradient: jax.Array = op.backward(*arrays, **settings, wanted="input")[0]
    return gradient


def _elementwise(op: ops.Op[jax.Array], **fixed: Any) -> Pair:
    def forward(self: jax.Array, target: jax.Array, reduction: int = 1) -> jax.Array:
        return op(self, target, reduction=_reduction(op.name, reduction), **fixed)

    def backward(
        grad_output: jax.Array, self: jax.Array, target: jax.Array, reduction: int
    ) -> jax.Array:
        mode = _reduction(op.name, reduction)
        grad = _loss_gradient(grad_output, reduction)
        return _input_gradient(op, grad, self, target, reduction=mode, **fixed)

    return Pair(op.name, forward, backward)


def _binary_cross_entropy() -> Pair:
    op = ops.binary_cross_entropy

    def shaped_like(self: jax.Array, *arrays: jax.Array | None) -> list[jax.Array | None]:
        """THNN only counted the elements, so ``(N,)`` targets served ``(N, 1)`` input."""
        return [x if x is None or x.size != self.size else x.reshape(self.shape) for x in arrays]

    def forward(
        self: jax.Array, target: jax.Array, weight: jax.Array | None = None, reduction: int = 1
    ) -> jax.Array:
        mode = _reduction(op.name, reduction)
        return op(self, *shaped_like(self, target, weight), reduction=mode, thnn=True)

    def backward(
        grad_output: jax.Array,
        self: jax.Array,
        target: jax.Array,
        weight: jax.Array | None,
        reduction: int,
    ) -> jax.Array:
        mode = _reduction(op.name, reduction)
        arrays = _loss_gradient(grad_output, reduction), self, *shaped_like(self, target, weight)
        return _input_gradient(op, *arrays, reduction=mode, thnn=True)

    return Pair(op.name, forward, backward)


def _class_targets(self: jax.Array, target: jax.Array) -> jax.Array:
    return _scalar(target) if self.ndim == 1 else target


def _nll_loss(name: str, ranks: tuple[int, ...], layout: str) -> Pair:
    def settings(self: jax.Array, reduction: int, ignore_index: int) -> dict[str, Any]:
        if self.ndim not in ranks:
            raise ValueError(f"{name}: expected input of shape {layout}, got {self.shape}")
        mode = _reduction(name, reduction)
        return {"reduction": mode, "ignore_index": ignore_index, "thnn": True}

    def forward(
        self: jax.Array,
        target: jax.Array,
        weight: jax.Array | None = None,
        reduction: int = 1,
        ignore_index: int = -100,
    ) -> tuple[jax.Array, jax.Array]:
        output, total_weight = ops.nll_loss(
            self, _class_targets(self, target), weight, **settings(self, reduction, ignore_index)
        )
        if reduction != 0:
            return output, total_weight
        if self.ndim == 1:
            return output.reshape(1), total_weight
        return output, jnp.zeros_like(total_weight)

    def backward(
        grad_output: jax.Array,
        self: jax.Array,
        target: jax.Array,
        weight: jax.Array | None,
        reduction: int,
        ignore_index: int,
        total_weight: jax.Array,
    ) -> jax.Array:
        given = settings(self, reduction, ignore_index)
        if reduction == 1:
            total_weight = _scalar(total_weight)
            check_shapes(name, (), total_weight=total_weight)
        grad = _loss_gradient(grad_output, reduction, self.ndim > 1)
        arrays = grad, self, _class_targets(self, target), weight, total_weight
        return _input_gradient(ops.nll_loss, *arrays, **given)

    return Pair(name, forward, backward, results=("output", "total_weight"))


def _multi_margin_loss() -> Pair:
    op = ops.multi_margin_loss

    def forward(
        self: jax.Array,
        target: jax.Array,
        p: int = 1,
        margin: float = 1,
        weight: jax.Array | None = None,
        reduction: int = 1,
    ) -> jax.Array:
        mode = _reduction(op.name, reduction)
        return op(self, _class_targets(self, target), weight, p=p, margin=margin, reduction=mode)

    def backward(
        grad_output: jax.Array,
        self: jax.Array,
        target: jax.Array,
        p: int,
        margin: float,
        weight: jax.Array | None,
        reduction: int,
    ) -> jax.Array:
        mode = _reduction(op.name, reduction)
        grad = _loss_gradient(grad_output, reduction, self.ndim > 1)
        arrays = grad, self, _class_targets(self, target), weight
        return _input_gradient(op, *arrays, p=p, margin=margin, reduction=mode)

    return Pair(op.name, forward, backward)


def _multilabel_margin_loss() -> Pair:
    op = ops.multilabel_margin_loss

    def forward(
        self: jax.Array, target: jax.Array, reduction: int = 1
    ) -> tuple[jax.Array, jax.Array]:
        output, is_target = op(self, target, reduction=_reduction(op.name, reduction))
        return output.reshape(-1) if reduction == 0 else output, is_target.astype(self.dtype)

    def backward(
        grad_output: jax.Array,
        self: jax.Array,
        target: jax.Array,
        reduction: int,
        is_target: jax.Array,
    ) -> jax.Array:
        mode = _reduction(op.name, reduction)
        check_shapes(op.name, self.shape, is_target=is_target)
        grad = _loss_gradient(grad_output, reduction, self.ndim > 1)
        return _input_gradient(op, grad, self, target, is_target, reduction=mode)

    return Pair(op.name, forward, backward, results=("output", "is_target"))


PAIRS = (
    _binary_cross_entropy(),
    _elementwise(ops.l1_loss, thnn=True),
    _elementwise(ops.mse_loss),
    _elementwise(ops.smooth_l1_loss),
    _elementwise(ops.soft_margin_loss),
    _multi_margin_loss(),
    _multilabel_margin_loss(),
    _nll_loss("nll_loss", (1, 2), "(N, C) or (C,)"),
    _nll_loss("nll_loss2d", (4,), "(N, C, H, W)"),
)
