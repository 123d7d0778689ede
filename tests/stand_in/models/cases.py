"""Cases for check.py: models from PyPI. An entry is `name: (package, model, inputs[, call])`.

Real torch builds the model and saves it. The stand-in loads that file and must give the same
outputs and gradients: eagerly and, unless the case is in EAGER, under `torch.compile`.
"""

# Runs before each package's own setup. In an expression, `n` is the batch size, `x` the list of
# inputs and `model` the model.
SETUP = """
import sys, unittest.mock
from torch import randn, rand, randint, arange

def absent(*names):  # imported at the top of a package, but not used by its models
    sys.modules.update({name: unittest.mock.MagicMock() for name in names})

def train(model, optimizer, x, y, steps=7):  # gives how far each weight moved
    before = [p.detach().clone() for p in model.parameters()]
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    return [p.detach() - old for p, old in zip(model.parameters(), before)]
"""
MLP = "nn.Sequential(nn.Linear(8, 12), nn.Tanh(), nn.Linear(12, 4))"
BATCH = "randn(32, 8), randint(4, (32,))"
TAGS = "randn(7, 3, 5), randint(5, (7, 3)), (arange(7)[:, None] < torch.tensor([7, 4, 2]))"

# A package is its pins, installed without dependencies, and the statements that import it.
TV = "torchvision==0.2.2.post3 six==1.16.0 pillow==10.4.0"
OLD_PIL = "import PIL; PIL.PILLOW_VERSION = '5'; "  # a name that Pillow 7 removed
VISION = TV, OLD_PIL + "from torchvision import models"
BERT = (
    "pytorch-pretrained-bert==0.6.2",
    "absent('boto3', 'botocore.exceptions', 'requests', 'regex')\n"
    "from pytorch_pretrained_bert import *",
)
VIT = (
    f"vit-pytorch==1.6.5 einops==0.8.0 packaging==24.1 {TV}",
    OLD_PIL + "from vit_pytorch.simple_flash_attn_vit import SimpleViT",
)
CRF = "pytorch-crf==0.7.2", "from torchcrf import CRF"
JULIUS = "julius==0.2.8", "import julius"
OPTIM = "torch-optimizer==0.3.0 pytorch-ranger==0.1.1", "import torch_optimizer as optim"

CASES = {
    "torchvision/densenet": (
        VISION,
        "models.DenseNet(4, (1, 1), 8, num_classes=10)",
        "randn(n, 3, 32, 32)",
    ),
    "bert/gpt2-with-past": (
        BERT,
        "GPT2LMHeadModel(GPT2Config(99, 32, 32, 32, 1, 4, initializer_range=0.2))",
        "randint(99, (n, 9)), randint(99, (n, 3))",
        "model(x[1], past=model(x[0])[1])",
    ),
    "bert/adam": (
        BERT,
        MLP,
        BATCH,
        "train(model, BertAdam(model.parameters(), 0.01, 0.3, 10, max_grad_norm=0.1), *x)",
    ),
    "vit/flash": (
        VIT,
        "SimpleViT(image_size=16, patch_size=8, num_classes=4, dim=8, depth=1, heads=2, mlp_dim=8)",
        "randn(n, 3, 16, 16)",
    ),
    "crf/likelihood": (CRF, "CRF(5)", TAGS, "model(x[0], x[1], x[2].byte(), 'none')"),
    "crf/viterbi": (CRF, "CRF(5)", TAGS, "model.decode(x[0], x[2])"),
    "julius/convolution": (JULIUS, "julius.FFTConv1d(2, 3, 40)", "randn(n, 2, 400)"),
    "julius/resample": (JULIUS, "julius.ResampleFrac(4, 3)", "randn(n, 2, 401)"),
    "optimizer/ranger": (
        OPTIM,
        MLP,
        BATCH,
        "train(model, optim.Ranger(model.parameters(), 0.05), *x)",
    ),
    "optimizer/lookahead-lamb": (
        OPTIM,
        MLP,
        BATCH,
        "train(model, optim.Lookahead(optim.Lamb(model.parameters(), 0.02), 3), *x)",
    ),
}
COMPILED = {"torchvision/densenet", "bert/gpt2-with-past", "vit/flash", "julius/convolution"}
EAGER = CASES.keys() - COMPILED
