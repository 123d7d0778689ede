"""The API reference covers every public name, and is what the docstrings say today."""

import re

from docs import make_api

PAGES = make_api.pages()
PUBLIC = {
    f"{path}.{name}": getattr(module, name)
    for path, module in make_api.public_modules().items()
    for name in module.__all__
}


def test_every_public_name_has_a_docstring():
    def lacks_one(name, member):
        # A dataclass or named tuple without one is given its signature.
        return not member.__doc__ or member.__doc__.startswith(f"{name.rpartition('.')[2]}(")

    assert [name for name, member in PUBLIC.items() if lacks_one(name, member)] == []


def test_every_public_name_is_listed():
    listed = set(re.findall(r"^(?:## `|(?=_thnn_))(\w+)", "".join(PAGES.values()), re.MULTILINE))
    names = PUBLIC.keys() - make_api.public_modules().keys()
    assert [name for name in names if name.rpartition(".")[2] not in listed] == []


def test_the_pages_say_nothing_of_this_machine():
    text = "".join(PAGES.values())
    assert re.findall(r" at 0x[0-9a-f]+|site-packages|_nnfront_ops", text) == []
    assert str(make_api.FOLDER.parent) not in text


def test_the_committed_pages_are_current():
    committed = {page.name: page.read_text("utf-8") for page in make_api.FOLDER.glob("*.md")}
    stale = [name for name in PAGES | committed if PAGES.get(name) != committed.get(name)]
    assert stale == [], "Run `python -m docs.make_api`."
