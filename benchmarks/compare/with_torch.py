"""The models in torch, eager or under ``torch.compile``."""

import inspect
import itertools
from collections.abc import Callable
from functools import partial

import jax
import numpy as np
import torch
import torch.nn.functional as F

import nnfront as nn

from . import models
from .training import Trainer

DEVICE = "cuda" if jax.default_backend() == "gpu" else "cpu"


def wait() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


class Combined(torch.nn.Module):
    """One of the benchmark's own modules: children, and a function that uses them."""

    def __init__(self, source: nn.Module, function: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.function = function
        for name, child in source.named_children():
            self.add_module(name, translate(child))
        for name, parameter in source.named_parameters(recurse=False):
            self.register_parameter(name, torch.nn.Parameter(torch.empty(parameter.shape)))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.function(self, x)


def attend(layer: models.Attention, _: Combined, x: torch.Tensor) -> torch.Tensor:
    parts = x.unflatten(-1, (3, layer.heads, -1)).permute(2, 0, 3, 1, 4)
    mixed = F.scaled_dot_product_attention(*parts, dropout_p=layer.p, is_causal=layer.is_causal)
    return mixed.transpose(1, 2).flatten(2)


def translate(layer: nn.Module) -> torch.nn.Module:
    match layer:
        case nn.Sequential():
            return torch.nn.Sequential(*map(translate, layer))
        case models.Residual():
            return Combined(layer, lambda self, x: self.body(x) + self.shortcut(x))
        case models.Skip():
            return Combined(layer, lambda self, x: torch.cat([x, self.body(x)], 1))
        case models.Beside():
            return Combined(layer, lambda self, x: torch.cat([self.first(x), self.second(x)], 1))
        case models.Tokens():
            return Combined(layer, lambda _, x: x.flatten(2).transpose(1, 2))
        case models.FirstToken():
            return Combined(layer, lambda _, x: x[:, 0])
        case models.Recurrent():
            return Combined(layer, lambda self, x: self.lstm(x)[0])
        case models.Positions():
            return Combined(layer, lambda self, x: x + self.weight)
        case models.Attention():
            return Combined(layer, partial(attend, layer))
        case nn.LSTM():
            return torch.nn.LSTM(layer.input_size, layer.hidden_size, batch_first=True)
        case nn.ReLU():
            return torch.nn.ReLU(inplace=True)
    # The rest have torch's names, and keep their arguments as attributes.
    twin = getattr(torch.nn, type(layer).__name__)
    names = inspect.signature(twin).parameters
    arguments = {name: getattr(layer, name) for name in names if hasattr(layer, name)}
    if "bias" in arguments:
        arguments["bias"] = layer.bias is not None
    return twin(**arguments)


def _peak_bytes(step: Callable[[], object], kept: list[torch.Tensor]) -> int:
    """What stays between steps, and the most that one step allocates on top of it."""
    if DEVICE == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        extra = torch.cuda.max_memory_allocated() - before
    else:
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            step()
        events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
        extra = max(itertools.accumulate(e.nbytes() for e in events if e.name() == "[memory]"))
    return extra + sum(tensor.nbytes for tensor in kept)


def trainer(source: nn.Module, work: models.Workload, compiled: bool = False) -> Trainer:
    model = translate(source)
    model.load_state_dict({k: torch.tensor(np.array(v)) for k, v in source.state_dict().items()})
    model.to(DEVICE)
    x, y = (torch.tensor(array, device=DEVICE) for array in work.batch())
    y = y.long()
    if DEVICE == "cuda":
        # What torch's tuning guide advises. Its precision stays the default, which is nnfront's.
        torch.backends.cudnn.benchmark = True
        if x.ndim == 4:
            model, x = (item.to(memory_format=torch.channels_last) for item in (model, x))
    kind = torch.optim.Adam
    if work.optimizer == "sgd":
        kind = partial(torch.optim.SGD, momentum=models.MOMENTUM)
    optimizer = kind(model.parameters(), models.LEARNING_RATES[work.optimizer], fused=True)

    def loss_fn(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=work.bfloat16):
            scores = model(x)
            if work.has_tokens:
                scores, y = scores.flatten(0, 1), y.ravel()
            return F.cross_entropy(scores, y)

    if compiled:
        torch.compiler.reset()
        loss_fn = torch.compile(loss_fn)

    def step() -> torch.Tensor:
        loss = loss_fn(x, y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        wait()
        return loss.detach()

    def peak_bytes() -> int:
        moments = [tensor for state in optimizer.state.values() for tensor in state.values()]
        return _peak_bytes(step, [x, y, *model.state_dict().values(), *moments])

    return Trainer(step, peak_bytes)


compiled_trainer = partial(trainer, compiled=True)
