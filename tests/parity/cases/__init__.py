"""One table of cases for each family of layers."""

import importlib
import pkgutil
from collections import Counter

FAMILIES = sorted(module.name for module in pkgutil.iter_modules(__path__))


def cases_of(family):
    """The family's cases by their text, numbered where that is the same."""
    labelled, seen = {}, Counter()
    for case in importlib.import_module(f"{__name__}.{family}").CASES:
        text = repr(case)
        seen[text] += 1
        labelled[text if seen[text] == 1 else f"{text} #{seen[text]}"] = case
    return labelled
