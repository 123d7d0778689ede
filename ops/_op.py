"""The object that stands for an op, and its three ways of being called."""

import functools
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp

from ._autodiff import Pair
from ._host import with_private_copies
from ._kernels import Kernels
from ._linear_map import Arrays
from ._meshes import call_sharded, vary_like
from ._schema import Direction, Schema, Settings, as_names, split_parameters
from ._values import check_values

Result = TypeVar("Result")

# How many combinations of settings stay compiled, for each op.
_CACHE_SIZE = 512


def _shape_of(value: Any) -> Any:
    return jax.tree.map(jnp.shape, value)


class Op(Generic[Result]):
    """A named forward and backward. ``ops.define`` makes one, and ``ops.get`` finds it.

    Call it with arrays by position and settings by keyword. ``jax.grad`` then runs the op's own
    backward. Each call is one compiled program, and each new value of a setting compiles again.

    Args:
        schema: The names of the op's inputs, settings and results, which ``ops.define`` collects.
        value_checks: The functions that were given to ``ops.define`` as ``check_values``.
    """

    def __init__(self, schema: Schema, value_checks: tuple[Callable[..., None], ...]) -> None:
        self.name = schema.name
        self.__doc__ = schema.check.__doc__
        self._schema = schema
        self._kernels = Kernels(schema)
        self._value_checks = [(check, *split_parameters(check)) for check in value_checks]
        for _, arrays, settings in self._value_checks:
            schema.check_names("check_values", arrays, schema.inputs)
            schema.check_names("check_values", settings, schema.settings)
        self._program = functools.lru_cache(_CACHE_SIZE)(self._build_program)

    def __repr__(self) -> str:
        schema = self._schema
        arguments = [*schema.inputs, "*", *schema.settings] if schema.settings else schema.inputs
        return f"<op {self.name}({', '.join(arguments)}) -> {', '.join(schema.results)}>"

    def __call__(self, /, *inputs: Any, **settings: Any) -> Result:
        """Run the forward, such that ``jax.grad`` runs the op's own backward."""
        result: Result = self._dispatch(Op._trace_pair, "forward", inputs, settings)
        return result

    def forward(self, /, *inputs: Any, **settings: Any) -> Result:
        """Run the forward kernel alone. JAX differentiates it as it does any function.

        Args:
            inputs: The op's arrays, by position.
            settings: The op's settings, by keyword.
        """
        result: Result = self._dispatch(Op._trace_forward, "forward", inputs, settings)
        return result

    def backward(self, /, *arrays: Any, **settings: Any) -> Any:
        """Run the backward kernel alone, and return the gradients of the inputs.

        For an op with one input, it returns that gradient. Otherwise it returns a tuple with an
        item for each input, which is None if that gradient is not wanted or the kernel has none.

        Args:
            arrays: The gradient of each output, and then the arrays that the op's backward needs,
                in the order in which its docstring lists them.
            settings: The op's settings, any shapes that it needs, such as ``input_shape``, and
                ``wanted``: the names of the inputs whose gradients to compute, by default all.
        """
        return self._dispatch(Op._trace_backward, "backward", arrays, settings)

    def _dispatch(
        self, trace: Callable[..., Any], direction: Direction, arrays: Arrays, given: Settings
    ) -> Any:
        try:
            program, settings = self._program(trace, direction, repr(given), **given)
        except TypeError:  # A list or an array cannot be a key of the cache.
            given = self._schema.bind_settings(direction, given)
            program, settings = self._program(trace, direction, repr(given), **given)
        result = program(*map(with_private_copies, arrays))
        named = self._schema.bind_arrays(direction, tuple(arrays)) if self._value_checks else {}
        for check, inputs, keywords in self._value_checks:
            if inputs.keys() <= named.keys():
                check_values(
                    check, *map(named.get, inputs), **{key: settings[key] for key in keywords}
                )
        return result

    def _build_program(
        self, trace: Callable[..., Any], direction: Direction, spelling: str, /, **given: Any
    ) -> tuple[Callable[..., Any], Settings]:
        """``spelling`` only keeps equal settings apart in the cache, such as (1,) and (1.0,)."""
        schema = self._schema
        settings = schema.bind_settings(direction, given)

        def program(*arrays: Any) -> Any:
            named = schema.bind_arrays(direction, arrays)
            for key, value in named.items():
                if key in schema.sequences and value is not None:
                    named[key] = tuple(jnp.asarray(item) for item in value)
                elif value is not None:
                    named[key] = jnp.asarray(value)
            if direction == "forward":
                schema.check(*named.values(), **settings)
            results = trace(self, named, settings)
            return results[0] if len(results) == 1 else tuple(results)

        program.__name__ = self.name if direction == "forward" else f"{self.name}_backward"
        return jax.jit(program), settings

    def _trace_forward(self, named: dict[str, Any], settings: Settings) -> Any:
        inputs = tuple(named.values())
        forward = functools.partial(self._kernels.forward, settings=settings)
        return call_sharded(forward, vary_like(inputs, inputs))

    def _trace_pair(self, named: dict[str, Any], settings: Settings) -> Arrays:
        schema, kernels = self._schema, self._kernels
        leaves, structure = jax.tree.flatten(tuple(named.values()))
        # For each leaf, its input's name and its place in that input.
        places = [(key, i) for key in named for i in range(len(jax.tree.leaves(named[key])))]

        # The `jit` only caches the trace, which differentiating needs a second time.
        @functools.partial(jax.jit, inline=True)
        def forward(*leaves: jax.Array) -> Arrays:
            return kernels.forward(*jax.tree.unflatten(structure, leaves), settings=settings)

        def backward(leaves: Arrays, results: Arrays, grads: Arrays, moving: list[int]) -> Arrays:
            values = [*jax.tree.unflatten(structure, leaves), *results]
            known = dict(zip(schema.inputs + schema.results, values, strict=True))
            shapes = {need: _shape_of(known[key]) for need, key in schema.shape_needs.items()}
            wanted = tuple(dict.fromkeys(places[i][0] for i in moving))
            needs = (known[need] for need in schema.needs)
            returned = kernels.backward(
                *grads, *needs, settings={**settings, **shapes, "wanted": wanted}
            )
            found = {}
            for key, gradient in zip(schema.inputs, returned, strict=True):
                for i, leaf in enumerate(jax.tree.leaves(gradient)):
                    found[key, i] = leaf
            gradients = [found.get(places[i]) for i in moving]
            for i, gradient in zip(moving, gradients, strict=True):
                self._check_shape(f"the kernel's gradient of {places[i][0]}", gradient, leaves[i])
            return gradients

        has_backward = bool(kernels.table["backward"])
        pair = Pair(self.name, forward, backward if has_backward else None, len(schema.outputs))
        return pair(*leaves)

    def _trace_backward(self, named: dict[str, Any], settings: Settings) -> Arrays:
        schema = self._schema
        wanted = schema.inputs if settings["wanted"] is None else as_names(settings["wanted"])
        schema.check_names("wanted", wanted, schema.inputs)
        self._check_backward(named, settings)

        arrays = tuple(named.values())
        settings = {**settings, "wanted": wanted}
        backward = functools.partial(self._kernels.backward, settings=settings)
        gradients = call_sharded(backward, vary_like(arrays, arrays))

        def round_like(key: str, gradient: Any) -> Any:
            dtype = jax.tree.leaves([named.get(key), arrays[0]])[0].dtype
            return jax.tree.map(lambda leaf: leaf.astype(dtype), gradient)

        return [round_like(*item) for item in zip(schema.inputs, gradients, strict=True)]

    def _check_backward(self, named: dict[str, Any], settings: Settings) -> None:
        """Check a lone backward's arguments against the forward, as far as they describe it."""
        schema = self._schema
        known = dict(named)
        for need, key in schema.shape_needs.items():
            if key not in known and key not in schema.sequences and settings[need] is not None:
                known[key] = jax.ShapeDtypeStruct(settings[need], named[schema.grads[0]].dtype)
        if all(key in known or key in schema.optional for key in schema.inputs):
            forward = functools.partial(self.forward, **{k: settings[k] for k in schema.settings})
            results = jax.eval_shape(forward, *map(known.get, schema.inputs))
            known.update(zip(schema.results, jax.tree.leaves(results), strict=True))
        for grad, output in zip(schema.grads, schema.outputs, strict=True):
            self._check_shape(grad, named[grad], known.get(output))
            self._check_shape(output, named.get(output), known.get(output))

    def _check_shape(self, what: str, array: Any, expected: Any) -> None:
        if array is not None and expected is not None and array.shape != expected.shape:
            raise ValueError(
                f"{self.name}: {what} must have shape {expected.shape}, got {array.shape}"
            )
