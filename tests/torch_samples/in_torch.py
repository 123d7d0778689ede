"""Running a sample in torch, which gives the outcome that nnfront must match."""

import copy
from typing import NamedTuple

import numpy as np
import pytest

from nnfront._state.foreign import as_numpy

from .trees import flatten, map_leaves, tensors_in

torch = pytest.importorskip("torch")


class Reference(NamedTuple):
    # Outputs, gradients and what was written to, by name.
    outcome: dict
    cotangents: dict
    # The layer's state before the call.
    state: dict
    # The positions, among the call's tensors, of those that it changed.
    written: set
    is_random: bool


def to_numpy(tensor):
    return as_numpy(tensor.detach().resolve_conj().clone())


def build(sample):
    if sample.constructor is None:
        return getattr(torch.nn.functional, sample.name)
    torch.manual_seed(0)
    args, kwargs = map_leaves(_own_copy, sample.constructor)
    layer = getattr(torch.nn, sample.name)(*args, **kwargs)
    if not sample.is_error:
        layer.to(sample.dtype)
    if sample.name.startswith("Lazy"):
        layer(*sample.call[0], **sample.call[1])
    with torch.no_grad():
        # Ones and zeros would hide a parameter that is left out.
        for parameter in layer.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return layer.train(sample.training)


def _own_copy(value):
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    return copy.deepcopy(value) if isinstance(value, torch.nn.Module) else value


def _widened(tensor):
    if tensor.is_complex():
        return tensor.to(torch.complex128)
    return tensor.double() if tensor.is_floating_point() else tensor


def reference_of(sample, cotangents=None):
    """Given the ``cotangents`` of an earlier run, it repeats that run in float64."""
    target, is_wide = build(sample), cotangents is not None
    widen = _widened if is_wide else lambda tensor: tensor
    is_layer = sample.constructor is not None
    if is_layer:
        target._apply(widen)
    state = copy.deepcopy(target.state_dict()) if is_layer else {}

    tensors = tensors_in(sample.call)
    leaves = [widen(x.detach()).requires_grad_(x.requires_grad) for x in tensors]
    # A leaf could not be written to.
    passed = {id(x): leaf.clone() for x, leaf in zip(tensors, leaves, strict=True)}
    args, kwargs = map_leaves(lambda x: passed.get(id(x), x), sample.call)
    stream = torch.get_rng_state()
    outputs = dict(flatten(target(*args, **kwargs), "output"))
    is_random = not torch.equal(stream, torch.get_rng_state())

    if not is_wide:
        cotangents = {name: torch.randn_like(x) for name, x in outputs.items() if x.requires_grad}
    if cotangents:
        roots = [outputs[name] for name in cotangents]
        torch.autograd.backward(roots, [widen(x) for x in cotangents.values()])
    trained = {f"input {i}": x for i, x in enumerate(leaves)}
    trained |= dict(target.named_parameters()) if is_layer else {}
    outcome = outputs | {
        f"gradient of {name}": torch.zeros_like(x) if x.grad is None else x.grad
        for name, x in trained.items()
        if x.requires_grad and cotangents
    }
    written = set()
    for i, (leaf, after) in enumerate(zip(leaves, passed.values(), strict=True)):
        if after._version or to_numpy(after).tobytes() != to_numpy(leaf).tobytes():
            written.add(i)
            outcome[f"input {i} afterwards"] = after
    for name, value in target.state_dict().items() if is_layer else ():
        outcome[f"{name} afterwards"] = value
    arrays = {name: np.asarray(to_numpy(value)) for name, value in outcome.items()}
    return Reference(arrays, cotangents, state, written, is_random)


def refuses(sample):
    try:
        target = build(sample)
        if sample.call is not None:
            target(*sample.call[0], **sample.call[1])
    except Exception:
        return True
    return False
