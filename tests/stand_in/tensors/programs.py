"""Random programs of views, writes and arithmetic, as lines of Python for either library.

They keep clear of what torch leaves undefined: a source never overlaps its target, and no write
reaches a tensor that a backward pass needs. Both are met with a ``clone``.
"""

import random
import warnings

import numpy as np

from .calls import values_of

# Few shapes, since each compiles afresh.
_START = """
leaf = torch.tensor(numbers(4, 4), requires_grad=True)
weight = torch.tensor(numbers(4), requires_grad=True)
t0 = leaf * 1
t1 = torch.tensor(numbers(4, 4))
a2 = numbers(4, 4)
t2 = torch.from_numpy(a2)
t3 = torch.tensor(numbers(4, 4)) + 1
"""
_VIEWS = """
{x}[{i}]
{x}[:, {i}]
{x}[1:3]
{x}[..., ::2]
{x}[None]
{x}[...]
{x}.transpose(0, -1)
{x}.view(-1)
{x}.view(2, -1)
{x}.reshape(-1)
{x}.flatten()
{x}.contiguous()
{x}.squeeze()
{x}.narrow(-1, 1, 2)
{x}.chunk(2)[1]
{x}.diagonal()
{x}.unfold(0, 2, 2)
{x}.expand(2, *{x}.shape)
{x}[..., :1].expand_as({x})
{x}.detach()
{x}.data
"""
_ARITHMETIC = """
{x} + {y}
{x}.clone() * {y}.clone()
{x}.clone().sin()
{x}.sum(0)
{x}.clone()
{x}[[1, 0, 1]]
torch.stack([{x}, {y}])
"""
_WRITES = """
{x}.add_({y}.clone())
{x} -= {y}.clone()
{x}.mul_({y}.clone())
{x}.mul_(2)
{x}.copy_({y}.clone())
{x}.fill_({n})
{x}.zero_()
{x}.clamp_(-1, 1)
{x}.masked_fill_({x} > 0, {n})
{x}[{i}] = {n}
{x}[{i}] = {y}.clone()
{x}[..., {i}] += {y}.clone()
{x}[[1, 0]] = {y}.clone()
{x}[{x} < 0] = {n}
{x}.data.add_({n})
{x}.data[{i}] = {n}
{x}.detach().mul_(2)
torch.add({x}.detach().clone(), {n}, out={x})
"""
_OTHERS = """
a{new} = {x}.detach().numpy()
t{new} = torch.from_numpy({a})
{a}[{i}] = {n}
{a} *= 2
{x}.unsqueeze_(0)
{x}.transpose_(0, -1)
leaf.data = leaf.detach() + {n}
seen.append({x}.detach().clone())
with torch.no_grad(): t{new} = {x}[{i}]
"""


def _ran(library, lines):
    generator = np.random.default_rng(0)

    def numbers(*shape):
        return (generator.integers(-12, 13, shape) / 4).astype(np.float32)

    names = {"torch": library, "numbers": numbers, "seen": []}
    exec("\n".join([_START, *lines]), names)
    return names


def _of_kind(kind, names):
    return {name: x for name, x in names.items() if isinstance(x, kind)}


def outcome_of(library, lines):
    """All values at the end, and the gradients of a weighted sum of them."""
    names = _ran(library, lines)
    tensors = _of_kind(library.Tensor, names)
    outcome = {name: x.copy() for name, x in _of_kind(np.ndarray, names).items()}
    moving = [x for x in tensors.values() if x.requires_grad]
    cotangents = [library.tensor(np.array(names["numbers"](*x.shape))) for x in tensors.values()]
    pairs = zip(cotangents, tensors.values(), strict=True)
    library.autograd.backward(moving, [cotangent for cotangent, x in pairs if x.requires_grad])
    tensors |= {f"seen {i}": x for i, x in enumerate(names["seen"])}
    tensors |= {f"{name}.grad": names[name].grad for name in ("leaf", "weight")}
    return outcome | {name: values_of(library, x) for name, x in tensors.items()}


def _proposal(choices, names, library, new):
    tensors = list(_of_kind(library.Tensor, names))
    # The newest are the likeliest, which makes for views of views.
    x, y = choices.choices(tensors, range(1, len(tensors) + 1), k=2)
    (table,) = choices.choices([_VIEWS, _ARITHMETIC, _WRITES, _OTHERS], [4, 1, 4, 2])
    line = choices.choice(table.strip().splitlines())
    if table is _VIEWS:
        line = f"t{{new}} = {line}"
    elif table is _ARITHMETIC:
        # A result of the stand-in's is always contiguous, and one of torch's need not be.
        line = f"t{{new}} = ({line}).contiguous()"
    elif table is _WRITES and choices.random() < 0.25:
        line = f"with torch.no_grad(): {line}"
    a = choices.choice(list(_of_kind(np.ndarray, names)))
    y = choices.choice([y, "weight", "weight[0]"])
    i, n = choices.randint(-1, 1), choices.randint(2, 5)
    return line.format(x=x, y=y, a=a, new=new, i=i, n=n)


def program_of(torch, seed, length=16):
    """Of random lines, those that real torch takes."""
    choices, lines = random.Random(seed), []
    while len(lines) < length:
        line = _proposal(choices, _ran(torch, lines), torch, new=len(lines) + 4)
        try:
            with warnings.catch_warnings(action="error"):
                outcome_of(torch, [*lines, line])
        except (RuntimeError, IndexError, ValueError, UserWarning):
            continue
        lines.append(line)
    return lines
