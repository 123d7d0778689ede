"""Write the old checkpoint and the losses that follow it.

Run it in this folder, with Python 3.7, torch 1.0.0 and scikit-learn.
"""

import argparse
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn


class GatedNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 8, 3, padding=1)
        self.norm = nn.BatchNorm2d(8)
        self.gate = nn.Linear(8, 8)
        self.head = nn.Linear(8 * 4 * 4, 10)

    def forward(self, x):
        x = F.relu(self.norm(self.conv(x)))
        x = x * torch.sigmoid(self.gate(x.mean(3).mean(2))).view(x.size(0), -1, 1, 1)
        return self.head(F.max_pool2d(x, 2).view(x.size(0), -1))


def train_epoch(model, optimizer, images, labels, batch_size):
    model.train()
    losses = []
    for end in range(batch_size, len(images) + 1, batch_size):
        batch = slice(end - batch_size, end)
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images[batch]), labels[batch])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main():
    args = argparse.Namespace(lr=0.03, momentum=0.9, batch_size=64)
    digits = load_digits()
    split = train_test_split(np.float32(digits.images[:, None] / 16), digits.target, random_state=0)
    train_images, test_images, train_labels, test_labels = map(torch.from_numpy, split)

    torch.manual_seed(0)
    model = GatedNet()
    optimizer = torch.optim.SGD(model.parameters(), args.lr, args.momentum)
    run = (model, optimizer, train_images, train_labels, args.batch_size)
    losses = train_epoch(*run)
    correct = model.eval()(test_images).argmax(1) == test_labels
    checkpoint = {
        "model": model,
        "optimizer": optimizer.state_dict(),
        "args": args,
        "losses": np.float32(losses),
        "accuracy": correct.double().mean().item(),
    }
    # torch would embed each class's source text and local path.
    with mock.patch("inspect.getsourcefile", side_effect=OSError):
        torch.save(checkpoint, "digits_run.pth.tar")
    np.savetxt("digits_run_later_losses.txt", train_epoch(*run) + train_epoch(*run), "%.7f")


if __name__ == "__main__":
    main()
