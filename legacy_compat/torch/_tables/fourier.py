"""Fourier transforms, under their new names and their old ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nnfront import ops

from .._core import dtypes
from .._core.calling import Op
from .._core.tensor import wrap
from .creation import converted, finished
from .registry import METHODS, cast, entry, op, public
from .views import view_as_complex, view_as_real


def _transform(name: str) -> Any:
    function = getattr(jnp.fft, name.replace("2", "n"))

    def prepared(input: Any) -> Any:
        return cast(input, dtypes.floating(input.dtype))

    def along_one(input: Any, n: Any = None, dim: int = -1, norm: Any = None) -> Any:
        return function(prepared(input), n, dim, norm)

    def along_several(input: Any, s: Any = None, dim: Any = None, norm: Any = None) -> Any:
        count = 2 if name.endswith("2") else input.ndim if s is None else len(s)
        axes = range(-count, 0) if dim is None else np.atleast_1d(dim).tolist()
        if s is not None:
            s = [input.shape[axis] if x == -1 else x for x, axis in zip(s, axes, strict=True)]
        return function(prepared(input), s, tuple(axes), norm)

    return Op(name, along_several if name[-1] in "2n" else along_one)


def _frequencies(function: Callable[..., Any]) -> Callable[..., Any]:
    def factory(n: int, d: float = 1.0, *, dtype: Any = None, **options: Any) -> Any:
        return finished(converted(wrap(function(n, d)), dtype or dtypes.default), **options)

    return factory


FFT: dict[str, Any] = {
    f"{kind}{axes}": _transform(f"{kind}{axes}")
    for kind in ("fft", "ifft", "rfft", "irfft")
    for axes in ("", "2", "n")
}
FFT.update(hfft=_transform("hfft"), ihfft=_transform("ihfft"))
FFT["fftshift"] = Op("fftshift", lambda input, dim=None: jnp.fft.fftshift(input, dim))
FFT["ifftshift"] = Op("ifftshift", lambda input, dim=None: jnp.fft.ifftshift(input, dim))
FFT.update(fftfreq=_frequencies(np.fft.fftfreq), rfftfreq=_frequencies(np.fft.rfftfreq))
FFT.update({name: public(name, function) for name, function in FFT.items()})


def _centred_window(window: Any, length: int | None, n_fft: int, dtype: Any) -> Any:
    length = length or n_fft
    window = jnp.ones(length, dtype) if window is None else window
    if window.shape != (length,) or length > n_fft:
        raise ValueError(f"The window must have win_length={length} values, at most n_fft={n_fft}.")
    before = (n_fft - length) // 2
    return jnp.pad(window, (before, n_fft - length - before))


def _frames(count: int, n_fft: int, hop: int) -> Any:
    """The place in the signal of each element of each frame."""
    if count < 1 or hop < 1:
        raise ValueError(f"There is no frame of n_fft={n_fft} with a hop of {hop}.")
    return hop * jnp.arange(count)[:, None] + jnp.arange(n_fft)[None]


_PAD_MODES = {"reflect": "reflect", "constant": "constant", "replicate": "edge", "circular": "wrap"}


@op("stft")
def stft(
    input: Any,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Any:
    """Unless it is asked for complex numbers, it gives their parts, as it used to."""
    hop = n_fft // 4 if hop_length is None else hop_length
    window = _centred_window(window, win_length, n_fft, input.real.dtype)
    if center:
        widths = [(0, 0)] * (input.ndim - 1) + [(n_fft // 2, n_fft // 2)]
        input = jnp.pad(input, widths, _PAD_MODES[pad_mode])
    frames = input[..., _frames((input.shape[-1] - n_fft) // hop + 1, n_fft, hop)]
    frames *= jax.lax.broadcast_to_rank(window, frames.ndim)
    is_complex = frames.dtype.kind == "c"
    transform = jnp.fft.rfft if (not is_complex if onesided is None else onesided) else jnp.fft.fft
    spectra = transform(frames, norm="ortho" if normalized else None).mT
    if is_complex if return_complex is None else return_complex:
        return spectra
    return jnp.stack([spectra.real, spectra.imag], -1)


@ops.detected_by(lambda has_gap: has_gap)
def _check_overlap(has_gap: Any) -> None:
    if np.any(has_gap):
        raise RuntimeError("istft: the windows leave a gap, so the signal cannot be recovered.")


@op("istft", checks_values=True)
def istft(
    input: Any,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Any:
    spectra = (input if input.dtype.kind == "c" else input[..., 0] + 1j * input[..., 1]).mT
    hop = n_fft // 4 if hop_length is None else hop_length
    onesided = spectra.shape[-1] != n_fft if onesided is None else onesided
    if spectra.shape[-1] != (n_fft // 2 + 1 if onesided else n_fft) or (
        onesided and return_complex
    ):
        raise ValueError(f"{spectra.shape[-1]} frequencies do not fit n_fft={n_fft} and onesided.")
    transform = jnp.fft.ifft if return_complex else jnp.fft.irfft
    frames = transform(spectra, n_fft, norm="ortho" if normalized else None)
    window = _centred_window(window, win_length, n_fft, frames.real.dtype)
    places = _frames(frames.shape[-2], n_fft, hop)
    total, start = n_fft + hop * (len(places) - 1), n_fft // 2 if center else 0
    kept = slice(start, total - start if length is None else start + length)

    def overlapped(parts: Any) -> Any:
        zeros = jnp.zeros((*parts.shape[:-2], total), parts.dtype)
        return zeros.at[..., places].add(parts)[..., kept]

    window = jnp.broadcast_to(window, frames.shape)
    weights = overlapped(window * window)
    ops.check_values(_check_overlap, (jnp.abs(weights) < 1e-11).any())
    signal = overlapped(frames * window) / weights
    missing = 0 if length is None else length - signal.shape[-1]
    return jnp.pad(signal, [(0, 0)] * (signal.ndim - 1) + [(0, missing)])


# Before torch 1.8, a complex number was a last axis of two.


def _old_options(signal_ndim: int, normalized: bool) -> dict[str, Any]:
    return {"dim": tuple(range(-signal_ndim, 0)), "norm": "ortho" if normalized else None}


def old_fft(input: Any, signal_ndim: int, normalized: bool = False) -> Any:
    return view_as_real(
        FFT["fftn"](view_as_complex(input), **_old_options(signal_ndim, normalized))
    )


@entry("ifft")
def old_ifft(input: Any, signal_ndim: int, normalized: bool = False) -> Any:
    return view_as_real(
        FFT["ifftn"](view_as_complex(input), **_old_options(signal_ndim, normalized))
    )


@entry("rfft")
def old_rfft(input: Any, signal_ndim: int, normalized: bool = False, onesided: bool = True) -> Any:
    return view_as_real(
        FFT["rfftn" if onesided else "fftn"](input, **_old_options(signal_ndim, normalized))
    )


@entry("irfft")
def old_irfft(
    input: Any,
    signal_ndim: int,
    normalized: bool = False,
    onesided: bool = True,
    signal_sizes: Any = None,
) -> Any:
    spectrum, options = view_as_complex(input), _old_options(signal_ndim, normalized)
    if not onesided:
        return FFT["ifftn"](spectrum, **options).real
    sizes = signal_sizes or (*spectrum.shape[-signal_ndim:-1], 2 * spectrum.shape[-1] - 1)
    return FFT["irfftn"](spectrum, sizes, **options)


METHODS["fft"] = old_fft
