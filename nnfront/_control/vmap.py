"""``nn.vmap``: one function over a batch of inputs, or over an ensemble of modules."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, Literal

import jax
import numpy as np

from .._checks.evaluation import raising
from .._module.module import Module
from .._state.jax_internals import BATCHED_OUTPUT, says
from .._state.slot import Slot
from .._state.stream import advance_traced
from .._tracing.staging import STREAM
from .body import require_callable, take_draws
from .operands import Tree
from .pure_body import PureBody
from .slicing import Slicing

# The name of an axis that the user gave none.
_MEMBERS = object()


def _arguments(
    slicing: Slicing, in_axes: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Callable[[PureBody], tuple[Any, Any]], list[Any]]:
    """A function that makes one member's arguments, and the values that all members share."""
    if not isinstance(in_axes, (tuple, list)):
        in_axes = (in_axes,) * len(args)
    structure: Any
    pairs, structure = jax.tree.flatten_with_path(tuple(in_axes), lambda axis: axis is None)
    try:
        trees = structure.flatten_up_to(args)
    except ValueError as error:
        raise ValueError(
            f"nn.vmap: in_axes={in_axes} does not fit the {len(args)} positional arguments. Give "
            "an axis or None for each."
        ) from error
    sliced, shared = {}, {}
    for position, ((path, axis), tree) in enumerate(zip(pairs, trees, strict=True)):
        if axis is None:
            shared[position] = tree
        elif type(axis) is int:
            sliced[position] = slicing.add(tree, axis, f"args{jax.tree_util.keystr(path)}")
        else:
            raise TypeError(f"nn.vmap: in_axes holds integers and None, but got {axis!r}.")
    keywords = slicing.add(kwargs, 0, "kwargs")

    def make(body: PureBody) -> tuple[Any, Any]:
        leaves = [sliced[i](body) if i in sliced else shared[i] for i in range(len(trees))]
        return jax.tree.unflatten(structure, leaves), keywords(body)

    return make, list(shared.values())


def _batched_write(body: PureBody, slot: Slot) -> RuntimeError:
    return RuntimeError(
        f"nn.vmap: each member would write its own value to {body.name_of_slot(slot)}, which all "
        "of them share. Map over a list or nn.stack of modules, so that each has its own; call "
        "eval() on a shared BatchNorm; and use nn.grad, not nn.backward, for per-sample gradients."
    )


class Vectorised(Module):
    """What ``nn.vmap`` makes of a module, so that a model which holds it trains it."""

    def __init__(self, module: Module, options: tuple[Any, ...]) -> None:
        super().__init__()
        self.module = module
        self.options = options
        self.training = module.training

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return _vectorise(self.module, *self.options)(*args, **kwargs)


def vmap(
    fn: Callable[..., Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_name: Hashable | None = None,
    axis_size: int | None = None,
    spmd_axis_name: Any = None,
    *,
    randomness: Literal["different", "same"] = "different",
) -> Callable[..., Any]:
    """Return a function that maps ``fn`` over an axis, for ensembles and per-sample gradients.

    This is ``jax.vmap``, except that it keeps state. A mapped argument may be a list,
    ``ModuleList`` or ``nn.stack`` of equal modules, each with its own statistics and gradients. It
    is an error if the members would write different values to state that they share.

    Args:
        fn: The function for one member of the batch. For a module, the result is a module that
            holds it as ``.module``.
        in_axes: The axis to map over: one for all positional arguments, or a tuple with one for
            each. None gives every member the whole argument. Keyword arguments are mapped over axis
            0.
        out_axes: Where the mapped axis goes in the results.
        axis_name: A name for the mapped axis, for collectives such as ``jax.lax.pmean``.
        axis_size: The number of members. It is needed only if no argument is mapped.
        spmd_axis_name: The mesh axis over which the mapped axis is split, as in ``jax.vmap``.
        randomness: With ``"different"``, the members draw the random numbers that a Python loop
            would. With ``"same"``, all draw the same ones.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> layer = nn.Linear(3, 1)
    >>> per_sample = nn.vmap(nn.grad(lambda layer, x: layer(x).sum()), in_axes=(None, 0))
    >>> per_sample(layer, jnp.ones((5, 3)))["weight"].shape
    (5, 1, 3)
    """
    require_callable(fn, "nn.vmap")
    if randomness not in ("different", "same"):
        raise ValueError(f'nn.vmap: randomness is "different" or "same", but got {randomness!r}.')
    options = in_axes, out_axes, axis_name, axis_size, spmd_axis_name, randomness
    return Vectorised(fn, options) if isinstance(fn, Module) else _vectorise(fn, *options)


def _vectorise(
    fn: Callable[..., Any],
    in_axes: Any,
    out_axes: Any,
    axis_name: Hashable | None,
    axis_size: int | None,
    spmd_axis_name: Any,
    randomness: str,
) -> Callable[..., Any]:
    @functools.wraps(fn, updated=())
    def vectorised(*args: Any, **kwargs: Any) -> Any:
        slicing, body = Slicing("nn.vmap"), PureBody("nn.vmap")
        make_arguments, unmapped = _arguments(slicing, in_axes, args, kwargs)
        size = slicing.size(axis_size, "axis_size")
        name = _MEMBERS if axis_name is None else axis_name

        def compute() -> list[Tree]:
            positional, keywords = make_arguments(body)
            return [Tree(fn(*positional, **keywords), "nn.vmap", "the result")]

        (result,) = body.run((fn, *unmapped), compute, [] if axis_name is None else [(name, size)])
        result.refuse_objects()
        keys, arrays, axes = slicing.inputs(body)
        outside = body.state() | take_draws([body], size if randomness == "different" else 1)
        own = [slot for slot in body.types_written if slot in body.columns]
        shared = [slot for slot in body.types_written if slot not in body.columns]

        def member(slices: list[Any]) -> tuple[Any, list[Any], list[Any]]:
            values = outside | dict(zip(keys, slices, strict=True))
            if STREAM in values and randomness == "different":
                index = jax.lax.axis_index(name).astype(np.uint32)
                values[STREAM] = advance_traced(values[STREAM], index * body.stream.draws)
            (outputs,), written = body.call(values)
            return result.build(outputs), [written[x] for x in own], [written[x] for x in shared]

        def over_members(function: Callable[..., Any], out_axes: Any) -> Any:
            return jax.vmap(function, (axes,), out_axes, name, size, spmd_axis_name)(arrays)

        def differs_by_member(position: int) -> bool:
            try:
                jax.eval_shape(lambda: over_members(lambda x: member(x)[2][position], None))
            except ValueError as error:
                return says(error, BATCHED_OUTPUT)
            return False

        wanted_axes = tuple(out_axes) if isinstance(out_axes, list) else out_axes
        try:
            output, columns, common = raising(
                lambda: over_members(member, (wanted_axes, 0, None)), [body.jaxpr]
            )
        except ValueError:
            for position in filter(differs_by_member, range(len(shared))):
                raise _batched_write(body, shared[position]) from None
            raise
        body.write_back(dict(zip([*own, *shared], [*columns, *common], strict=True)))
        return output

    return vectorised
