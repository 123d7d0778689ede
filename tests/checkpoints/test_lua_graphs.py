"""nngraph's networks, and the layers of the first Lua networks."""

import jax
import numpy as np
import pytest

import nnfront as nn
from legacy_compat import ModulePlaceholder

from .files import LongStorage, Lua, Table, torch7_file
from .test_lua import container, layer, network, random, times


def graph(inputs, wire):
    """A gModule as nngraph lays it out. `wire(node, *inputs)` gives the outputs."""
    nodes = []

    def node(module, *sources, **fields):
        both_ways = dict(enumerate(sources, 1)) | {x: n for n, x in enumerate(sources, 1)}
        data = Table(fields, mapindex=both_ways, **({"module": module} if module else {}))
        nodes.append(Lua("nngraph.Node", data=data, id=len(nodes) + 1, children=[]))
        return data

    def split(source, count):
        whole = node(None, source, nSplitOutputs=count)
        return [node(None, whole, selectindex=n + 1) for n in range(count)]

    node.split = split
    start = node(None)
    given = split(start, inputs) if inputs > 1 else [start]
    node(None, *wire(node, *(node(layer("Identity"), x) for x in given)))
    return layer("gModule", forwardnodes=nodes, innode=nodes[0], outnode=nodes[-1], nInputs=inputs)


W_X, W_H = (np.sin(np.arange(12 * n, dtype=np.float32)).reshape(12, n) for n in (2, 3))


def lstm(node, x, c, h):
    parts = node(layer("Linear", weight=W_X), x), node(layer("Linear", weight=W_H), h)
    sums = node(layer("Reshape", size=LongStorage((4, 3))), node(layer("CAddTable"), *parts))
    gates = node.split(node(layer("SplitTable", dimension=2), sums), 4)
    keep, forget, show = (node(layer("Sigmoid"), gate) for gate in gates[:3])
    new = node(layer("CMulTable"), keep, node(layer("Tanh"), gates[3]))
    c = node(layer("CAddTable"), node(layer("CMulTable"), forget, c), new)
    return c, node(layer("CMulTable"), show, node(layer("Tanh"), c))


LSTM_FILE = torch7_file(graph(3, lstm))


def test_an_lstm_cell_runs_and_trains():
    x, c, h = random(5, 2), random(5, 3), random(5, 3)
    keep, forget, show, new = np.split(x @ W_X.T + h @ W_H.T, 4, axis=1)
    next_c = jax.nn.sigmoid(forget) * c + jax.nn.sigmoid(keep) * np.tanh(new)
    cell = network(graph(3, lstm))
    for run in (cell, nn.jit(cell)):
        found = run([x, c, h])
        np.testing.assert_allclose(found[0], next_c, atol=1e-5)
        np.testing.assert_allclose(found[1], jax.nn.sigmoid(show) * np.tanh(next_c), atol=1e-5)
    nn.backward(lambda: cell([x, c, h])[1].sum())
    assert [np.any(weight.grad) for weight in cell.parameters()] == [True, True]
    with pytest.raises(ValueError, match="takes 3 inputs, but got 4"):
        cell([x, c, h, h])


@pytest.mark.parametrize("inplace", [False, True])
def test_a_skip_connection_sees_what_a_layer_did_in_place(inplace):
    def u_net(node, x):
        down = node(times(2), x)
        leaky = node(layer("LeakyReLU", negval=0.5, inplace=inplace), down)
        return [node(layer("JoinTable", dimension=1), node(times(10), leaky), down)]

    found = network(graph(1, u_net))(np.float32([-1, 1]))
    assert found.tolist() == [-10, 20, -1 if inplace else -2, 2]


def test_overwriting_a_part_of_what_is_read_later_is_refused():
    def wire(node, x):
        part = node(layer("Narrow", dimension=1, index=1, length=1), x)
        return [node(layer("JoinTable", dimension=1), node(layer("ReLU", inplace=True), part), x)]

    model = network(graph(1, wire))
    assert isinstance(model, ModulePlaceholder)
    with pytest.raises(NotImplementedError, match="in place"):
        model(np.float32([-1, 1]))


def test_abs_square_sqrt_and_select():
    model = network(container("Sequential", layer("Abs"), layer("Sqrt"), layer("Square")))
    x = np.float32([-4, 0, 9])
    assert model(x).tolist() == [4, 0, 9]
    assert jax.grad(lambda x: model(x).sum())(x).tolist() == [-1, 0, 1]
    roots = [layer("Sqrt", eps=7, _type=f"torch.{kind}Tensor") for kind in ("Float", "Cuda")]
    assert [network(root)(x[2]) for root in roots] == [3, 4]
    assert network(layer("Select", dimension=1, index=-1))(x) == 9


def test_a_lookup_table_counts_from_one():
    table = network(layer("LookupTable", weight=W_X, paddingValue=3))
    np.testing.assert_array_equal(table(np.float32([[1, 12]])), W_X[None, [0, 11]])
    nn.backward(lambda: table(np.array([2, 3])).sum())
    assert np.flatnonzero(table.weight.grad[:, 0]).tolist() == [1]
    with pytest.raises((IndexError, ValueError)):
        table(np.array([0]))


def test_subsampling_sums_then_scales():
    x, weight, bias = random(2, 3, 4, 6), random(3), random(3)
    model = network(layer("SpatialSubSampling", weight=weight, bias=bias, kH=2, kW=3, dH=2, dW=3))
    sums = x.reshape(2, 3, 2, 2, 2, 3).sum((3, 5))
    expected = sums * weight[:, None, None] + bias[:, None, None]
    np.testing.assert_allclose(model(x), expected, atol=1e-5)
    np.testing.assert_allclose(model(x[0]), expected[0], atol=1e-5)


def test_a_convolution_map_follows_its_table():
    table = np.float32([[1, 1], [3, 1], [2, 2], [3, 1]])
    x, weight, bias = random(2, 3, 5, 7), random(4, 2, 3), random(2)
    fields = {"weight": weight, "bias": bias, "nInputPlane": 3, "dH": 1, "dW": 2}
    windows = np.lib.stride_tricks.sliding_window_view(x, (2, 3), (2, 3))[:, :, :, ::2]
    expected = np.zeros((2, 2, 4, 3)) + bias[:, None, None]
    for kernel, (source, target) in zip(weight, table.astype(int) - 1, strict=True):
        expected[:, target] += (windows[:, source] * kernel).sum((-2, -1))
    model = network(layer("SpatialConvolutionMap", connTable=table, **fields))
    np.testing.assert_allclose(model(x), expected, atol=1e-5)
    np.testing.assert_allclose(model(x[1]), expected[1], atol=1e-5)
    wrong = network(layer("SpatialConvolutionMap", connTable=table + 1, **fields))
    assert isinstance(wrong, ModulePlaceholder)
