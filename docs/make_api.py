"""Writes the API reference in docs/api/ from the docstrings: ``python -m docs.make_api``."""

import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import legacy_compat
import nnfront

FOLDER = Path(__file__).with_name("api")
# The second line keeps `ruff format` from rewriting the code blocks.
NOTICE = """<!-- Made from the docstrings by `python -m docs.make_api`. Edit those, not this. -->
<!-- fmt: off -->"""
WIDTH = 100

_OUR_PACKAGES = ("nnfront", "legacy_compat", nnfront.ops.__name__)
# What every layer overrides, or only JAX calls.
_ROUTINE = {"extra_repr", "forward", "reset_parameters", "tree_flatten_with_keys", "tree_unflatten"}
_ENTRY = re.compile(r"^    ([\w*.]+(?:, [\w*.]+)*):(?=\s)", re.MULTILINE)

Members = dict[str, Any]


def public_modules() -> dict[str, ModuleType]:
    """The two packages and the modules that they export, by the names that users write."""
    modules: dict[str, ModuleType] = {}

    def add(path: str, module: ModuleType) -> None:
        modules[path] = module
        for name in sorted(module.__all__):
            if inspect.ismodule(member := getattr(module, name)):
                add(f"{path}.{name}", member)

    add("nnfront", nnfront)
    add("legacy_compat", legacy_compat)
    return modules


def members_of(module: ModuleType) -> Members:
    names = sorted(module.__all__, key=lambda name: (name.lower(), name))
    members = {name: getattr(module, name) for name in names}
    return {name: member for name, member in members.items() if not inspect.ismodule(member)}


def _default(value: Any) -> str:
    """The same text on every machine, which the repr of most objects is not."""
    if isinstance(value, tuple | list):
        items = ", ".join(map(_default, value))
        if isinstance(value, list):
            return f"[{items}]"
        return f"({items},)" if len(value) == 1 else f"({items})"
    if value is None or isinstance(value, int | float | str):
        return repr(value)
    return str(getattr(value, "__name__", "..."))


class _Verbatim(str):
    __repr__ = str.__str__


def signature(name: str, function: Any, *, bound: bool = False) -> str:
    """Without annotations, whose text depends on the versions of Python and JAX."""
    parameters = []
    for parameter in list(inspect.signature(function).parameters.values())[bound:]:
        if parameter.default is not parameter.empty:
            parameter = parameter.replace(default=_Verbatim(_default(parameter.default)))
        parameters.append(parameter.replace(annotation=parameter.empty))
    return f"{name}{inspect.Signature(parameters)}"


def _code_block(lines: list[str]) -> str:
    wrapped = (textwrap.fill(line, WIDTH, subsequent_indent="    ") for line in lines)
    return "\n".join(["```python", *wrapped, "```"])


def _paragraph(text: str) -> str:
    if text.startswith(">>>"):
        return f"```pycon\n{text}\n```"
    if text.startswith("    "):
        return text
    text = text.replace("``", "`")
    heading, _, body = text.partition("\n")
    if re.fullmatch(r"\w+( args)?:", heading):
        if not _ENTRY.match(body):
            return f"{heading} {textwrap.dedent(body)}"
        entries = _ENTRY.sub(r"- `\1`:", body)
        return f"{heading}\n\n" + re.sub(r"^ +", "  ", entries, flags=re.MULTILINE)
    return text


def markdown(member: Any) -> str:
    paragraphs = inspect.cleandoc(member.__doc__ or "").split("\n\n")
    return "\n\n".join(map(_paragraph, paragraphs))


def _is_ours(member: Any) -> bool:
    return getattr(member, "__module__", "").partition(".")[0] in _OUR_PACKAGES


def methods_of(cls: type) -> Members:
    """Public methods and properties, but not those that all modules have."""
    found: Members = {}
    for owner in filter(_is_ours, cls.__mro__):
        if owner is nnfront.Module and cls is not owner:
            break
        found = vars(owner) | found
    return {
        name: member
        for name, member in sorted(found.items())
        if not name.startswith("_") and (cls is nnfront.Module or name not in _ROUTINE)
        if inspect.isfunction(member) or isinstance(member, property | classmethod | staticmethod)
    }


def _method(name: str, member: Any) -> str:
    if not isinstance(member, property):
        function = getattr(member, "__func__", member)
        name = signature(name, function, bound=not isinstance(member, staticmethod))
    text = f"`{name}`: {markdown(member)}" if member.__doc__ else f"`{name}`"
    return "- " + textwrap.indent(text, "  ").lstrip()


def _homes(members: Members) -> dict[int, str]:
    """For each method, the class that shows it: the most basic one on the page that has it."""
    homes: dict[int, str] = {}
    classes = [name for name, member in members.items() if inspect.isclass(member)]
    for name in sorted(classes, key=lambda name: len(members[name].__mro__)):
        homes = dict.fromkeys(map(id, methods_of(members[name]).values()), name) | homes
    return homes


def constructor_of(cls: type) -> Any:
    """The function that takes the class's arguments, or None if it is not written in Python."""
    constructor = cls.__new__ if issubclass(cls, tuple) else inspect.getattr_static(cls, "__init__")
    return constructor if inspect.isfunction(constructor) else None


def _class(name: str, cls: type, homes: dict[int, str]) -> Iterator[str]:
    constructor = constructor_of(cls)
    calls = [signature(name, constructor, bound=True)] if constructor else []
    if issubclass(cls, nnfront.Module) and cls.forward is not nnfront.Module.forward:
        calls.append(signature("forward", cls.forward, bound=True))
    if calls:
        yield _code_block(calls)
    yield markdown(cls)
    own, shared = [], defaultdict(list)
    for key, member in methods_of(cls).items():
        if (home := homes[id(member)]) == name:
            own.append(_method(key, member))
        else:
            shared[home].append(f"`{key}`")
    for home, keys in shared.items():
        own.append(f"- As in [`{home}`](#{home.lower()}): {', '.join(keys)}")
    if own:
        yield "\n".join(own)


def _entries(members: Members) -> Iterator[str]:
    homes = _homes(members)
    for name, member in members.items():
        yield f"## `{name}`"
        if inspect.isclass(member):
            yield from _class(name, member, homes)
            continue
        if isinstance(member, nnfront.ops.Op):
            yield _code_block([signature(name, member._schema.check)])
        elif callable(member):
            yield _code_block([signature(name, member)])
        yield markdown(member)


def _thnn_list(functions: Members) -> str:
    lines = []
    for name, function in functions.items():
        results = re.findall(r"Returns (.*)\.", function.__doc__)[0]
        lines.append(f"{signature(name, function)} -> {results}")
    return "\n".join(["```text", *lines, "```"])


def _set_apart(members: Members, belongs: Callable[[Any], bool]) -> Members:
    return {name: members.pop(name) for name in list(members) if belongs(members[name])}


def _is_layer(member: Any) -> bool:
    return bool(member.__module__.startswith("nnfront._layers."))


def _is_thnn(member: Any) -> bool:
    return getattr(member, "__name__", "").startswith("_thnn_")


def _sections() -> Iterator[tuple[str, str, list[str]]]:
    """The file name, title and paragraphs of each page. The first paragraph sums it up."""
    for path, module in public_modules().items():
        members = members_of(module)
        layers = _set_apart(members, _is_layer) if module is nnfront else {}
        old_names = _set_apart(members, _is_thnn)
        yield path, f"`{path}`", [*markdown(module).split("\n\n"), *_entries(members)]
        if layers:
            summary = (
                "The layers and losses. [Layers](../layers.md) says where they are not torch's."
            )
            yield "layers", f"`{path}`: layers", [summary, *_entries(layers)]
        if old_names:
            summary = "The `_thnn_*` functions, which [THNN](../thnn.md) explains."
            yield "thnn", f"`{path}`: THNN", [summary, _thnn_list(old_names)]


def pages() -> dict[str, str]:
    """The text of each file."""
    contents = {}
    index = ["| Page | Contents |", "| --- | --- |"]
    for name, title, paragraphs in _sections():
        contents[f"{name}.md"] = [f"# {title}", *paragraphs]
        index.append(f"| [{title}]({name}.md) | {' '.join(paragraphs[0].split())} |")
    contents["README.md"] = ["# API reference", "\n".join(index)]
    return {name: "\n\n".join([NOTICE, *parts]) + "\n" for name, parts in contents.items()}


def main() -> None:
    texts = pages()
    FOLDER.mkdir(exist_ok=True)
    for stale in FOLDER.glob("*.md"):
        stale.unlink()
    for name, text in texts.items():
        (FOLDER / name).write_text(text, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
