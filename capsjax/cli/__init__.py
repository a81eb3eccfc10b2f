"""The `capsjax` command."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from capsjax import __version__
from capsjax.cli.importing import import_module
from capsjax.cli.process import drop_closed_outputs, exiting_on_interrupt, prepare_process
from capsjax.errors import IN_SHELL, CapsjaxError, Stopped

# Each is a module with add_arguments(parser) and run(arguments). It loads JAX only once it runs.
COMMANDS = ("plan", "train", "evaluate", "predict", "report", "export", "sweep")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See `{self.prog} --help`.\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status."""
    token, status, message = IN_SHELL.set(True), 0, ""
    try:
        with exiting_on_interrupt():
            _run(argv)
            sys.stdout.flush()
    except Stopped as stop:
        status, message = 128 + stop.signal_number, f"{stop} The same command resumes."
    except KeyboardInterrupt:
        status, message = 130, "Interrupted."
    except BrokenPipeError:  # as in `capsjax predict ... | head`
        status = 141
    except CapsjaxError as error:
        status, message = 1, f"error: {error}"
    except OSError as error:
        status, message = 1, f"error: {error}. Check the path, its permissions and free space."
    finally:
        IN_SHELL.reset(token)
    if message:
        with suppress(OSError):
            print(message, file=sys.stderr)
    drop_closed_outputs()
    return status


def _run(argv: Sequence[str] | None) -> None:
    prepare_process()
    modules = {name: importlib.import_module(f"capsjax.cli.{name}") for name in COMMANDS}
    parser = _Parser(prog="capsjax", description="Capsule networks in JAX and Flax.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in modules.items():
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
    if arguments.command in ("plan", "train", "sweep"):
        arguments.overrides = modules["train"].parse_overrides(rest)
    elif rest:
        parser.error(f"unrecognised arguments: {' '.join(rest)}")
    for name in arguments.modules:
        import_module(name)
    modules[arguments.command].run(arguments)
