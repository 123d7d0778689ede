"""Writes a model out for use without nnfront."""

__all__: list[str] = []
