"""Where TransformerEncoder leaves zeros at padded positions, as torch's nested tensors do."""

import contextlib
import warnings

import numpy as np
import pytest

import nnfront as nn

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)
AT_THE_END = np.array([[False, False, True], [False, True, True]])
CASES = {
    "inference": ({}, True),
    "frozen": ({"no_grad": False, "frozen": True}, True),
    "with gradients": ({"no_grad": False}, False),
    "training": ({"training": True}, False),
    "switched off": ({"enabled": False}, False),
    "padding first": ({"padding": AT_THE_END[:, ::-1].copy()}, False),
    "with a mask": ({"mask": np.zeros((3, 3), bool)}, False),
    "odd heads": ({"nhead": 1}, False),
    "norm first": ({"norm_first": True}, False),
    "no bias": ({"bias": False}, False),
}


def run(library, no_grad, array, case):
    settings = {"nhead": 2} | {n: case[n] for n in ("nhead", "norm_first", "bias") if n in case}
    layer = library.TransformerEncoderLayer(
        4, dim_feedforward=4, dropout=0.0, batch_first=True, **settings
    )
    encoder = library.TransformerEncoder(layer, 1, None, case.get("enabled", True))
    encoder.train(case.get("training", False)).requires_grad_(not case.get("frozen"))
    mask, padding = case.get("mask"), array(case.get("padding", AT_THE_END))
    with no_grad() if case.get("no_grad", True) else contextlib.nullcontext():
        return encoder(array(X), None if mask is None else array(mask), padding)


@pytest.mark.parametrize("name", CASES)
def test_padded_positions(name):
    settings, is_blank = CASES[name]
    output = run(nn, nn.no_grad, np.asarray, settings)
    np.testing.assert_array_equal((np.asarray(output) == 0).all(-1), AT_THE_END & is_blank)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", CASES)
def test_torch_agrees(name):
    torch = pytest.importorskip("torch")
    settings, is_blank = CASES[name]
    with warnings.catch_warnings(action="ignore"):
        output = run(torch.nn, torch.no_grad, torch.tensor, settings)
    np.testing.assert_array_equal((output == 0).all(-1), AT_THE_END & is_blank)


def test_a_frozen_encoder_blanks_unless_its_input_needs_a_gradient():
    layer = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 1).eval().requires_grad_(False)
    weight = nn.Parameter(1.0)

    def padded_output(x):
        return abs(encoder(x, src_key_padding_mask=AT_THE_END)[0, 2]).sum()

    @nn.jit
    def losses():
        after = nn.backward(lambda: weight * padded_output(X))
        return after, nn.backward(lambda: padded_output(weight * X))

    after, before = losses()
    assert after == 0 and before > 0
