"""Stores torch's signatures, for machines without it: ``python -m tests.parity.signatures``."""

import inspect
import math
import operator
import re
import typing
from pathlib import Path

import nnfront as nn
from tests.helpers import store

PATH = Path(__file__).parent / "stored" / "signatures.txt.gz"
NAMESPACES = [
    "functional",
    "init",
    "optim",
    "optim.lr_scheduler",
    "optim.swa_utils",
    "utils",
    "utils.rnn",
]
NAMESPACES += ["utils.parametrizations", "utils.parametrize", "utils.prune"]
# Other things under the same names: cells are not tensors, and torch.nn.grad is a namespace.
NAMESAKES = ["Parameter", "Buffer", "grad", "optim.Optimizer"]
NAMESAKES += ["UninitializedParameter", "UninitializedBuffer"]


def ours(path):
    return operator.attrgetter(path)(nn)


def theirs(path):
    import torch.nn.utils.prune  # which torch does not import by itself

    return operator.attrgetter(path)(torch if path.startswith("optim") else torch.nn)


def public_names(owner):
    return [name for name in getattr(owner, "__all__", dir(owner)) if not name.startswith("_")]


def shared_methods(path):
    for name in ["__init__", *public_names(ours(path))]:
        method, namesake = getattr(ours(path), name), getattr(theirs(path), name, None)
        inherited = path != "Module" and method is getattr(nn.Module, name, None)
        abstract = namesake is theirs("Module.forward")
        if inspect.isfunction(method) and namesake and not (inherited or abstract):
            yield f"{path}.{name}"


def shared_callables():
    import torch

    paths = [name for name in public_names(nn) if hasattr(torch.nn, name)]
    for space in NAMESPACES:
        paths += [f"{space}.{n}" for n in public_names(ours(space)) if hasattr(theirs(space), n)]
    for path in sorted(set(paths) - set(NAMESAKES)):
        if inspect.isclass(ours(path)):
            yield from shared_methods(path)
        elif callable(ours(path)):
            yield path


def documented(builtin):
    """A function with the signature that heads the docstring of one written in C."""
    heading = re.search(r"\w+\((.*?)\)\s*->", builtin.__doc__, re.DOTALL)
    parameters = " ".join(heading[1].split())
    if builtin.__name__ == "scaled_dot_product_attention":
        parameters = parameters.replace("scale=", "*, scale=")  # as torch enforces it
    return eval(f"lambda {parameters}: None")


def spelt_out(path):
    """torch's function, or the one that shows what its ``*args, **kwargs`` stand for."""
    function = theirs(path)
    if path == "utils.rnn.PackedSequence.__init__":
        return theirs("utils.rnn.PackedSequence.__new__")
    if inspect.isbuiltin(function):
        return documented(function)
    if list(inspect.signature(function).parameters)[-2:] != ["args", "kwargs"]:
        return function
    wrapped = inspect.getclosurevars(function).nonlocals
    overloads = typing.get_overloads(function) if path.endswith("__init__") else []
    return wrapped.get("if_false") or wrapped.get("meth") or [*overloads, function][0]


def as_literal(default):
    if default is None or isinstance(default, (int, str, tuple)):
        return default
    if isinstance(default, float) and math.isfinite(default):
        return default
    # Functions, such as an activation, go by their names.
    return getattr(default, "__name__", repr(default))


def parameters_of(function):
    described = []
    for parameter in inspect.signature(function).parameters.values():
        variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.name not in ("self", "cls"):
            name = "" if variadic else parameter.name
            described.append((name, parameter.kind.name, as_literal(parameter.default)))
    return described


def describe_torch():
    signatures = {path: parameters_of(spelt_out(path)) for path in shared_callables()}
    return {"signatures": signatures, "initialisers": sorted(theirs("init").__all__)}


if __name__ == "__main__":
    store(PATH, describe_torch())
