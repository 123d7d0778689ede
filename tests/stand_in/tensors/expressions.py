"""Calls that ``op_db`` has no samples for, as lines of Python whose last part is the result.

In ``old ~ new``, the stand-in runs a call that torch has dropped, and torch its successor.
"""

import ast
import copy
import pickle

import numpy as np

from .calls import observed

_OPERATORS = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
_COMPARED = """
-x, +x, abs(x), x.__neg__(), x.__pos__(), x.__abs__(), n.__invert__(), ~mask
x.__eq__(x), x.__ne__(1), x.__lt__(v), x.__le__(0), x.__gt__(0.5), x.__ge__(v), x.__matmul__(v)
n.byte() > 300, n.byte() == -1, n > 1.5, 2.5 - n, 2**n, n / 2, n * 0.5, x.half() * x[0, 0]
x.half() * 100000.0 / 1000, n.int() + n[0, 0], n + x.double()[0, 0], mask + mask, mask * 2
x.__len__(), list(x.__iter__()), x.__reversed__(), n.__contains__(3), n[0, 0].__index__()
n[0, 0].__bool__(), n[0, 0].__int__(), n[0, 0].__float__(), n[0, 0].__complex__()
x.detach().__array__(), n[0, 0].__format__("3d"), n.__repr__(), n.tolist(), n.numpy()
copy.copy(n), copy.deepcopy(n), pickle.loads(pickle.dumps(n))
x.shape, x.size(), x.size(-1), x.dim(), x.ndim, x.ndimension(), x.numel(), x.nelement()
x.element_size(), x.itemsize, x.nbytes, str(x.dtype), str(x.device), str(x.layout), x.get_device()
x.is_cpu, x.is_cuda, x.is_meta, x.is_mps, x.is_nested, x.is_quantized, x.is_sparse, x.is_xpu
x.is_complex(), x.is_floating_point(), n[0, 0].is_nonzero(), x.is_same_size(n), x.is_pinned()
x.t().is_contiguous(), x.t().stride(), x[1:, 2].storage_offset(), x[0].data_ptr() == x.data_ptr()
x.type(), x.type(torch.DoubleTensor), x.type("torch.LongTensor"), n.type_as(x), x.cpu()
x.to_dense(), x.as_subclass(torch.Tensor), n.new([1, 2]), n.new(2, 3).shape, x.new_tensor([1, 2])
x.is_leaf, x.requires_grad, x.grad is None, x.grad_fn is None, x.retains_grad, x.data, x.detach()
y = x * 2; z = y[0]; y.detach_(); y.requires_grad_(), z
y = x * 2; y.retain_grad(); y.register_hook(lambda g: g * 3); y.sum().backward(); y.grad, x.grad
torch.tensor([1, 2.5]), torch.tensor([[True]]), torch.tensor(3), torch.tensor([n[0, 0], 2])
torch.tensor(np.ones(2)), torch.tensor([np.float64(1)]), torch.tensor([]), torch.tensor(range(3))
torch.as_tensor([1, 2]), torch.asarray(np.ones(2)), torch.from_numpy(np.arange(3, dtype="i2"))
torch.frombuffer(bytearray(b"abcd"), dtype=torch.uint8), torch.Tensor([1, 2]), torch.range(1, 4)
torch.hann_window(6), torch.hamming_window(5, False), torch.blackman_window(4)
torch.bartlett_window(5), torch.hann_window(1), torch.fft.fftfreq(5), torch.fft.rfftfreq(6, 0.5)
torch.arange(0, 1, 0.1), torch.arange(n[0, 0]), torch.ones(2, out=torch.LongTensor())
torch.arange(3, out=torch.zeros(3)), torch.zeros(3, out=n[0]), n
x.relu(), (x * 1).relu_(), x.slogdet(), torch.chain_matmul(x, x, x), (x * 1).copy_(v)
(x * 1).fill_diagonal_(7), n.clone().set_(n[0]), n.clone().apply_(lambda i: i * 2)
y = n.clone(); z = y[0]; y.resize_(2, 2); y, z
x.sum(axis=0, keepdims=True), x.max(dim=1).values, x.std(0, False), x.norm(p=1, dim=0)
torch.addmm(input=v, mat1=x, mat2=x, beta=0), torch.linalg.norm(x, axis=0), x.view(size=(9,))
x[mask], x[mask[0]], x[:, mask[0]], x[n > 100], x[True], x[None, ..., None], x[-2:, ::2]
x[[0, 2], [1, 1]], x[[[0], [2]], [1, 0]], x[n[0, 0] % 3], x[range(2)], x[np.array([2, 0])], x[[]]
y = x.expand(2, 3, 3); y[0, :, [0, 2]], y[[0, 1], :, [0, 2]], y[:, [0], 1], y[[0], None, [1]]
y = x * 1; y[mask] = 0; y[0] = v; y[:, [0, 2]] = v[:2]; y.__setitem__((1, 1), x[0, 0]); y
y = x * 1; y[mask] = x[mask] * 2; y[mask[0]] += 1; y[1, mask[0]] = 5; y[..., None] *= 2; y
y = n.clone(); y[0] = 2.7; y[1] = v.detach(); y[[2]] = 1.5; y[mask] = True; y
y = torch.zeros(3); y.expand(2, 3)[0] = v; y
y = torch.zeros(3); y.expand(3, 3).masked_fill_(torch.eye(3) > 0, 2); y
y = torch.zeros(4); y.unfold(0, 2, 1)[1] = v[:2]; y
y = x * 1; row = y[0]; y.t_(); y.unsqueeze_(0); row.mul_(2); y, row
y = n.clone(); row = y[0]; y.data = n * 2; row.add_(1); y, row
y = n.clone(); a = y.diagonal().numpy(); a += 1; y *= 2; y, a
z = torch.complex(x, x.t()); torch.linalg.cholesky(z @ z.mH + spd)
(x * 3 - 6.3).digamma(), torch.einsum("ij->i", n.byte() * 25)
n.add(2, n) ~ n.add(n, alpha=2)
x.addcmul(2, x, v), x.addcdiv(2, v, x) ~ x.addcmul(x, v, value=2), x.addcdiv(v, x, value=2)
torch.addmm(2, x, 3, x, x), x.addmm(2, x, x) ~ x.addmm(x, x, beta=2, alpha=3), 2 * x + x @ x
1 - mask, x[mask.byte()], x.sum()[0] ~ (~mask).byte(), x[mask], x.sum().item()
x.masked_fill(mask.byte(), 1), x.volatile ~ x.masked_fill(mask, 1), False
torch.gesv(x, spd)[0], x.solve(spd)[0] ~ [torch.linalg.solve(spd, x)] * 2
spd.potrf(), torch.matrix_rank(x) ~ torch.linalg.cholesky(spd).mT, torch.linalg.matrix_rank(x)
x.potrs(spd.potrf()), spd.potrf().potri() ~ spd.inverse() @ x, spd.inverse()
x.trtrs(spd)[0] ~ torch.linalg.solve_triangular(spd, x, upper=True)
spd.symeig()[0] ~ torch.linalg.eigvalsh(spd)
x.eig()[0] ~ torch.view_as_real(torch.linalg.eigvals(x))
x.gels(spd[:, :2])[0][:2], x.lstsq(spd)[0] ~ spd[:, :2].pinverse() @ x, spd.inverse() @ x
x.rfft(1), x.rfft(2).irfft(2, signal_sizes=(3, 3)) ~ torch.view_as_real(torch.fft.rfft(x)), x
x[:, :2].fft(1).ifft(1), torch.fft(x[:, :2], 1)[0] ~ x[:, :2], x[:, :2].sum(0)
"""
LINES = [
    *_COMPARED.strip().splitlines(),
    *(f"n.__{x}__(n % 3 + 1), n.__r{x}__(2), n.__{x}__(2)" for x in _OPERATORS.split()),
    *(f"n.__i{x}__(2), n" for x in _OPERATORS.split() if x != "truediv"),
    "(x * 1).__itruediv__(2)",
]
# Those that torch refuses too.
BAD_LINES = """
x[3]
x[:, -4]
x[[0, 3]]
x[0, 0, 0]
x[mask[0, :2]]
x[::-1]
x[v]
n[[3]] = 1
n[0] = n[:2]
n.gather(0, n)
n.index_select(0, n[0] + 3)
n.clone().scatter_(0, n, 1)
n.add_(0.5)
n[0].add_(n)
x.add_(1)
x[0].zero_()
n[0].expand(3, 3).add_(n)
x.view(2, -1)
x.sum(2)
x.coalesce()
x._values()
x._indices()
torch.add(x, 1, out=torch.zeros(3, 3))
torch.zeros(3, 3).inverse()
torch.linalg.cholesky(-spd)
x.quantile(2.0)
n // 0
n % (n - 1)
n.fmod(0)
""".strip().splitlines()


def outcome_of(library, line, side=0):
    """``side`` is 0 for the stand-in's part of the line, and -1 for torch's."""
    numbers = np.array([[1.5, -2, 0.25], [0.5, 3, -1], [-0.75, 1.25, 2]], np.float32)
    leaves = [library.tensor(x, requires_grad=True) for x in (numbers, numbers[0] + 3)]
    names = {
        "torch": library,
        "np": np,
        "copy": copy,
        "pickle": pickle,
        "x": leaves[0],
        "v": leaves[1],
        "n": library.tensor([[3, 1, 4], [1, 5, 9], [2, 6, 5]]),
        "mask": library.tensor(numbers > 0),
        "spd": library.tensor(numbers @ numbers.T + np.eye(3, dtype=np.float32)),
    }
    *statements, last = ast.parse(line.split(" ~ ")[side]).body
    for statement in statements if isinstance(last, ast.Expr) else [*statements, last]:
        exec(ast.unparse(statement), names)
    result = eval(ast.unparse(last), names) if isinstance(last, ast.Expr) else ()
    return observed(library, result, leaves)
