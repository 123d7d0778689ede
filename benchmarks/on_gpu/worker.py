"""Runs a share of a stage's tasks, and records each result at once, in case it is killed."""

import dataclasses
import faulthandler
import importlib
import json
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

from .results import Result


def main(
    module: str, arguments: list[str], share: int, shares: int, small: bool, records: str
) -> None:
    def record(**entry: Any) -> None:
        with Path(records).open("a") as file:
            print(json.dumps(entry), file=file)

    # When time runs out, the log shows where it went.
    faulthandler.register(signal.SIGTERM, chain=True)
    faulthandler.enable()
    tasks = importlib.import_module(module).tasks(small, *arguments)
    names = list(tasks)[share::shares]
    for index, name in enumerate(names):
        record(left=names[index:])
        try:
            for result in tasks[name]():
                record(result=dataclasses.asdict(result))
        except Exception as error:
            print(f"In {name}:", file=sys.stderr)
            traceback.print_exc()
            record(result=dataclasses.asdict(Result(name, f"{type(error).__name__}: {error}")))
    record(left=[])


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
