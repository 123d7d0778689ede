"""ResNet-18 and GPT-2 as torch functions of the published weights, sharing no notebook code."""

import torch
import torch.nn.functional as F


def resnet18(weights, images):
    def conv_norm(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        x = F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        names = ("running_mean", "running_var", "weight", "bias")
        return F.batch_norm(x, *(weights[f"{norm}.{name}"] for name in names))

    x = F.max_pool2d(conv_norm(images, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        shortcut, stride = x, 1
        if f"{block}.downsample.0.weight" in weights:
            stride = 2
            shortcut = conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = conv_norm(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
        x = (conv_norm(x, f"{block}.conv2", f"{block}.bn2") + shortcut).relu()
    return F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def gpt2(weights, tokens):
    def norm(x, name):
        return F.layer_norm(x, (768,), weights[f"{name}.weight"], weights[f"{name}.bias"])

    def dense(x, name):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    length = tokens.shape[1]
    future = torch.ones(length, length, dtype=torch.bool).triu(1)
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][:length]
    for block in (f"h.{index}" for index in range(12)):
        projected = dense(norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn")
        query, key, value = projected.unflatten(2, (3, 12, 64)).unbind(2)
        scores = torch.einsum("bqhd,bkhd->bhqk", query, key) / 8
        attention = scores.masked_fill(future, -torch.inf).softmax(-1)
        attended = torch.einsum("bhqk,bkhd->bqhd", attention, value).flatten(2)
        x = x + dense(attended, f"{block}.attn.c_proj")
        hidden = F.gelu(dense(norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc"), approximate="tanh")
        x = x + dense(hidden, f"{block}.mlp.c_proj")
    return norm(x, "ln_f") @ weights["wte.weight"].T
