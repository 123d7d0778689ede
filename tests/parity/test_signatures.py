"""Every public signature has torch's names, order, kinds and defaults."""

import inspect
import operator
import re
import typing

import pytest

import nnfront as nn

torch = pytest.importorskip("torch")

EXCEPTIONS = {
    r"Module\.__init__": "torch's *args and **kwargs only serve to raise an error",
    r"Module\.register_(forward|full_backward)(_pre)?_hook": "host=True is added",
    r"Module\.state_dict": "the deprecated positional arguments are gone",
    r"optim\.\w+\.step": "it takes gradients by name in place of a closure",
    r"utils\.rnn\.PackedSequence\.(to|cpu|cuda)": "torch passes on *args and **kwargs",
}
NAMESPACES = ["functional", "init", "optim", "utils", "utils.rnn"]
# Other things under the same names: cells are not tensors, and torch.nn.grad is a namespace.
NAMESAKES = ["Parameter", "Buffer", "grad", "optim.Optimizer"]


def ours(path):
    return operator.attrgetter(path)(nn)


def theirs(path):
    return operator.attrgetter(path)(torch if path.startswith("optim") else torch.nn)


def public_names(owner):
    return [name for name in getattr(owner, "__all__", dir(owner)) if not name.startswith("_")]


def shared_methods(path):
    for name in ["__init__", *public_names(ours(path))]:
        method, namesake = getattr(ours(path), name), getattr(theirs(path), name, None)
        inherited = path != "Module" and method is getattr(nn.Module, name, None)
        abstract = namesake is torch.nn.Module.forward
        if inspect.isfunction(method) and namesake and not (inherited or abstract):
            yield f"{path}.{name}"


def shared_callables():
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
        return torch.nn.utils.rnn.PackedSequence.__new__
    if inspect.isbuiltin(function):
        return documented(function)
    if list(inspect.signature(function).parameters)[-2:] != ["args", "kwargs"]:
        return function
    wrapped = inspect.getclosurevars(function).nonlocals
    overloads = typing.get_overloads(function) if path.endswith("__init__") else []
    return wrapped.get("if_false") or wrapped.get("meth") or [*overloads, function][0]


def parameters_of(function):
    described = []
    for parameter in inspect.signature(function).parameters.values():
        variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        # Functions, such as an activation, go by their names.
        default = getattr(parameter.default, "__name__", parameter.default)
        if parameter.name not in ("self", "cls"):
            described.append(("" if variadic else parameter.name, parameter.kind.name, default))
    return described


def test_signatures_are_those_of_torch():
    differences, used = [], set()
    for path in shared_callables():
        found, wanted = parameters_of(ours(path)), parameters_of(spelt_out(path))
        if found != wanted:
            excuses = {pattern for pattern in EXCEPTIONS if re.fullmatch(pattern, path)}
            used |= excuses
            if not excuses:
                differences.append(f"{path}\n  ours:  {found}\n  torch: {wanted}")
    assert not differences, "\n".join(differences)
    assert used == EXCEPTIONS.keys()


def test_every_initialiser_is_there():
    assert set(torch.nn.init.__all__) <= set(nn.init.__all__)
