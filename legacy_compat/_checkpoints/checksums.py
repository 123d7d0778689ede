"""Joins the CRC-32 checksums of parts, so that several cores can check one storage.

A checksum is a polynomial over GF(2), with the constant term in its highest bit. Appending n bits
multiplies it by x^n, and then adds the checksum of those bits.
"""

from collections.abc import Iterable

_PART_BITS_LOG2 = 26
PART_BYTES: int = 2**_PART_BITS_LOG2 // 8

_MODULUS = 0xEDB88320
_X = 1 << 30


def _multiply(first: int, second: int) -> int:
    product = 0
    for bit in reversed(range(32)):
        if first >> bit & 1:
            product ^= second
        second = (second >> 1) ^ (_MODULUS if second & 1 else 0)
    return product


def _part_shift() -> int:
    power = _X
    for _ in range(_PART_BITS_LOG2):
        power = _multiply(power, power)
    return power


_PART_SHIFT = _part_shift()


def join(checksums: Iterable[int]) -> int:
    """The checksum of consecutive parts. All but the first are ``PART_BYTES`` long."""
    total, *rest = checksums
    for checksum in rest:
        total = _multiply(total, _PART_SHIFT) ^ checksum
    return total
