"""Usage: write_demo.py CORPUS data (needs scikit-learn), then CORPUS model (torch 1.0.0)."""

import os
import sys

import numpy as np


def write_data(root):
    from sklearn.datasets import load_digits

    digits = load_digits()
    order = np.random.RandomState(0).permutation(len(digits.target))
    images, labels = digits.images.astype(np.uint8)[order], digits.target.astype(np.uint8)[order]
    np.savez_compressed(
        os.path.join(root, "demo", "digits.npz"),
        train_images=images[:1347],
        train_labels=labels[:1347],
        test_images=images[1347:],
        test_labels=labels[1347:],
    )


def write_model(root):
    import torch
    from torch import nn

    from recording import Recorder

    data = np.load(os.path.join(root, "demo", "digits.npz"))
    x, test_x = (
        torch.from_numpy(data[part + "_images"][:, None] / np.float32(16)).float()
        for part in ("train", "test")
    )
    y, test_y = (torch.from_numpy(data[part + "_labels"]).long() for part in ("train", "test"))
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.ReflectionPad2d(1),
        nn.Conv2d(1, 16, 3),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.ReflectionPad2d(1),
        nn.Conv2d(16, 32, 3),
        nn.BatchNorm2d(32),
        nn.ELU(),
        nn.Dropout2d(0.1),
        nn.AdaptiveAvgPool2d(1),
        nn.Conv2d(32, 10, 1),
    )
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)

    def accuracy(images, labels):
        with torch.no_grad():
            return (model.eval()(images).view(-1, 10).argmax(1) == labels).float().mean().item()

    while accuracy(x, y) < 0.85:
        batch = torch.randperm(len(x))[:64]
        optimizer.zero_grad()
        nn.functional.cross_entropy(model.train()(x[batch]).view(-1, 10), y[batch]).backward()
        optimizer.step()
    score = accuracy(test_x, test_y)
    Recorder(root, "demo").model(
        "digits_torch100.pth",
        model,
        test_x,
        "digits CNN; input is test_images[:, None] / 16; logits have shape (450, 10, 1, 1); "
        "test accuracy %.4f (%d of 450)" % (score, round(score * 450)),
    )
    print("test accuracy %.4f" % score)


if __name__ == "__main__":
    {"data": write_data, "model": write_model}[sys.argv[2]](sys.argv[1])
