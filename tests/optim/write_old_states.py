"""Run by an old torch, in this folder: saves each optimizer and scheduler, and how it went on."""

import warnings

import numpy as np

# Classes by their names in the module of optimizers or schedulers, and their arguments.
OPTIMIZERS = ["Adadelta", "Adagrad", "Adamax", "ASGD", "LBFGS", "NAdam", "RAdam", "Rprop"]
SCHEDULERS = {
    "StepLR": (7, 0.5),
    "MultiStepLR": ([5, 25], 0.5),
    "ExponentialLR": (0.9,),
    "CosineAnnealingLR": (50,),
    "CosineAnnealingWarmRestarts": (4, 2),
    "CyclicLR": (0.01, 0.1, 6),
    "OneCycleLR": (0.1, 50),
    "LambdaLR": (lambda epoch: 1 / (epoch + 2),),
    "LinearLR": (0.1, 1, 30),
    "ReduceLROnPlateau": ("min", 0.5, 2),
}


def minimise(optimizer, backward, start, stop):
    (weight,) = optimizer.param_groups[0]["params"]
    for index in range(start, stop):

        def closure(target=index % 3):
            optimizer.zero_grad()
            return backward(lambda: ((weight - target) ** 2).sum() + (weight**4).sum())

        optimizer.step(closure)
    return weight.tolist()


def schedule(scheduler, start, stop):
    rates = []
    for index in range(start, stop):
        scheduler.step(*[float(np.sin(index))] * hasattr(scheduler, "patience"))
        rates.append(scheduler.optimizer.param_groups[0]["lr"])
    return rates


def options(name):
    return {"lr": 0.1, "max_iter": 2, "history_size": 3} if name == "LBFGS" else {}


def write(torch):
    import copy

    def backward(loss):
        value = loss()
        value.backward()
        return value

    def weights():
        return [torch.nn.Parameter(torch.tensor([1.0, -2.0]))]

    found = {}
    for name in (name for name in OPTIMIZERS if hasattr(torch.optim, name)):
        optimizer = getattr(torch.optim, name)(weights(), **options(name))
        start = minimise(optimizer, backward, 0, 8)
        saved = copy.deepcopy(optimizer.state_dict())
        found[name] = {
            "start": start,
            "optimizer": saved,
            "end": minimise(optimizer, backward, 8, 12),
        }
    for name in (name for name in SCHEDULERS if hasattr(torch.optim.lr_scheduler, name)):
        kind, twins = getattr(torch.optim.lr_scheduler, name), []
        for stop in (20, 40):
            twins.append(kind(torch.optim.SGD(weights(), 0.1, 0.9), *SCHEDULERS[name]))
            rates = schedule(twins[-1], 0, stop)
        state = twins[0].state_dict()
        state.pop("_scale_fn_ref", None)  # a weak reference, which torch 1.13 itself cannot save
        found[name] = {"optimizer": twins[0].optimizer.state_dict(), "scheduler": state}
        found[name]["rates"] = rates[20:]
    torch.save(found, "stored/torch" + torch.__version__.split("+")[0] + ".pth")


if __name__ == "__main__":
    import torch

    warnings.simplefilter("ignore")
    write(torch)
