"""The few things that a case does differently in torch and in nnfront."""

import importlib

import jax.numpy as jnp
import numpy as np

import nnfront


class Nnfront:
    nn = nnfront

    def dtype(self, name):
        return jnp.dtype(name)

    def array(self, values, dtype):
        return jnp.asarray(values.astype(jnp.dtype(dtype.replace("64", "32"))))

    def cell(self, array, differentiable):
        return nnfront.Parameter(array) if differentiable else nnfront.Buffer(array)

    def read(self, cell):
        return cell.value

    def to_numpy(self, array):
        return np.asarray(array)

    def weighted_sum(self, output, weights):
        return jnp.sum(output.astype(jnp.float32) * weights)

    def backward(self, function):
        return nnfront.backward(function, has_aux=True)[1]


class Torch:
    def __init__(self):
        self.torch = importlib.import_module("torch")
        self.torch.set_num_threads(1)
        self.nn = self.torch.nn

    def dtype(self, name):
        return getattr(self.torch, name)

    def array(self, values, dtype):
        return self.torch.tensor(values).to(self.dtype(dtype))

    def cell(self, array, differentiable):
        return array.requires_grad_(differentiable)

    def read(self, cell):
        return cell.clone()  # for inplace=True

    def to_numpy(self, array):
        if array.dtype == self.torch.bfloat16:
            return array.detach().float().numpy().astype(jnp.bfloat16)
        values = array.detach().numpy()
        return values.astype(np.int32 if values.dtype == np.int64 else values.dtype)

    def weighted_sum(self, output, weights):
        return (output.float() * self.torch.tensor(weights)).sum()

    def backward(self, function):
        loss, outputs = function()
        if getattr(loss, "requires_grad", False):
            loss.backward()
        return outputs
