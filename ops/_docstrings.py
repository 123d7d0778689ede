'''Lets a family of functions and classes share the text of their docstrings.

A shared text is written like a docstring. Each member takes its prose, and those entries of its
``Args:`` that name one of the member's own parameters:

>>> family = """
... The result has $rank axes.
...
... Args:
...     input: The array to read.
...     scale: Not every member has this one.
... """
>>> @documented(family, rank=2)
... def double(input):
...     """Double an array."""
>>> print(double.__doc__)
Double an array.
<BLANKLINE>
The result has 2 axes.
<BLANKLINE>
Args:
    input: The array to read.
'''

import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterable
from string import Template
from typing import Any, NamedTuple, TypeVar

Target = TypeVar("Target")
# The names that an entry explains, and its lines. "a, b: text" explains two.
Entry = tuple[tuple[str, ...], str]

_ARGS = "Args:"
_CALL_ARGS = "Call args:"
_ENTRY = re.compile(r"^    (\S[^:\n]*):.*(?:\n     .*)*", re.MULTILINE)
_SECTION_OR_EXAMPLE = re.compile(r">>>|[A-Z][a-z ]*:\n    ")


class Parts(NamedTuple):
    """A docstring: what comes before its arguments, their entries, and what comes after."""

    prose: list[str]
    entries: list[Entry]
    closing: list[str]


@functools.cache
def parse_docstring(text: str) -> Parts:
    parts = Parts([], [], [])
    for paragraph in filter(None, inspect.cleandoc(text).strip().split("\n\n")):
        if paragraph.startswith((_ARGS, _CALL_ARGS)):
            for entry in _ENTRY.finditer(paragraph):
                names = tuple(name.strip("* ") for name in entry[1].split(","))
                parts.entries.append((names, entry[0]))
        elif parts.entries or parts.closing or _SECTION_OR_EXAMPLE.match(paragraph):
            parts.closing.append(paragraph)
        else:
            parts.prose.append(paragraph)
    return parts


def _parts_to_share(source: str | Callable[..., Any]) -> Parts:
    if isinstance(source, str):
        return parse_docstring(source)
    prose, entries, closing = parse_docstring(source.__doc__ or "")
    return Parts(prose[1:], entries, [text for text in closing if not text.startswith(">>>")])


def _parameter_names(function: Any) -> list[str]:
    code = function.__code__
    if vars(function) or code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        return list(inspect.signature(function).parameters)
    # Many times faster than a signature, and `import nnfront` asks for hundreds.
    return list(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])


def _section(heading: str, function: Any, entries: list[Entry], *, bound: bool) -> Iterable[str]:
    if not inspect.isfunction(function):
        return []
    parameters = _parameter_names(function)[bound:]
    missing, lines = set(parameters), {}
    for names, text in entries:
        if missing.issuperset(names):
            missing.difference_update(names)
            lines[parameters.index(names[0])] = text
    return ["\n".join([heading, *(lines[place] for place in sorted(lines))])] if lines else []


def documented(*shared: str | Callable[..., Any], **words: object) -> Callable[[Target], Target]:
    """Complete the docstring of a function or class from the texts that its family shares.

    The docstring's own prose comes first, and its own examples last. A parameter gets the first
    entry that names it, so the docstring's own entries win. The parameters of a class's
    ``forward`` are listed under ``Call args:``.

    Args:
        *shared: Texts in the form of a docstring. A function or class stands for its docstring,
            without the summary and the examples.
        **words: What to put for each ``$name`` in the texts.
    """

    def complete(target: Any) -> Any:
        if sys.flags.optimize >= 2:  # Python has dropped the docstrings.
            return target
        own, others = parse_docstring(target.__doc__ or ""), list(map(_parts_to_share, shared))
        texts = [own, *others]
        entries = [entry for text in texts for entry in text.entries]
        paragraphs = [paragraph for text in texts for paragraph in text.prose]
        if isinstance(target, type):
            constructor = target.__new__ if issubclass(target, tuple) else target.__init__
            paragraphs += _section(_ARGS, constructor, entries, bound=True)
            paragraphs += _section(
                _CALL_ARGS, getattr(target, "forward", None), entries, bound=True
            )
        else:
            paragraphs += _section(_ARGS, target, entries, bound=False)
        paragraphs += [paragraph for text in (*others, own) for paragraph in text.closing]
        target.__doc__ = Template("\n\n".join(paragraphs)).safe_substitute(words)
        return target

    return complete
