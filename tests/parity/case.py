"""What one line of a table says."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace


@dataclass(frozen=True, repr=False)
class Case:
    name: str
    constructor: tuple | None  # (args, kwargs); None for a function
    call: tuple | None = None
    refusal: str | None = None
    tolerance: float = 2e-5
    modes: tuple | None = None
    state: dict = field(default_factory=dict)
    gradients: bool = True
    eager: bool = False
    compiled: bool = True
    same_repr: bool = True
    warns: bool = False
    via: Callable | None = None

    def __call__(self, /, *args, **kwargs):
        return replace(self, call=(args, kwargs))

    def refused(self, match=""):
        """Both libraries must raise, and our message must match the pattern."""
        return replace(self, refusal=match)

    def but(self, **options):
        """The same case with other options.

        - ``tolerance``: the error allowed, relative to each value plus its array's typical size.
        - ``modes=("train", "eval")``: the modes to run in.
        - ``state={"weight": spec}``: values in place of the random ones.
        - ``gradients=False``: for what torch cannot differentiate.
        - ``eager=True``: run eagerly too. ``compiled=False``: run eagerly only.
        - ``same_repr=False``: for a repr that shows an array or an address.
        - ``warns=True``: nnfront must give a warning.
        - ``via=f``: call ``f(nn, layer_or_function, *args, **kwargs)``, to pack a sequence, say.
        """
        return replace(self, **options)

    def __repr__(self):
        calls = [_show_call(*call) for call in (self.constructor, self.call) if call is not None]
        via = f" via {self.via.__name__}" if self.via else ""
        return self.name + "".join(calls) + via


def _show_call(args, kwargs):
    words = [*map(_show, args), *(f"{name}={_show(value)}" for name, value in kwargs.items())]
    return f"({', '.join(words)})"


def _show(value):
    return getattr(value, "__name__", None) or repr(value)


def layer(name, /, *args, **kwargs):
    """A class of ``nn`` and its constructor's arguments. Call the result with those of forward."""
    return Case(name, (args, kwargs))


def function(name, /, *args, **kwargs):
    """A call of ``nn.functional.<name>``, or of a dotted path below ``nn``."""
    return Case(name, None, (args, kwargs))
