"""A profile hook that learns which functions run while a function is traced, and what they call.

Names lead to most functions before they run. The hook finds the rest, and sees clocks and the like.
"""

from __future__ import annotations

import gc
import importlib
import inspect
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType, FunctionType
from typing import Any

from .._state import accessors
from .._state.authors import Author, author_of, author_of_class
from .._state.frames import current_jax_scope, enclosing_frames, thread
from .._state.stateful import MISSING
from . import bytecode
from .graph import Mode
from .host_inputs import HostInput, input_by_builtin, input_by_function
from .recorder import Recorder

_READS_ENVIRONMENT = type(os.environ).__getitem__.__code__
_IMPORTS_MODULE = importlib.import_module.__code__


class Listener:
    """The profile hook. It tells the running recorders what the user's code does."""

    def __init__(self) -> None:
        # For each recorder whose function runs just once, what that has taken from the host.
        self.taken: dict[Recorder, list[HostInput]] = {}
        self.have_called_next: set[Recorder] = set()
        self._files_of_jax: set[str] = set()
        # Whatever happens before this frame returns, or its `print` does, is output.
        self._muted_by: FrameType | None = None
        # The ids of the code that has run, with the functions that it defines.
        self._has_run: dict[int, CodeType] = {}
        self._defined_here: set[int] = set()
        self._functions: dict[int, list[FunctionType]] = {}
        self.failure: Exception | None = None

    def __call__(self, frame: FrameType, event: str, argument: Any) -> None:
        if frame.f_code.co_filename in self._files_of_jax:
            return
        try:
            is_users_call = event == "call" and not author_of(frame.f_globals).is_library
            if is_users_call and _is_under_jax():
                _note_users_code_under_jax()
            if self._muted_by is not None:
                self._while_muted(frame, event, argument)
            elif event == "call":
                self._function_starts(frame)
            elif event == "c_call":
                self._builtin_starts(frame, argument)
        except Exception as error:
            # Raised here, it would end the hook, and the user's code might catch it.
            self.failure = self.failure or error

    def may_have_missed_code(self, recorder: Recorder) -> bool:
        """Whether a function was met but not seen to run. A gradient rule runs with no hook."""
        return not self._has_run.keys() >= {*recorder.names.functions, *self._defined_here}

    def _while_muted(self, frame: FrameType, event: str, argument: Any) -> None:
        if frame is self._muted_by and (event == "return" or argument is print):
            self._muted_by = None
            imported = argument if frame.f_code is _IMPORTS_MODULE else None
            for recorder in _recorders() if _is_called_by_user(frame) else ():
                recorder.names.follow_imports(imported)

    def _function_starts(self, frame: FrameType) -> None:
        code, author = frame.f_code, author_of(frame.f_globals)
        if author is Author.JAX:
            if code.co_filename == frame.f_globals.get("__file__"):
                self._files_of_jax.add(code.co_filename)
        elif author is Author.OUTPUT or _runs_for_the_collector(code):
            self._muted_by = frame
        elif author is Author.TOOLS:
            self._tool_starts(frame)
        elif author is Author.USER or self._is_wanted(frame):
            self._users_function_starts(frame)
        else:
            self._muted_by = frame  # a library's own dependency

    def _is_wanted(self, frame: FrameType) -> bool:
        """Whether an installed function runs for the user, and not for a library."""
        code = frame.f_code
        if id(code) in self._defined_here or _is_called_by_user(frame):
            return True
        return any(id(code) in recorder.names.functions for recorder in _recorders())

    def _users_function_starts(self, frame: FrameType) -> None:
        code = frame.f_code
        if id(code) not in self._has_run:
            self._has_run[id(code)] = code
            self._defined_here.update(id(x) for x in bytecode.with_inner(code) if x is not code)
        for recorder in reversed(_recorders()):
            self._follow_running(recorder, frame)
        # Before Python 3.13, the copy of the locals that a hook has read is written back after
        # it. Reading them again keeps the tracers that have gone into closures meanwhile.
        frame.f_locals  # noqa: B018

    def _follow_running(self, recorder: Recorder, frame: FrameType) -> None:
        code, graph, names = frame.f_code, recorder.graph, recorder.names
        if code.co_flags & inspect.CO_GENERATOR:
            recorder.values.sources.resumed.add(frame)
        met = [node for node in names.functions.get(id(code), ()) if _runs_in(node.value, frame)]
        if not met and recorder in self.taken:
            hidden = (x for x in self._functions_for(code) if _runs_in(x, frame))
            met = [graph.node_of(function, code.co_name) for function in hidden]
        for node in met:
            names.follow_function(node, {}, runs=True)
        names.follow_code(code, frame.f_globals)
        for argument in bytecode.read_by_any_name(code) - {bytecode.ANY}:
            if owner := graph.by_id.get(id(frame.f_locals.get(argument))):
                names.follow_every_member(owner)

    def _functions_for(self, code: CodeType) -> list[FunctionType]:
        """The functions with this code that were there before the trace. A frame hides its own."""
        if id(code) in self._defined_here:
            return []
        if id(code) not in self._functions:
            referrers = gc.get_referrers(code)
            self._functions[id(code)] = [x for x in referrers if type(x) is FunctionType]
        return self._functions[id(code)]

    def _tool_starts(self, frame: FrameType) -> None:
        if frame.f_code is _READS_ENVIRONMENT:
            if frame.f_locals["self"] is os.environ and _is_called_by_user(frame):
                name = frame.f_locals["key"]
                label = f"os.environ[{name!r}]"
                for graph in (recorder.graph for recorder in _recorders()):
                    graph.child(graph.root, accessors.ENVIRONMENT, name, label, Mode.FIXED)
        elif caller := _user_behind(frame):
            if taken := input_by_function(frame):
                self._report(taken.at(caller))
            self._library_runs(str(frame.f_globals.get("__name__")))

    def _library_runs(self, module: str) -> None:
        for recorder in self.taken:
            recorder.values.sources.library_runs(module)

    def _builtin_starts(self, frame: FrameType, function: Any) -> None:
        if function is print:
            self._muted_by = frame
        elif caller := _user_behind(frame):
            if function is globals and caller is not frame:
                return
            if taken := input_by_builtin(function, caller):
                self._report(taken.at(caller))
            self._library_runs(_module_of(function))
            for recorder in _recorders() if caller is frame else ():
                self._users_builtin_starts(recorder, frame, function)

    def _users_builtin_starts(self, recorder: Recorder, frame: FrameType, function: Any) -> None:
        if function is next:
            self.have_called_next.add(recorder)
        owner = getattr(function, "__self__", None)
        if any(owner is value for value in recorder.values.opaque) and _is_users_c_method(function):
            label = f"{recorder.graph.by_id[id(owner)].label}.{function.__name__}"
            deed = f"called {label}, whose state is hidden in compiled code"
            self._report(HostInput(deed, "Call it outside, and pass the result in.").at(frame))

    def _report(self, taken: HostInput) -> None:
        for so_far in self.taken.values():
            so_far.append(taken)


def _is_under_jax() -> bool:
    try:
        return current_jax_scope() is not None
    except AssertionError:
        # JAX has no current trace while it binds a primitive, and the collector can run code then.
        return True


def _note_users_code_under_jax() -> None:
    if thread.frame is not None and thread.frame.compiling is not None:
        thread.frame.compiling.note_users_code_under_jax()


def _recorders() -> list[Recorder]:
    return [x.recorder for x in enclosing_frames() if isinstance(x.recorder, Recorder)]


def _runs_for_the_collector(code: CodeType) -> bool:
    """Such code interrupts the traced function, and is no part of it."""
    callbacks = (getattr(callback, "__code__", None) for callback in gc.callbacks)
    return code.co_name == "__del__" or code in callbacks


def _module_of(builtin: Any) -> str:
    owner = type(getattr(builtin, "__self__", None))
    return str(getattr(builtin, "__module__", None) or owner.__module__)


def _runs_in(function: FunctionType, frame: FrameType) -> bool:
    """Whether ``frame``, which has this function's code, has its globals and closure too."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return function.__globals__ is frame.f_globals and all(
        accessors.ATTRIBUTE.get(cell, "cell_contents") is frame.f_locals.get(name, MISSING)
        for name, cell in cells
    )


def _is_users_c_method(method: Any) -> bool:
    definers = (base for base in type(method.__self__).__mro__ if method.__name__ in vars(base))
    return not author_of_class(next(definers, object)).is_library


def _user_behind(frame: FrameType | None) -> FrameType | None:
    """The frame of the user's that is running, directly or through the standard library."""
    while frame is not None and (author := author_of(frame.f_globals)) is Author.TOOLS:
        frame = frame.f_back
    return None if frame is None or author.is_library else frame


def _is_called_by_user(frame: FrameType) -> bool:
    return _user_behind(frame.f_back) is not None


class _Thread(threading.local):
    listener: Listener | None = None


_thread = _Thread()


@contextmanager
def running_once(recorder: Recorder, name: str, where: str) -> Iterator[None]:
    """Runs the hook, for code that runs once for many results and so may not use the host.

    A profiler that is running in this thread misses that stretch.
    """
    outer, previous = _thread.listener, sys.getprofile()
    listener = _thread.listener = outer or Listener()
    seen = listener.taken[recorder] = []
    recorder.values.sources.add_global_generators()
    try:
        sys.setprofile(listener)
        yield
    finally:
        _thread.listener = outer
        del listener.taken[recorder]
        if previous is None or callable(previous):
            sys.setprofile(previous)
        else:
            previous.enable()  # cProfile, before Python 3.12
    if listener.failure is not None:
        raise listener.failure
    if outer is None and listener.may_have_missed_code(recorder):
        _note_users_code_under_jax()

    def may_advance(iterator: Any) -> bool:
        return recorder.graph.by_id[id(iterator)].is_named or recorder in listener.have_called_next

    for taken in [*recorder.values.sources.taken(may_advance), *seen]:
        raise RuntimeError(
            f"{name} {taken.deed}, but {where} runs its Python code just once, and would go on "
            f"using that value. {taken.remedy}"
        )


@contextmanager
def library_only(certain: bool = True) -> Iterator[None]:
    """Switches the hook off for a stretch of nnfront's own, as it more than doubles JAX's time."""
    listener = _thread.listener
    if not certain or listener is None or sys.getprofile() is not listener:
        yield
        return
    try:
        sys.setprofile(None)
        yield
    finally:
        sys.setprofile(listener)
