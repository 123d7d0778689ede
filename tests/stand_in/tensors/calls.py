"""A call as plain data, which either library can make, and the comparison of what they give."""

import dataclasses
import functools
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

# The error allowed, relative to each value plus its array's typical size, as in tests/parity.
_TOLERANCES = {2: 0, 4: 2e-5, 8: 1e-11}


@dataclass(frozen=True)
class Data:
    """Stands for a tensor."""

    values: np.ndarray
    requires_grad: bool = False

    def __repr__(self):
        return f"{self.values.dtype}{list(self.values.shape)}"


@dataclass(frozen=True)
class Constant:
    """Stands for an attribute of the library, such as ``float32``."""

    name: str

    def __repr__(self):
        return self.name


@dataclass(frozen=True)
class Call:
    """``form`` is "function", "method", "in-place" or "out"."""

    name: str
    args: tuple
    kwargs: dict
    form: str = "function"
    place: str = ""

    def __repr__(self):
        shown = [*map(repr, self.args), *(f"{key}={x!r}" for key, x in self.kwargs.items())]
        return f"{self.place} {self.form} {self.name}({', '.join(shown)})"

    def mapped(self, convert):
        args, kwargs = map_leaves(convert, (self.args, self.kwargs))
        return dataclasses.replace(self, args=args, kwargs=kwargs)

    def data(self):
        leaves = []
        self.mapped(leaves.append)
        return [x for x in leaves if isinstance(x, Data)]


def map_leaves(convert, value):
    if type(value) in (tuple, list):
        return type(value)(map_leaves(convert, item) for item in value)
    if type(value) is dict:
        return {key: map_leaves(convert, item) for key, item in value.items()}
    return convert(value)


def is_inexact(dtype):
    return dtype.kind not in "biuU"


def doubled(value):
    if isinstance(value, Data) and is_inexact(value.values.dtype):
        wide = np.complex128 if value.values.dtype.kind == "c" else np.float64
        return Data(value.values.astype(wide), value.requires_grad)
    return value


def tensor_of(library, values):
    if values.dtype == jnp.bfloat16:
        return library.tensor(values.astype(np.float32), dtype=library.bfloat16)
    return library.tensor(values)


def values_of(library, tensor):
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.dtype == library.bfloat16:
        return tensor.float().numpy().astype(jnp.bfloat16)
    return tensor.numpy().copy()


def flattened(result, path="result"):
    if isinstance(result, (tuple, list)):
        for index, item in enumerate(result):
            yield from flattened(item, f"{path}.{index}")
    else:
        yield path, result


def result_of(library, call):
    first, *others = call.args or [None]
    if call.form == "method":
        member = getattr(first, call.name)
        return member(*others, **call.kwargs) if callable(member) else member
    if call.form == "in-place":
        target = first.clone()
        assert getattr(target, f"{call.name}_")(*others, **call.kwargs) is target
        return target
    function = functools.reduce(getattr, call.name.split("."), library)
    result = function(*call.args, **call.kwargs)
    if call.form == "function":
        return result
    is_several = isinstance(result, tuple)
    out = tuple(x.new_empty(0) for x in result) if is_several else result.new_empty(0)
    function(*call.args, **call.kwargs, out=out)
    return out


def _without_signs(*places):
    """For the vectors of a decomposition, each of which may be scaled by a unit."""

    def normal_form(result):
        return [x.abs() if i in places else x for i, x in enumerate(result)]

    return normal_form


def _of_svd(result, is_transposed):
    """The vectors that only complete a basis are arbitrary."""
    u, s, v = result
    count = s.shape[-1]
    kept = v[..., :count, :] if is_transposed else v[..., :count]
    return u[..., :count].abs(), s, kept.abs(), *u.shape, *v.shape


# What is compared, where torch leaves a part of the result open.
_NORMAL_FORMS = {
    "svd": lambda result: _of_svd(result, False),
    "linalg.svd": lambda result: _of_svd(result, True),
    "linalg.eigh": _without_signs(1),
    "linalg.eig": _without_signs(1),
    **dict.fromkeys(["empty", "empty_like", "new_empty"], lambda x: x.zero_()),
}


def outcome_of(library, call):
    leaves = []

    def build(value):
        if isinstance(value, Constant):
            return getattr(library, value.name)
        if not isinstance(value, Data):
            return value
        tensor = tensor_of(library, value.values)
        if value.requires_grad and call.form != "out":
            leaves.append(tensor.requires_grad_())
        return tensor

    result = result_of(library, call.mapped(build))
    return observed(library, _NORMAL_FORMS.get(call.name, lambda x: x)(result), leaves)


def observed(library, result, leaves):
    """The results and, for a seeded cotangent, the gradients, as NumPy's arrays."""
    results = dict(flattened(result))
    tensors = {name: x for name, x in results.items() if isinstance(x, library.Tensor)}
    outcome = {
        name: values_of(library, x) if name in tensors else np.array(x)
        for name, x in results.items()
    }
    moving = [name for name, x in tensors.items() if x.requires_grad]
    grads = [None] * len(leaves)
    if moving and leaves:
        cotangents = [tensor_of(library, _cotangent(outcome[name])) for name in moving]
        outputs = [tensors[name] for name in moving]
        grads = library.autograd.grad(outputs, leaves, cotangents, allow_unused=True)
    for index, (leaf, grad) in enumerate(zip(leaves, grads, strict=True)):
        grad = library.zeros_like(leaf) if grad is None else grad
        outcome[f"gradient {index}"] = values_of(library, grad)
    return outcome


def _cotangent(like):
    """Its values are exact in every floating-point type, and none is 0."""
    real, imaginary = np.random.default_rng(0).integers(-32, 32, (2, *like.shape)) / 16 + 1 / 32
    return np.array(real + 1j * imaginary if like.dtype.kind == "c" else real).astype(like.dtype)


def _type(array):
    return f"{array.dtype}{list(array.shape)}"


def _errors(found, wanted, dtypes):
    """Of each element, in units of what is allowed."""
    if not found.size:
        return np.zeros(1)
    if not is_inexact(found.dtype):
        return np.where(found == wanted, 0, np.inf).ravel()
    # A wide result is only as exact as the narrow input's arithmetic.
    limits = [jnp.finfo(x) for x in (found.dtype, *dtypes) if is_inexact(x)]
    allowed = max(max(_TOLERANCES[x.bits // 8], 2 * float(x.eps)) for x in limits)
    with np.errstate(all="ignore"):
        found, wanted = (x.astype(np.complex128).ravel() for x in (found, wanted))
        sizes = np.abs(wanted[np.isfinite(wanted)])
        typical = max(np.median(sizes), 1) if sizes.size else 1
        errors = np.abs(found - wanted) / (allowed * (np.abs(wanted) + typical))
    is_same = (found == wanted) | (np.isnan(found) & np.isnan(wanted))
    return np.where(is_same, 0, np.where(np.isnan(errors), np.inf, errors))


def differences(ours, theirs, dtypes=(), find_exact=None):
    """A line for each array that differs. ``find_exact`` gives the outcome in double precision."""
    if ours.keys() != theirs.keys():
        return [f"gives {sorted(ours)}, and torch {sorted(theirs)}"]
    findings = []
    for name, wanted in theirs.items():
        found = ours[name]
        if _type(found) != _type(wanted):
            findings.append(f"{name} is {_type(found)}, and torch's {_type(wanted)}")
            continue
        errors = _errors(found, wanted, dtypes)
        if errors.max() <= 1:
            continue
        # Where the two round differently, we must be as near to the exact result as torch is.
        exact = find_exact().get(name) if find_exact else None
        if exact is not None and exact.shape == wanted.shape:
            torchs = _errors(wanted, exact, dtypes)
            limit = max(1, 2 * torchs[np.isfinite(torchs)].max(initial=0))
            if _errors(found, exact, dtypes).max() <= limit:
                continue
        worst = errors.argmax()
        findings.append(f"{name} has {found.flat[worst]}, and torch's {wanted.flat[worst]}")
    return findings
