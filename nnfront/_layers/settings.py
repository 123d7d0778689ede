"""A base for layers whose repr lists their settings."""

from .._module import Module


class WithSettings(Module):
    _shown: tuple[str, ...] = ()

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._shown)
