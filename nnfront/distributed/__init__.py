"""Training across processes."""

__all__: list[str] = []
