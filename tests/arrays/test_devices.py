"""The names of devices."""

import jax
import pytest

import nnfront as nn


@pytest.mark.parametrize("platform", ["cuda", "rocm"])
def test_cuda_names_the_gpus_of_either_maker(platform, monkeypatch):
    gpus = jax.devices("cpu")[2:]

    def local_devices(backend=None):
        if backend not in (None, "gpu", platform):
            raise RuntimeError(f"Unknown backend {backend}")
        return gpus

    monkeypatch.setattr(jax, "local_devices", local_devices)
    layer = nn.Linear(2, 2, device="cuda:1")
    assert layer.weight.devices() == {gpus[1]}
    assert layer.cuda().weight.devices() == {gpus[0]}
    assert layer.cuda(1).weight.devices() == {gpus[1]}
    assert layer.to("cuda").weight.devices() == {gpus[0]}
    with pytest.raises(RuntimeError, match="no device 'cuda:2'"):
        layer.cuda(2)


def test_a_compiled_write_that_ignores_the_old_values_keeps_their_device():
    device = jax.devices("cpu")[1]
    layer = nn.BatchNorm1d(2, device=device)
    nn.jit(layer.reset_parameters)()
    assert layer.weight.devices() == layer.running_mean.devices() == {device}
