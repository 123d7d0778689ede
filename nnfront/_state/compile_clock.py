"""Hears of each program that XLA compiles, and tells ``nn.jit``'s from those of eager code."""

from __future__ import annotations

import threading
from collections.abc import Callable

import jax

# JAX reports this for a program from its persistent cache too.
_EVENT = "/jax/core/compile/backend_compile_duration"


class _Clock(threading.local):
    # Set while nn.jit waits for a program. It is given JAX's name for each one.
    on_compiled: Callable[[str], None] | None = None
    # The time of all other compiles, since someone last set it to zero.
    eager_seconds: float = 0.0


clock = _Clock()


def _listen(event: str, duration_secs: float, **details: str | int) -> None:
    if event != _EVENT:
        return
    if clock.on_compiled is None:
        clock.eager_seconds += duration_secs
    else:
        clock.on_compiled(str(details.get("fun_name")))


jax.monitoring.register_event_duration_secs_listener(_listen)
