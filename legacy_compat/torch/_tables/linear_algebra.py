"""Decompositions and solvers, under their new names and their old ones."""

from __future__ import annotations

import functools
from collections import namedtuple
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import linalg as scipy_linalg

from nnfront import ops

from .._core import dtypes
from .._core.calling import Op
from .._core.storage import with_slope_of
from .products import chain_matmul, cross, matmul
from .reductions import matrix_norm, vector_norm
from .registry import cast, define, entry, public
from .views import view_as_real


class LinAlgError(RuntimeError):
    """A matrix is singular, or is not positive-definite."""


@ops.detected_by(lambda has_failed, *, problem: has_failed)
def _check(has_failed: Any, *, problem: str) -> None:
    if np.any(has_failed):
        raise LinAlgError(f"The input matrix is {problem}.")


def _unless(problem: str, result: Any, *inputs: Any) -> Any:
    """JAX gives NaN where torch raises."""
    is_clean = jnp.stack([jnp.isfinite(x).all() for x in inputs]).all()
    ops.check_values(_check, is_clean & ~jnp.isfinite(result).all(), problem=problem)
    return result


@functools.cache
def _tuple_type(name: str, fields: str) -> Any:
    return namedtuple(name, fields)


def _named(name: str, fields: str, values: Any) -> Any:
    return _tuple_type(name, fields)(*values)


def _adjoint(matrices: Any) -> Any:
    return matrices.mT.conj()


def _mirrored(A: Any, upper: bool) -> Any:
    """The Hermitian matrix that one triangle stands for. The gradient goes to both triangles."""
    below = jnp.tril(_adjoint(A) if upper else A, -1)
    diagonal = jnp.tril(jnp.triu(A.real)).astype(A.dtype)
    return with_slope_of(A, below + diagonal + _adjoint(below))


def _same_batch(A: Any, B: Any) -> tuple[Any, Any]:
    batch = np.broadcast_shapes(A.shape[:-2], B.shape[:-2])
    return jnp.broadcast_to(A, batch + A.shape[-2:]), jnp.broadcast_to(B, batch + B.shape[-2:])


def _holds_vectors(A: Any, B: Any) -> bool:
    return bool(B.ndim == 1 or B.shape == A.shape[:-1])


def _solve(A: Any, B: Any, *, left: bool = True) -> Any:
    if not left:
        solution = jnp.linalg.solve(*_same_batch(A.mT, B.mT)).mT
    elif _holds_vectors(A, B):
        solution = jnp.linalg.solve(*_same_batch(A, B[..., None]))[..., 0]
    else:
        solution = jnp.linalg.solve(*_same_batch(A, B))
    return _unless("singular", solution, A, B)


def _cholesky(input: Any, upper: bool = False) -> Any:
    lower = jnp.linalg.cholesky(_mirrored(input, upper))
    return _unless("not positive-definite", _adjoint(lower) if upper else lower, input)


def _eigh(A: Any, UPLO: str = "L") -> Any:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError(f"UPLO is 'L' or 'U', not {UPLO!r}.")
    found = jnp.linalg.eigh(_mirrored(A, UPLO.upper() == "U"))
    return _named("eigh", "eigenvalues eigenvectors", found)


def _eig(A: Any) -> Any:
    """JAX has no gradient for it. This is its first-order change, with vectors of length 1."""
    values, vectors = jnp.linalg.eig(jax.lax.stop_gradient(A))
    change = (A - jax.lax.stop_gradient(A)).astype(vectors.dtype)
    mixed = jnp.linalg.solve(vectors, change @ vectors)
    gaps = values[..., None, :] - values[..., :, None]
    is_own = jax.lax.broadcast_to_rank(jnp.eye(A.shape[-1], dtype=bool), A.ndim)
    moved = vectors @ jnp.where(is_own, 0, mixed / jnp.where(is_own, 1, gaps))
    moved -= vectors * (vectors.conj() * moved).real.sum(-2, keepdims=True)
    found = with_slope_of(mixed.diagonal(0, -2, -1), values), with_slope_of(moved, vectors)
    return _named("eig", "eigenvalues eigenvectors", found)


def _solve_triangular(
    A: Any, B: Any, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Any:
    options = {"left_side": left, "lower": not upper, "unit_diagonal": unitriangular}
    return jax.lax.linalg.triangular_solve(*_same_batch(A, B), **options)


def _cholesky_solve(input: Any, input2: Any, upper: bool = False) -> Any:
    # torch's gradient is that of the full product, in both triangles.
    factor = with_slope_of(input2, jnp.triu(input2) if upper else jnp.tril(input2))
    lower = _adjoint(factor) if upper else factor
    matrix, input = _same_batch(lower @ _adjoint(lower), input)
    fixed = jax.lax.stop_gradient(lower)

    def solve(_: Any, B: Any) -> Any:
        halfway = _solve_triangular(fixed, B, upper=False)
        return _solve_triangular(_adjoint(fixed), halfway, upper=True)

    def solve_transposed(_: Any, B: Any) -> Any:
        return solve(None, B.conj()).conj()

    return jax.lax.custom_linear_solve(lambda x: matrix @ x, input, solve, solve_transposed)


def _cholesky_inverse(input: Any, upper: bool = False) -> Any:
    return _cholesky_solve(jnp.eye(input.shape[-1], dtype=input.dtype), input, upper)


def _det(A: Any) -> Any:
    return jnp.ones(A.shape[:-2], A.dtype) if A.shape[-2:] == (0, 0) else jnp.linalg.det(A)


def _logdet(input: Any) -> Any:
    sign, size = jnp.linalg.slogdet(input)
    return (
        size + jnp.log(sign) if input.dtype.kind == "c" else size + jnp.where(sign < 0, np.nan, 0)
    )


def _svd(A: Any, full_matrices: bool = True) -> Any:
    """The vectors that only complete a basis have no gradient."""
    u, s, vh = jnp.linalg.svd(A, full_matrices=False)
    if full_matrices and A.shape[-2] != A.shape[-1]:
        all_u, _, all_vh = jnp.linalg.svd(jax.lax.stop_gradient(A))
        u = jnp.concatenate([u, all_u[..., s.shape[-1] :]], -1)
        vh = jnp.concatenate([vh, all_vh[..., s.shape[-1] :, :]], -2)
    return _named("linalg_svd", "U S Vh", (u, s, vh))


def _old_svd(input: Any, some: bool = True, compute_uv: bool = True) -> Any:
    u, s, vh = _svd(input, full_matrices=not (some and compute_uv))
    if not compute_uv:
        u, vh = jnp.zeros_like(u), jnp.zeros_like(vh)
    return _named("svd", "U S V", (u, s, _adjoint(vh)))


def _qr(A: Any, mode: str = "reduced") -> Any:
    found = (
        (jnp.zeros(0, A.dtype), jnp.linalg.qr(A, "r")) if mode == "r" else jnp.linalg.qr(A, mode)
    )
    return _named("qr", "Q R", found)


def _singular_values(A: Any, hermitian: bool) -> Any:
    A = jax.lax.stop_gradient(A)
    return jnp.abs(_eigh(A)[0]) if hermitian else jnp.linalg.svdvals(A)


def _cutoff(A: Any, values: Any, atol: Any, rtol: Any) -> Any:
    """The singular values up to this count as 0."""
    atol = jnp.asarray(0 if atol is None else atol, values.dtype)
    if rtol is None:
        rtol = jnp.where(atol > 0, 0, max(A.shape[-2:]) * np.finfo(values.dtype).eps)
    atol, rtol = (jnp.broadcast_to(cast(x, values.dtype), A.shape[:-2]) for x in (atol, rtol))
    return jnp.maximum(atol, rtol * values.max(-1, initial=0))


def _matrix_rank(
    A: Any, tol: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None
) -> Any:
    values = _singular_values(A, hermitian)
    cutoff = _cutoff(A, values, atol, rtol) if tol is None else _cutoff(A, values, tol, 0)
    return (values > cutoff[..., None]).sum(-1, np.int64)


def _pinv(
    A: Any, rcond: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None
) -> Any:
    values = _singular_values(A, hermitian)
    largest = values.max(-1, initial=0)
    cutoff = _cutoff(A, values, atol, rtol if rcond is None else rcond)
    matrix = _mirrored(A, upper=False) if hermitian else A
    return jnp.linalg.pinv(matrix, cutoff / jnp.where(largest > 0, largest, 1))


def _lstsq(A: Any, B: Any, rcond: Any = None, *, driver: str | None = None) -> Any:
    """Always by the singular values. As in torch, the driver says which results are filled."""
    if driver not in (None, "gels", "gelsy", "gelsd", "gelss"):
        raise ValueError(f"There is no driver {driver!r}.")
    holds_vectors = _holds_vectors(A, B)
    matrices, columns = _same_batch(A, B[..., None] if holds_vectors else B)
    solution, rank = _pinv(matrices, rcond) @ columns, _matrix_rank(A, rtol=rcond)
    nothing = jnp.zeros(0, A.real.dtype)
    has_residuals = A.shape[-2] > A.shape[-1] and driver not in (None, "gelsy")
    errors = matrices @ solution - columns
    found = (
        solution[..., 0] if holds_vectors else solution,
        (errors * errors.conj()).real.sum(-2) if has_residuals else nothing,
        jnp.zeros(0, np.int64) if driver == "gels" else rank,
        _singular_values(A, False) if driver in ("gelsd", "gelss") else nothing,
    )
    return _named("lstsq", "solution residuals rank singular_values", found)


def _matrix_exp(A: Any) -> Any:
    """In double precision, since each squaring doubles the error."""
    wide = cast(A, dtypes.promote_types(A.dtype, np.dtype(np.float64)))
    return scipy_linalg.expm(wide).astype(A.dtype) if A.size else A


def _precise(name: str, function: Callable[..., Any]) -> Op:
    def run(*args: Any, **kwargs: Any) -> Any:
        with ops.torch_precision(np.float32):
            return function(*args, **kwargs)

    return Op(name, run, checks_values=True)


_LINALG: dict[str, Callable[..., Any]] = {
    "inv": lambda A: _unless("singular", jnp.linalg.inv(A), A),
    "det": _det,
    "slogdet": lambda A: _named("slogdet", "sign logabsdet", jnp.linalg.slogdet(A)),
    "solve": _solve,
    "solve_triangular": _solve_triangular,
    "lstsq": _lstsq,
    "cholesky": _cholesky,
    "eigh": _eigh,
    "eigvalsh": lambda A, UPLO="L": _eigh(A, UPLO)[0],
    "eig": _eig,
    "eigvals": lambda A: jnp.linalg.eigvals(A),
    "svd": _svd,
    "svdvals": lambda A: jnp.linalg.svdvals(A),
    "qr": _qr,
    "pinv": _pinv,
    "matrix_rank": _matrix_rank,
    "matrix_power": lambda input, n: jnp.linalg.matrix_power(input, n),
    "matrix_exp": _matrix_exp,
}
LINALG: dict[str, Any] = {name: _precise(name, function) for name, function in _LINALG.items()}


def _norm(
    A: Any, ord: Any = None, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Any:
    rank = A.ndim if dim is None else np.size(dim)
    if ord is not None and rank == 2:
        return matrix_norm(A, ord, (0, 1) if dim is None else dim, keepdim, dtype=dtype)
    return vector_norm(A, 2 if ord is None else ord, dim, keepdim, dtype=dtype)


LINALG.update(
    norm=_norm,
    vector_norm=vector_norm,
    matrix_norm=matrix_norm,
    matmul=matmul,
    multi_dot=lambda tensors: chain_matmul(*tensors),
    vecdot=lambda x, y, *, dim=-1: (x.conj() * y).sum(dim),
    cross=lambda input, other, *, dim=-1: cross(input, other, dim),
    diagonal=lambda A, offset=0, dim1=-2, dim2=-1: A.diagonal(offset, dim1, dim2),
)

define("inverse", LINALG["inv"])
for _name in ("det", "slogdet", "cholesky", "matrix_power", "matrix_exp", "matrix_rank"):
    define(_name, LINALG[_name])
define("logdet", _precise("logdet", _logdet))
define("svd", _precise("svd", _old_svd))
entry("pinverse")(lambda input, rcond=1e-15: LINALG["pinv"](input, rcond))
entry("qr")(lambda input, some=True: LINALG["qr"](input, "reduced" if some else "complete"))
cholesky_solve = define("cholesky_solve", _precise("choleskySolve", _cholesky_solve))
cholesky_inverse = define("cholesky_inverse", _precise("choleskyInverse", _cholesky_inverse))

# The names that torch has dropped. LAPACK's took the upper triangle by default.
entry("potrf")(lambda input, upper=True: LINALG["cholesky"](input, upper))
entry("potrs")(lambda input, input2, upper=True: cholesky_solve(input, input2, upper))
entry("potri")(lambda input, upper=True: cholesky_inverse(input, upper))
_lu = _precise("lu", lambda A: scipy_linalg.lu_factor(A)[0])


@entry("gesv solve")
def gesv(input: Any, A: Any) -> Any:
    return _named("solve", "solution LU", (LINALG["solve"](A, input), _lu(A)))


def _gels(input: Any, A: Any) -> Any:
    """Below the solution are rows whose squares add up to the residuals."""
    columns, (rows, unknowns) = input.reshape(len(input), -1), A.shape
    solution = _lstsq(A, columns).solution
    if rows < unknowns:
        return _named("lstsq", "solution QR", (solution, jnp.linalg.qr(A.T, "raw")[0]))
    rest = (jnp.linalg.qr(A, "complete")[0].T @ columns)[unknowns:]
    found = jnp.concatenate([solution, rest]), jnp.linalg.qr(A, "raw")[0].T
    return _named("lstsq", "solution QR", found)


define("gels lstsq", _precise("gels", _gels))


@entry("eig")
def eig(input: Any, eigenvectors: bool = False) -> Any:
    """In real numbers: a pair of conjugate vectors is given as its two parts."""
    values, vectors = LINALG["eig"](input)
    parts = (-vectors.imag).where(values.imag < 0, vectors.real) if eigenvectors else input.new()
    return _named("eig", "eigenvalues eigenvectors", (view_as_real(values), parts))


@entry("symeig")
def symeig(input: Any, eigenvectors: bool = False, upper: bool = True) -> Any:
    found = LINALG["eigh"](input, "U" if upper else "L")
    return found if eigenvectors else found._replace(eigenvectors=input.new())


@entry("triangular_solve trtrs")
def triangular_solve(
    input: Any, A: Any, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Any:
    options = {"upper": upper != transpose, "unitriangular": unitriangular}
    solution = LINALG["solve_triangular"](A.mT if transpose else A, input, **options)
    return _named("triangular_solve", "solution cloned_coefficient", (solution, A.clone()))


LINALG.update({name: public(name, function) for name, function in LINALG.items()})
LINALG["LinAlgError"] = LinAlgError
