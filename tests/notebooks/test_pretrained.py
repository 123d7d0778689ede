"""The notebooks' own ResNet-18 and GPT-2 give torch's logits on the published weights."""

import json

import numpy as np
import pytest

import nnfront as nn
from tests.helpers import close

from .hub import GPT2, RESNET, download_or_skip
from .running import FOLDER

pytestmark = [pytest.mark.exhaustive, pytest.mark.usefixtures("notebooks_extra")]


def notebook_model(name):
    """Run the cells tagged "model", which define the model and load its weights."""
    namespace = {"__name__": name}
    for cell in json.loads((FOLDER / f"{name}.ipynb").read_bytes())["cells"]:
        if "model" in cell["metadata"].get("tags", []):
            exec(compile("".join(cell["source"]), name, "exec"), namespace)
    return namespace["model"]


def torch_logits(reference, file, inputs):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file

    from . import references

    weights = load_file(download_or_skip(*file))
    return getattr(references, reference)(weights, torch.from_numpy(inputs)).numpy()


def test_resnet18():
    from sklearn.datasets import load_sample_images

    # An odd size tries the padding of every strided layer.
    crops = np.float32(load_sample_images().images)[:, 100:324, 150:401]
    images = (crops.transpose(0, 3, 1, 2) - 115) / 58
    expected = torch_logits("resnet18", RESNET, images)
    close(
        nn.jit(notebook_model("3_resnet_grad_cam"))(images),
        expected,
        rtol=0,
        atol=1e-3,
        strict=True,
    )


def test_gpt2_with_and_without_its_cache():
    tokens = np.random.default_rng(0).integers(50257, size=(2, 8), dtype=np.int32)
    expected = torch_logits("gpt2", GPT2, tokens)
    model = nn.jit(notebook_model("4_gpt2_generation"))
    close(model(tokens), expected, rtol=0, atol=1e-3, strict=True)
    # The second sequence finds the first one's keys and values in the cache.
    for sequence, logits in zip(tokens, expected, strict=True):
        steps = [model(token.reshape(1, 1), np.int32(i))[0, 0] for i, token in enumerate(sequence)]
        close(np.stack(steps), logits, rtol=0, atol=1e-3, strict=True)
