"""The ``nnfront`` command."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import nnfront

from ._checkpoints.converting import convert
from ._checkpoints.errors import CheckpointError, printable
from ._checkpoints.inspecting import as_lines, describe
from ._running.command import run

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = _parser()
    args = parser.parse_args(argv)
    if args.run is run:  # The program's errors and signals are its own.
        program = args.program[args.program[:1] == ["--"] :]
        if not program or not (args.is_module or os.path.exists(program[0])):
            parser.error(
                f"run: there is no file {printable(program[0])}"
                if program
                else "run: name a script"
            )
        run(program, args.is_module, args.torch, args.full_traceback)
        return 0
    try:
        args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (CheckpointError, OSError, MemoryError, UnicodeError) as error:
        print(f"nnfront: {printable(_explain(error), 3000)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("nnfront: interrupted", file=sys.stderr)
        return _INTERRUPTED
    return 0


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return str(error) or "out of memory"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nnfront",
        description="Run PyTorch programs and read their checkpoints, without torch.",
    )
    parser.add_argument("--version", action="version", version=f"nnfront {nnfront.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    any_file = "a PyTorch, TorchScript, Torch7, safetensors or pickle file, or a model's folder"

    script = commands.add_parser("run", help="run a PyTorch program on JAX")
    script.add_argument(
        "--torch", metavar="VERSION", type=_version, help="give that version's results, as in 1.0"
    )
    script.add_argument(
        "--full-traceback", action="store_true", help="show nnfront's own frames too"
    )
    script.add_argument(
        "-m", dest="is_module", action="store_true", help="PROGRAM is a module's name"
    )
    script.add_argument(
        "program",
        metavar="PROGRAM ...",
        nargs=argparse.REMAINDER,
        help="a script and its arguments",
    )
    script.set_defaults(run=run)

    inspect = commands.add_parser("inspect", help="show what a checkpoint holds")
    inspect.add_argument("file", metavar="FILE", type=Path, help=any_file)
    inspect.add_argument("--json", action="store_true", help="print JSON")
    inspect.set_defaults(run=_inspect)

    to_safetensors = commands.add_parser("convert", help="write a checkpoint as safetensors")
    to_safetensors.add_argument("file", metavar="FILE", type=Path, help=any_file)
    to_safetensors.add_argument("out", metavar="OUT.safetensors", type=Path, help="the new file")
    to_safetensors.add_argument("--force", action="store_true", help="replace OUT if it exists")
    to_safetensors.set_defaults(run=_convert)

    demo = commands.add_parser("demo", help="fine-tune a PyTorch 1.0 model on digits")
    demo.set_defaults(run=lambda args: import_module("legacy_compat._demo").run())
    return parser


def _version(text: str) -> str:
    try:
        import_module("legacy_compat.torch._core.versions").parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def _inspect(args: argparse.Namespace) -> None:
    description = describe(args.file)
    if args.json:
        print(json.dumps(description, indent=2))
    else:
        print(*as_lines(description), sep="\n")


def _convert(args: argparse.Namespace) -> None:
    if args.out.is_dir():
        raise IsADirectoryError(f"{args.out} is a folder. Name a file in it.")
    if not args.out.parent.is_dir():
        raise NotADirectoryError(f"{args.out.parent} is not a folder. Create it first.")
    if args.out.exists() and args.out.samefile(args.file):
        raise FileExistsError(f"{args.out} is the file to convert. Choose another name.")
    if os.path.lexists(args.out) and not args.force:
        raise FileExistsError(f"{args.out} already exists. Pass --force to replace it.")
    result = convert(args.file, args.out)
    count = "1 tensor" if result.tensors == 1 else f"{result.tensors:,} tensors"
    print(printable(f"Wrote {count} to {args.out}", 3000))
    if result.notes:
        print("Not carried over:")
    for note in result.notes:
        print(f"  {printable(note, 500)}")
