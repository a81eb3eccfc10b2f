"""The `capsjax` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from capsjax.cli import evaluate, export, predict, report, sweep, train
from capsjax.cli.importing import import_module
from capsjax.errors import IN_SHELL, CapsjaxError, Stopped
from capsjax.files import cache_folder

# Each has add_arguments(parser) and run(arguments), and imports JAX only once it runs.
COMMANDS = {
    "train": train,
    "evaluate": evaluate,
    "predict": predict,
    "report": report,
    "export": export,
    "sweep": sweep,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See `{self.prog} --help`.\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status."""
    parser = _Parser(prog="capsjax", description="Capsule networks in JAX and Flax.")
    parser.add_argument("--version", action="version", version=version("capsjax"))
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        about = module.__doc__
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        module.add_arguments(command)
        command.add_argument(
            "--import",
            dest="modules",
            action="append",
            default=[],
            metavar="MODULE",
            help="first import this module or .py file, which registers your own classes",
        )
    arguments, rest = parser.parse_known_args(argv)
    token = IN_SHELL.set(True)
    try:
        if arguments.command in ("train", "sweep"):
            arguments.overrides = train.parse_overrides(rest)
        elif rest:
            parser.error(f"unrecognised arguments: {' '.join(rest)}")
        _prepare_process()
        for name in arguments.modules:
            import_module(name)
        COMMANDS[arguments.command].run(arguments)
    except Stopped as stop:
        print(f"{stop} The same command resumes.", file=sys.stderr)
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as in `capsjax predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except CapsjaxError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        print(f"error: {error}. Check the path, its permissions and free space.", file=sys.stderr)
        return 1
    finally:
        IN_SHELL.reset(token)
    return 0


def _prepare_process() -> None:
    """Makes the settings that suit a program, and that a library must leave alone."""
    sys.unraisablehook = _unless_after_a_failed_save
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder() / "programs"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")


def _unless_after_a_failed_save(event: "sys.UnraisableHookArgs") -> None:
    """Once one of Orbax's writes has failed, the others report to a loop that it has closed."""
    if str(event.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(event)
