"""What `help` shows for each public name: all of its arguments, and nothing meant for a machine.

There is one case for each file that defines public names, so `-k _layers.conv` selects that file's.
"""

import inspect
import re
import subprocess
import sys
from collections import defaultdict
from typing import Any, NamedTuple

import pytest

import nnfront as nn
from docs import make_api
from nnfront import ops

# This many arguments may be explained in the running text, without an `Args:` section.
FEW = 2
MARKUP = re.compile(r":[a-z]+:`|::$|^\s*\.\. \w+|^\s*:(?:param|returns?)\b|\$\{?[a-z]\w*", re.M)


class Public(NamedTuple):
    name: str
    doc: str
    # The function that takes the arguments and, for a layer, its `forward`.
    functions: list[Any]
    is_bound: bool

    def parameters(self):
        return [list(inspect.signature(f).parameters)[self.is_bound :] for f in self.functions]

    def entries(self):
        return [name for names, _ in ops.parse_docstring(self.doc).entries for name in names]


def described(name, member):
    """Yields the member and, for a class, its methods, each with the file that defines it."""
    if not inspect.isclass(member):
        function = member._schema.check if isinstance(member, ops.Op) else member
        functions = [function] if callable(function) else []
        home = getattr(function, "__module__", None) or name.rpartition(".")[0]
        yield home, Public(name, member.__doc__ or "", functions, False)
        return
    functions = [make_api.constructor_of(member)]
    if issubclass(member, nn.Module) and member.forward is not nn.Module.forward:
        functions.append(member.forward)
    yield member.__module__, Public(name, member.__doc__ or "", [*filter(None, functions)], True)
    for key, method in make_api.methods_of(member).items():
        is_property = isinstance(method, property)
        function = method.fget if is_property else getattr(method, "__func__", method)
        doc = inspect.getdoc(method if is_property else getattr(member, key)) or ""
        owner = next(base for base in member.__mro__ if key in vars(base))
        functions = [] if is_property else [function]
        is_bound = not isinstance(method, staticmethod)
        yield owner.__module__, Public(f"{owner.__name__}.{key}", doc, functions, is_bound)


def public_by_file():
    files = defaultdict(dict)
    for path, module in make_api.public_modules().items():
        files[path][path] = Public(path, module.__doc__ or "", [], False)
        for name, member in make_api.members_of(module).items():
            for home, public in described(f"{path}.{name}", member):
                files[home.replace("_nnfront_ops", "ops")][public.name] = public
    return {home: list(found.values()) for home, found in sorted(files.items())}


PUBLIC = public_by_file()
each_file = pytest.mark.parametrize("file", PUBLIC)


def unexplained(public):
    in_text = re.findall(r"\w+", " ".join(re.findall(r"``(.+?)``", public.doc, re.DOTALL)))
    if re.search(r"\._thnn_|\.c10\.", public.name) and not public.entries():
        # These are made from a table, and one text explains the arguments of all of them.
        return [] if "arguments" in public.doc else ["the family's text on its arguments"]
    missing = []
    for function, names in zip(public.functions, public.parameters(), strict=True):
        # What a layer does to its only input is what the whole docstring is about.
        if function is not public.functions[0] and len(names) == 1:
            continue
        known = public.entries() + (in_text if len(names) <= FEW else [])
        missing += [name for name in names if name not in known]
    return missing


def faults(file, find):
    return {public.name: found for public in PUBLIC[file] if (found := find(public))}


@each_file
def test_each_argument_is_explained(file):
    assert faults(file, unexplained) == {}


@each_file
def test_each_entry_is_for_an_argument(file):
    def strays(public):
        return set(public.entries()).difference(*public.parameters())

    assert faults(file, strays) == {}


@each_file
def test_signatures_show_no_private_names_of_jax(file):
    def private_names(public):
        signatures = " ".join(str(inspect.signature(f)) for f in public.functions)
        return set(re.findall(r"jax\._src[\w.]*|jaxlib[\w.]*|numpy\._[\w.]*", signatures))

    assert faults(file, private_names) == {}


@each_file
def test_no_markup_is_left(file):
    assert faults(file, lambda public: MARKUP.findall(public.doc)) == {}


FAMILY = """
Shared by $count.

Args:
    input: Shared,
        on two lines.
    low, high: Joint.
    low: Alone.
    size: Shared.

Returns:
    Something.
"""


def test_a_member_takes_the_entries_that_it_lacks_in_the_order_of_its_signature():
    @ops.documented(FAMILY, count=2)
    class Layer:
        """Own.

        Args:
            size: Own.

        >>> 1
        1
        """

        def __init__(self, low, size): ...

        def forward(self, input): ...

    assert Layer.__doc__.split("\n\n") == [
        "Own.",
        "Shared by 2.",
        "Args:\n    low: Alone.\n    size: Own.",
        "Call args:\n    input: Shared,\n        on two lines.",
        "Returns:\n    Something.",
        ">>> 1\n1",
    ]


def test_a_function_lends_all_but_its_summary_and_examples():
    @ops.documented(FAMILY, count=2)
    def function(size):
        """The function.

        >>> 1
        1
        """

    @ops.documented(function)
    def twin(size):
        """The twin."""

    assert twin.__doc__ == function.__doc__.replace("function", "twin").partition("\n\n>>>")[0]


@pytest.mark.exhaustive
def test_the_packages_import_without_docstrings():
    code = "import legacy_compat, nnfront; raise SystemExit(nnfront.Conv2d.__doc__)"
    subprocess.run([sys.executable, "-OO", "-c", code], cwd=make_api.FOLDER.parents[1], check=True)
