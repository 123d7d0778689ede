"""Modules and cells as pytrees."""


def register(cls: type) -> None:
    raise_later = cls
    del raise_later
