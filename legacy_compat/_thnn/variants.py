"""Derives an op's ``_thnn_*`` functions from its row of the table."""

from collections.abc import Callable, Iterator
from inspect import Parameter
from typing import Any

from nnfront import ops

from .calling import Arguments, check_writable, declare, write
from .pair import Pair, parameters_of
from .texts import texts_for

Function = Callable[..., Any]

_WRITABLE = "Pass an ``nn.Buffer``, an ``nn.Parameter`` or, outside ``jit``, a NumPy array."


def variants_of(pair: Pair) -> Iterator[Function]:
    """The base name, ``_forward`` and ``_backward``, with their ``_out`` and in-place forms."""
    return map(ops.documented(*texts_for(pair.name)), _variants(pair))


def _variants(pair: Pair) -> Iterator[Function]:
    name = f"_thnn_{pair.name}"
    with_defaults = _declared(pair.forward)
    yield _backward(pair, f"{name}_backward")
    yield _forward(pair, name, with_defaults, pair.results[: pair.shown])
    if pair.native:
        return

    required = [parameter.replace(default=Parameter.empty) for parameter in with_defaults]
    yield _forward(pair, f"{name}_forward", required, pair.results)
    yield _backward_out(pair, f"{name}_backward_out")
    for stem, parameters, results in (
        (name, with_defaults, pair.results[: pair.shown]),
        (f"{name}_forward", required, pair.results),
    ):
        yield _forward(pair, f"{stem}_out", _required(results) + parameters, results, results)
        if pair.in_place:
            yield _forward(pair, f"{stem}_", parameters, results, ("self",))


def _declared(function: Function) -> list[Parameter]:
    """The parameters as ATen declared them, where a sequence's default is a list."""
    return [
        Parameter(
            name,
            Parameter.POSITIONAL_OR_KEYWORD,
            default=list(p.default) if isinstance(p.default, tuple) else p.default,
        )
        for name, p in parameters_of(function).items()
    ]


def _required(names: tuple[str, ...]) -> list[Parameter]:
    return [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names]


def _describe(pair: Pair, direction: str, results: tuple[str, ...], into: tuple[str, ...]) -> str:
    doc = f"THNN's {pair.name} {direction}. Returns {', '.join(results)}."
    if into:
        role = (
            "The input, which the result overwrites"
            if "self" in into
            else "Where to write the result"
        )
        doc += f"\n\nArgs:\n    {', '.join(into)}: {role}.\n        {_WRITABLE}"
        if direction == "backward" and len(into) > 1:
            doc += "\n        None skips that gradient."
    return doc


def _forward(
    pair: Pair,
    name: str,
    parameters: list[Parameter],
    results: tuple[str, ...],
    into: tuple[str, ...] = (),
) -> Function:
    """A forward that returns ``results``, and writes them to the arguments named ``into``."""

    def body(where: str, arguments: Arguments) -> list[Any]:
        for target in into:
            check_writable(where, target, arguments[target])
        computed = pair.run_forward(where, arguments)
        returned = [computed[result] for result in results]
        contents = dict(zip(into, returned, strict=False))
        write(where, arguments, contents | {target: computed[target] for target in pair.fills})
        return returned

    return declare(name, parameters, body, _describe(pair, "forward", results, into))


def _backward(pair: Pair, name: str) -> Function:
    def body(where: str, arguments: Arguments) -> list[Any]:
        return list(pair.run_backward(where, arguments).values())

    doc = _describe(pair, "backward", pair.gradients, ())
    return declare(name, _declared(pair.backward), body, doc)


def _backward_out(pair: Pair, name: str) -> Function:
    """In place of ``output_mask``, this takes None for a gradient that is not wanted."""
    parameters = [p for p in _declared(pair.backward) if p.name != "output_mask"]
    has_mask = "output_mask" in parameters_of(pair.backward)

    def body(where: str, arguments: Arguments) -> list[Any]:
        mask = [arguments[target] is not None or not has_mask for target in pair.gradients]
        gradients = pair.run_backward(where, {**arguments, "output_mask": mask})
        write(where, arguments, gradients)
        return list(gradients.values())

    doc = _describe(pair, "backward", pair.gradients, pair.gradients)
    return declare(name, _required(pair.gradients) + parameters, body, doc)
