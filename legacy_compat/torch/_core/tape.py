"""The tape: a node for each op that ran, and the walk back over them.

A node keeps its op's inputs and no residuals. Its backward differentiates the op afresh, of which
XLA drops what it does not need. That backward is an op like any other, so it can be taped too.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from nnfront._arrays.autocast import autocast, autocast_dtype, current_precision
from nnfront._state.frames import thread

# A node and the number of its output, or a leaf tensor and 0.
Edge: TypeAlias = tuple[Any, int]
# An array, and where its gradient goes.
Value: TypeAlias = tuple[Any, "Edge | None"]
Grads: TypeAlias = list["Value | None"]

sequence = itertools.count()
anomaly = SimpleNamespace(is_detected=False)


class Node:
    """A step of the graph, as ``tensor.grad_fn``."""

    __slots__ = ("__weakref__", "edges", "hooks", "is_spent", "is_traced", "number", "outputs")

    def __init__(self, edges: Sequence[Edge | None], outputs: int) -> None:
        self.edges, self.outputs, self.number = edges, outputs, next(sequence)
        # Whether a backward pass has gone through it for the last time.
        self.is_spent = False
        self.is_traced = thread.frame is not None
        # For each output, functions from its gradient to the one to go on with.
        self.hooks: dict[int, dict[Any, Callable[[Value], Value]]] | None = None

    def name(self) -> str:
        raise NotImplementedError

    def backward(self, grads: Grads, wanted: Sequence[bool], create_graph: bool) -> Grads:
        """A gradient, or None, for each of ``edges``."""
        raise NotImplementedError

    def release(self) -> None:
        """Lets go of what only the backward needs."""

    def refuse_second_pass(self) -> RuntimeError:
        return RuntimeError(
            f"Trying to backward through the graph a second time, at {self.name()}, but what it "
            "saved has been freed. Pass retain_graph=True to the first backward, or detach what "
            "is carried from one step to the next."
        )

    def __repr__(self) -> str:
        return f"<{self.name()}>"

    def __reduce_ex__(self, protocol: Any) -> Any:
        """For a result of ``nn.jit``, which cannot take its graph along."""
        if not any(node.is_spent for node in nodes_behind([(self, 0)])):
            raise TypeError("A graph cannot be copied or saved. Detach the tensor first.")
        return Spent, ((None,), self.outputs)


class Spent(Node):
    """All that is left of a graph that a compiled step has been back through."""

    __slots__ = ()

    def name(self) -> str:
        return "CompiledFunctionBackward"

    def backward(self, grads: Grads, wanted: Sequence[bool], create_graph: bool) -> Grads:
        raise self.refuse_second_pass()


class Program:
    """A pure function from arrays to a tuple of arrays, and then maybe one further result.

    ``is_linear`` says that its gradient needs no floating-point array's values. With ``is_wide``
    JAX has 64-bit types while it runs.
    """

    def __init__(
        self, name: str, function: Callable[..., Any], is_linear: bool = False, is_wide: bool = True
    ) -> None:
        self.name, self.function, self.is_linear, self.is_wide = name, function, is_linear, is_wide
        self._compiled = jax.jit(function)
        self._backwards: dict[Any, Program] = {}

    def __call__(self, *arrays: Any) -> Any:
        with jax.enable_x64(self.is_wide):
            return self._compiled(*arrays)

    def backward(self, *key: Any) -> Program:
        if key not in self._backwards:
            function = _pullback(self.function, *key)
            self._backwards[key] = Program(f"{self.name}Backward", function, False, self.is_wide)
        return self._backwards[key]


def _conjugated(array: Any) -> Any:
    """torch's gradient of a complex number is the conjugate of JAX's."""
    return jnp.conj(array) if jnp.iscomplexobj(array) else array


def _pullback(
    function: Callable[..., Any], wanted: tuple[int, ...], given: tuple[int, ...], dropped: Any
) -> Callable[..., Any]:
    """From the kept inputs and the gradients of the outputs ``given``, those of ``wanted``."""

    def backward(*arrays: Any) -> Any:
        kept = iter(arrays)
        inputs = [next(kept) if kind is None else jnp.zeros(*kind) for kind in dropped]

        def forward(*moving: Any) -> list[Any]:
            replaced = dict(zip(wanted, moving, strict=True))
            outputs, _ = function(*(replaced.get(i, x) for i, x in enumerate(inputs)))
            return [outputs[i] for i in given]

        outputs, pull_back = jax.vjp(forward, *(inputs[i] for i in wanted))
        grads = [_conjugated(x).astype(y.dtype) for x, y in zip(kept, outputs, strict=True)]
        return tuple(map(_conjugated, pull_back(grads))), None

    return backward


class _Op(Node):
    __slots__ = ("_arrays", "_dropped", "_precision", "_program")

    def __init__(self, program: Program, values: Sequence[Value], outputs: int) -> None:
        super().__init__([edge for _, edge in values], outputs)
        self._program = program
        self._precision = None if program.is_wide and not autocast_dtype() else current_precision()
        self._arrays: list[Any] | None = [array for array, _ in values]
        self._dropped: tuple[Any, ...] = (None,) * len(values)
        if program.is_linear:
            self._dropped = tuple([_type_if_float(array) for array in self._arrays])
            self._arrays = [
                None if x else y for x, y in zip(self._dropped, self._arrays, strict=True)
            ]

    def name(self) -> str:
        return f"{self._program.name[:1].upper()}{self._program.name[1:]}Backward"

    def backward(self, grads: Grads, wanted: Sequence[bool], create_graph: bool) -> Grads:
        if self._arrays is None:
            raise self.refuse_second_pass()
        positions = tuple(i for i, is_wanted in enumerate(wanted) if is_wanted)
        given = tuple(i for i, grad in enumerate(grads) if grad is not None)
        pairs = zip(self._arrays, self.edges, strict=True)
        values = [(x, edge if create_graph else None) for x, edge in pairs if x is not None]
        values += [grad for grad in grads if grad is not None]
        program = self._program.backward(positions, given, self._dropped)
        if self._precision is None and not autocast_dtype():
            found, _ = record(program, values)
        else:
            with self._precision or _NO_AUTOCAST:
                found, _ = record(program, values)
        results = iter(found)
        return [next(results) if is_wanted else None for is_wanted in wanted]

    def release(self) -> None:
        if not self._program.is_linear:
            self._arrays = None


def _type_if_float(array: Any) -> Any:
    is_float = hasattr(array, "dtype") and array.dtype.kind not in "biu"
    return (array.shape, array.dtype) if is_float and not isinstance(array, np.generic) else None


def record(program: Program, values: Sequence[Value]) -> tuple[list[Value], Any]:
    """Runs a program, and puts it on the tape if an input is on it."""
    outputs, extra = program(*[array for array, _ in values])
    return taped(program, values, outputs), extra


def taped(program: Program, values: Sequence[Value], outputs: Sequence[Any]) -> list[Value]:
    for _, edge in values:
        if edge is not None:
            return outputs_of(_Op(program, values, len(outputs)), outputs)
    return [(array, None) for array in outputs]


def outputs_of(node: Node, arrays: Iterable[Any]) -> list[Value]:
    return [(x, None if x.dtype.kind in "biu" else (node, i)) for i, x in enumerate(arrays)]


_ADD = Program("add", lambda left, right: ((left + right,), None), is_linear=True)
_NO_AUTOCAST = autocast(enabled=False)


def added(left: Value | None, right: Value) -> Value:
    return right if left is None else record(_ADD, (left, right))[0][0]


def nodes_behind(edges: Iterable[Edge | None]) -> list[Node]:
    """Oldest first."""
    found: dict[int, Node] = {}
    pending = list(edges)
    while pending:
        edge = pending.pop()
        if edge is not None and isinstance(node := edge[0], Node) and node.number not in found:
            found[node.number] = node
            pending += node.edges
    return [found[number] for number in sorted(found)]


def refuse_untraced(nodes: Iterable[Node]) -> None:
    if not all(node.is_traced for node in nodes):
        raise RuntimeError(
            "A compiled function cannot go back through a graph that was built outside it. Detach "
            "that tensor, or compute it inside."
        )


def _leading_to(targets: Sequence[Edge], roots: Iterable[Edge]) -> set[int]:
    """The ids of the targets' nodes and leaves, and of all nodes that lead to one."""
    useful = {id(node) for node, _ in targets}
    for node in nodes_behind(roots):
        if any(edge is not None and id(edge[0]) in useful for edge in node.edges):
            useful.add(id(node))
    return useful


def walk_back(
    roots: Sequence[tuple[Edge, Value]],
    targets: Sequence[Edge] | None = None,
    retain_graph: bool = False,
    create_graph: bool = False,
) -> dict[tuple[int, int], tuple[Any, Value]]:
    """The gradients of ``targets``, or else of all leaves, each beside its node or leaf.

    The keys are the id of that, and the number of its output.
    """
    if thread.frame is not None and thread.frame.compiling is not None:
        refuse_untraced(nodes_behind(edge for edge, _ in roots))
    useful = None if targets is None else _leading_to(targets, (edge for edge, _ in roots))
    captured = {(id(node), index) for node, index in targets or ()}
    found: dict[tuple[int, int], tuple[Any, Value]] = {}
    waiting: dict[int, Grads] = {}
    # A node is newer than all that it came from, so the newest has had all of its gradients.
    queue: list[tuple[int, Node]] = []

    def is_wanted(edge: Edge | None) -> bool:
        return edge is not None and (useful is None or id(edge[0]) in useful)

    def send(edge: Edge, grad: Value) -> None:
        node, index = edge
        grad = grad if create_graph else (grad[0], None)
        if not isinstance(node, Node):
            earlier = found.get((id(node), 0))
            found[id(node), 0] = node, added(earlier and earlier[1], grad)
            return
        if node.number not in waiting:
            waiting[node.number] = [None] * node.outputs
            heapq.heappush(queue, (-node.number, node))
        waiting[node.number][index] = added(waiting[node.number][index], grad)

    for edge, grad in roots:
        if is_wanted(edge):
            send(edge, grad)
    while queue:
        _, node = heapq.heappop(queue)
        grads = waiting.pop(node.number)
        for index, arrived in enumerate(grads if node.hooks or captured else ()):
            if arrived is not None:
                for hook in list((node.hooks or {}).get(index, {}).values()):
                    arrived = grads[index] = hook(arrived)
                if (id(node), index) in captured:
                    found[id(node), index] = node, arrived
        wanted = [is_wanted(edge) for edge in node.edges]
        if any(wanted) or type(node) is Spent:
            results = node.backward(grads, wanted, create_graph)
            if anomaly.is_detected and any(x and jnp.isnan(x[0]).any() for x in results):
                raise RuntimeError(f"Function '{node.name()}' returned nan values.")
            if not retain_graph:
                node.is_spent = True
                node.release()
            for to, result, is_due in zip(node.edges, results, wanted, strict=True):
                if is_due and to is not None and result is not None:
                    send(to, result)
    return found
