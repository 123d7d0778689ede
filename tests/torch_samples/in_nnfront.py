"""Running a sample in nnfront."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
import nnfront.functional as F

from .trees import flatten, map_leaves, tensors_in

torch = pytest.importorskip("torch")

# These need a cell for the statistics or the weight, even where no number in it changes.
_UPDATING = ("batch_norm", "instance_norm", "embedding", "embedding_bag")


def translated(value):
    """An argument in nnfront's own types."""
    if isinstance(value, torch.Tensor):
        return value.detach()
    if isinstance(value, torch.dtype):
        return jnp.dtype(str(value).removeprefix("torch."))
    if isinstance(value, torch.Size):
        return tuple(value)
    if isinstance(value, torch.nn.LinearCrossEntropyOptions):
        return nn.LinearCrossEntropyOptions(**map_leaves(translated, dataclasses.asdict(value)))
    if isinstance(value, torch.nn.PairwiseDistance):
        return nn.PairwiseDistance(value.norm, value.eps, value.keepdim)
    if isinstance(value, torch.nn.TransformerEncoderLayer):
        return nn.TransformerEncoderLayer(
            value.self_attn.embed_dim,
            value.self_attn.num_heads,
            value.linear1.out_features,
            value.dropout.p,
            translated(value.activation),
            value.norm1.eps,
            value.self_attn.batch_first,
            value.norm_first,
            bias=value.linear1.bias is not None,
        )
    return getattr(F, value.__name__) if callable(value) else value


def build(sample):
    if sample.constructor is None:
        return getattr(F, sample.name)
    args, kwargs = map_leaves(translated, sample.constructor)
    layer = getattr(nn, sample.name)(*args, **kwargs)
    if not sample.is_error:
        layer.to(translated(sample.dtype))
    if sample.name.startswith("Lazy"):
        args, kwargs = map_leaves(translated, sample.call)
        layer(*args, **kwargs)
    return layer.train(sample.training)


@jax.jit
def _weighted_sum(outputs, cotangents):
    total = jnp.float32(0)
    for name, cotangent in cotangents.items():
        output = outputs[name]
        assert output.shape == cotangent.shape, f"{name} has shape {output.shape}"
        wide = jnp.promote_types(output.dtype, jnp.float32)
        total += (output.astype(wide) * cotangent.astype(wide).conj()).sum().real
    return total


@dataclasses.dataclass(frozen=True)
class _Place:
    """Stands for one of the call's tensors."""

    index: int


def _array(tensor):
    return nn.Buffer(tensor.detach()).value


class Run:
    """One sample. ``written`` are the positions of the tensors that torch wrote to."""

    def __init__(self, sample, written=()):
        self.target, self.written = build(sample), sorted(written)
        self.wants_cells = sample.name in _UPDATING
        tensors = tensors_in(sample.call)
        self.arrays = [_array(x) for x in tensors]
        self.trained = [i for i, x in enumerate(tensors) if x.requires_grad]
        places = {id(x): _Place(i) for i, x in enumerate(tensors)}
        self.call = map_leaves(lambda x: places.get(id(x)) or translated(x), sample.call)

    def forward(self, arrays):
        passed = [
            nn.Buffer(x) if i in self.written or self.wants_cells else x
            for i, x in enumerate(arrays)
        ]
        args, kwargs = map_leaves(lambda x: passed[x.index] if type(x) is _Place else x, self.call)
        outputs = dict(flatten(self.target(*args, **kwargs), "output"))
        outputs |= {f"input {i} afterwards": passed[i] for i in self.written}
        return {name: x.value if isinstance(x, nn.Buffer) else x for name, x in outputs.items()}

    def forward_and_backward(self, arrays, cotangents):
        if not cotangents:
            return self.forward(arrays)
        inputs = {i: nn.Parameter(arrays[i]) for i in self.trained}

        def loss():
            outputs = self.forward(
                [inputs[i].value if i in inputs else x for i, x in enumerate(arrays)]
            )
            return _weighted_sum(outputs, cotangents), outputs

        _, outputs = nn.backward(loss, has_aux=True)
        return outputs | {f"gradient of input {i}": _gradient(x) for i, x in inputs.items()}


def _gradient(parameter):
    return np.zeros(parameter.shape, parameter.dtype) if parameter.grad is None else parameter.grad


def outcome_of(sample, reference, transform):
    run = Run(sample, reference.written)
    layer = nn.Identity() if sample.constructor is None else run.target
    layer.load_state_dict(reference.state)
    cotangents = {name: _array(x) for name, x in reference.cotangents.items()}
    outcome = transform(run.forward_and_backward)(run.arrays, cotangents)
    for name, parameter in layer.named_parameters():
        if parameter.requires_grad and cotangents:
            outcome[f"gradient of {name}"] = _gradient(parameter)
    outcome |= {f"{name} afterwards": value for name, value in layer.state_dict().items()}
    return {name: np.asarray(value) for name, value in outcome.items()}


def attempt(sample, transform):
    """Does what an error input describes, and waits for its result."""
    if sample.call is None:
        build(sample)
    else:
        run = Run(sample)
        jax.block_until_ready(transform(run.forward)(run.arrays))
