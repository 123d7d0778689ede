"""The allow-list's names from cloudpickle and dill, which save a class with its code.

Such a class becomes its name alone, as if plain pickle had saved it.
"""

from typing import Any

from ..limits import MAX_NAME_LENGTH
from ..reading import Reading
from ..records import Global, Record
from . import numpy_names
from .python_names import Args, Call

_CLOUDPICKLES = [
    f"{bundler}cloudpickle.{file}"
    for bundler in ("", "ray.", "pyspark.", "joblib.externals.", "srsly.")
    for file in ("cloudpickle", "cloudpickle_fast")
]
_DILLS = ["dill._dill", "dill.dill"]


def _named(module: Any, name: Any) -> Any:
    if type(module) is str and type(name) is str and len(module) + len(name) < MAX_NAME_LENGTH:
        return Global(f"{module}.{name}")
    return NotImplemented


def _class(reading: Reading, args: Args) -> Any:
    """``type``'s three arguments, after the metaclass if that is given."""
    match args:
        case (str(name), tuple(), dict(body)) | (_, str(name), tuple(), dict(body), *_):
            reading.set_aside("what a class that was saved by value holds itself", body)
            return _named(body.get("__module__", "__main__"), name)
    return NotImplemented


def _generic_class(reading: Reading, args: Args) -> Any:
    """dill wraps the body of a class with a generic base in a ``functools.partial``."""
    match args:
        case (name, bases, _, Record(state=(_, _, {"source": body}, _))):
            return _class(reading, (name, bases, body))
    return NotImplemented


def _fill_class(reading: Reading, args: Args) -> Any:
    """Before version 3, cloudpickle gave a class's module only with its body."""
    match args:
        case (Global() as cls, (dict(body), _) | dict(body)):
            reading.set_aside("what a class that was saved by value holds itself", body)
            full = _named(body.get("__module__"), cls.name.rpartition(".")[2])
            if full is not NotImplemented:
                object.__setattr__(cls, "name", full.name)  # The pickle's memo holds this object.
            return cls
    return NotImplemented


def _enum(reading: Reading, args: Args) -> Any:
    return _named(args[4], args[1]) if len(args) > 4 else NotImplemented


def _named_tuple(reading: Reading, args: Args) -> Any:
    return _named(args[2], args[0]) if len(args) > 2 else NotImplemented


def _builtin_type(reading: Reading, args: Args) -> Any:
    match args:
        case (str(name),):
            # Python 2's names, such as SetType, which dill kept for some.
            is_container = name in ("SetType", "FrozenSetType", "ListType", "DictType")
            return _named("builtins", name.removesuffix("Type").lower() if is_container else name)
    return NotImplemented


def _module_member(reading: Reading, args: Args) -> Any:
    match args:
        case (Record(name=maker, args=(module, *_)), name) if maker.endswith("._import_module"):
            return _named(module, name)
    return NotImplemented


def _array(reading: Reading, args: Args) -> Any:
    match args:
        case (Global(name), tuple(inner), state, *_) if name in numpy_names.FINISHERS:
            return numpy_names.FINISHERS[name](reading, Record(name, inner, state))
    return NotImplemented


_OF_CLOUDPICKLE = {
    "_make_skeleton_class": _class,
    "_make_skeleton_enum": _enum,
    "_class_setstate": _fill_class,
    "_rehydrate_skeleton_class": _fill_class,
}
_OF_DILL = {
    "_create_type": _class,
    "_create_namedtuple": _named_tuple,
    "_load_type": _builtin_type,
    "_get_attr": _module_member,
    "_create_array": _array,
}

CALLS: dict[str, Call] = {
    "builtins.type": _class,
    "types.new_class": _generic_class,
    **{f"{file}.{name}": call for file in _CLOUDPICKLES for name, call in _OF_CLOUDPICKLE.items()},
    **{f"{file}.{name}": call for file in _DILLS for name, call in _OF_DILL.items()},
}
