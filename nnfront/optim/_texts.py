"""The text that the docstrings of the optimizers share, and that of the schedulers."""

OPTIMIZER = """
Args:
    params: What to train: a module, its ``parameters()`` or ``named_parameters()``, or a list of
        groups with settings of their own, such as ``{"params": head.parameters(), "lr": 0.1}``.
    lr: The learning rate: a number, or an optax schedule, which gets the number of steps taken.
        Assigning ``param_groups[i]["lr"]`` changes it without a new compile.
    weight_decay: This multiple of each parameter is added to its gradient, as an L2 penalty would.
    maximize: Whether to go up the gradient, so that the objective rises.
    foreach: Accepted, and makes no difference: a step is always one fused program.
    fused: Accepted, and makes no difference: a step is always one fused program.
    capturable: Accepted, and makes no difference: a step can always be compiled by ``nn.jit``.
    differentiable: Must be False. To differentiate through an update, use ``nn.functionalize``
        with optax.
"""

DECOUPLED_DECAY = """
Args:
    weight_decay: Each step multiplies the parameters by ``1 - lr * weight_decay``. The gradient is
        not changed.
"""

ADAM = """
Args:
    betas: The share of the old value that each step keeps in the running average of the gradient,
        and in that of its square.
    eps: What is added to the root of the average square, to avoid dividing by zero.
    amsgrad: Whether to use the largest average square so far in place of the present one (Reddi,
        Kale and Kumar, 2018).
    decoupled_weight_decay: If True, the decay is that of ``AdamW``: it leaves the gradient alone,
        and each step multiplies the parameters by ``1 - lr * weight_decay``.
"""

SCHEDULER = """
Call ``scheduler.step()`` after the optimizer's step, outside any function that ``nn.jit`` compiles.
A new rate costs no new compile. "Epoch" here means one such call, however often you make it.

Args:
    optimizer: The optimizer whose learning rates are set. It must have parameter groups, as those
        of ``nn.optim`` do, and its ``lr`` cannot be an optax schedule.
    last_epoch: The last epoch that is already done, or -1 to start from the beginning. For any
        other value each group needs an ``"initial_lr"``. It is simpler to resume with
        ``load_state_dict``.
"""

CYCLING = """
Args:
    max_lr: The highest rate: one for all groups, or a list with one for each.
    cycle_momentum: Whether the optimizer's momentum, or its first beta, falls as the rate rises and
        rises as it falls. Pass False for an optimizer that has neither.
    base_momentum: The lowest momentum, at the peak of the rate. It may be a list, as ``max_lr``.
    max_momentum: The highest momentum, where the rate is lowest. It may be a list too.
"""
