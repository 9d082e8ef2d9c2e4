"""Error handling for every command line: invalid input prints one line, not a traceback."""

import argparse
import atexit
import gc
import io
import sys
from collections.abc import Callable
from typing import NoReturn

from heritage.distributed import destroy_process_group
from heritage.errors import InputError, describe_error

# The garbage collections at exit would traverse every object of torch, which adds over 10% to a short command.
atexit.register(gc.freeze)

_IRREGULAR_FLAGS = {
    "references": "--reference",
    "diffusion": "--pipeline",
    "side_px": "--side",
    "tile_px": "--tile",
    "resize_px": "--resize",
    "split_percentages": "--split",
    "sampling_weights": "--shares",
    "load_plugin": "--add",
    "clicks": "--damage-at or --intact-at",
}


class CommandParser(argparse.ArgumentParser):
    """Prints a usage error as one line."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See '{self.prog} --help'.\n")


def run_command(action: Callable[[], int]) -> int:
    """Return the exit status of `action`."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # As stderr does, for file names that it cannot encode.
    try:
        return action()
    except (InputError, OSError) as error:
        print_error(error)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        destroy_process_group()


def spell_flag(parameter: str) -> str:
    """Return the command-line flag for the Python keyword `parameter`."""
    return _IRREGULAR_FLAGS.get(parameter, "--" + parameter.replace("_", "-"))


def print_error(error: Exception) -> None:
    """Print `error` to stderr as one line, with its parameters spelled as flags."""
    print("error:", describe_error(error, spell_flag), file=sys.stderr)
