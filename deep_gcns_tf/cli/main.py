"""The `deep-gcns` command."""

import argparse
import gc
import logging
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import NoReturn

from deep_gcns_tf import __version__, errors
from deep_gcns_tf.cli.flags import Parser
from deep_gcns_tf.utils import allocator, compilation_cache, hardware
from deep_gcns_tf.utils.logging import log


def _import_commands(*names: str) -> dict[str, ModuleType]:
    return {name: import_module(f".{name.replace('-', '_')}", __package__) for name in names}


COMMANDS = _import_commands(
    "check", "train", "evaluate", "import-tf1", "sweep", "status", "predict", "export"
)
INTERNAL_COMMANDS = _import_commands("measure")  # Only a sweep starts these.


def _exit_with_error(message: str, code: int = errors.InputError.exit_code) -> NoReturn:
    print("Error:", *message.split(), file=sys.stderr)
    sys.exit(code)


def _parse_arguments(command: str | None, argv: Sequence[str] | None) -> argparse.Namespace:
    if command is None:
        parser = Parser(prog="deep-gcns", description="DeepGCNs in TensorFlow 2 and Keras 3.")
        parser.add_argument("--version", action="version", version=__version__)
        group = parser.add_subparsers(required=True, metavar="COMMAND")
        parsers = {
            module: group.add_parser(name, help=module.__doc__, description=module.__doc__)
            for name, module in COMMANDS.items()
        }
    else:
        command_module = (COMMANDS | INTERNAL_COMMANDS)[command]
        parser = Parser(description=command_module.__doc__)
        parsers = {command_module: parser}
    for module, subparser in parsers.items():
        module.add_flags(subparser)
        subparser.set_defaults(run_command=module.run_command, parser=subparser)
    args, unknown_arguments = parser.parse_known_args(argv)
    if unknown_arguments:
        flag = unknown_arguments[0].split("=")[0]
        hint = errors.format_suggestion(flag, re.findall(r"--\w+", args.parser.format_usage()))
        args.parser.error(f"{flag} is not an argument of this command.{hint}")
    return args


def import_tensorflow_quietly() -> ModuleType:
    """Imports TensorFlow with its log suppressed, unless TF_CPP_MIN_LOG_LEVEL is set.

    With a GPU its warnings and errors remain, since often only they state a failure's cause.
    """
    # Importing and tracing create millions of long-lived objects, which the garbage collector
    # would scan repeatedly at its default threshold.
    gc.set_threshold(100_000)
    os.environ["KERAS_BACKEND"] = "tensorflow"
    hardware.prepare_cuda()
    has_gpu = bool(hardware.list_nvidia_gpus())
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1" if has_gpu else "3") == "0":
        return import_module("tensorflow")
    # Its first lines are written before it reads that setting.
    stderr = os.dup(2)
    try:
        with open(os.devnull, "w") as null_device:
            os.dup2(null_device.fileno(), 2)
        tf = import_module("tensorflow")
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    tf.get_logger().setLevel(logging.ERROR if has_gpu else logging.CRITICAL)
    return tf


def _defer_import(package: str, submodule: str) -> None:
    """Makes `from package import submodule` yield a proxy, which imports it on first use."""
    proxy = ModuleType(f"{package}.{submodule}")
    vars(proxy)["__getattr__"] = lambda name: getattr(import_module(proxy.__name__), name)
    setattr(import_module(package), submodule, proxy)


def start_tensorflow() -> ModuleType:
    """Imports TensorFlow, with the settings that only a command's own process may have."""
    if "tensorflow" in sys.modules:
        return import_tensorflow_quietly()
    compilation_cache.enable_compilation_cache()
    _defer_import("scipy", "signal")  # Keras imports it for audio files, and it is slow to import.
    tf = import_tensorflow_quietly()
    import_module("deep_gcns_tf.compat.tensorflow_internals").number_traces_by_name()
    gc.freeze()  # Each collection, and several at exit, would scan the imported objects again.
    return tf


def _dispatch_command(args: argparse.Namespace) -> None:
    if args.run_command is COMMANDS["status"].run_command:  # It must not import TensorFlow.
        args.run_command(args)
        return
    if args.run_command is COMMANDS["train"].run_command and not hardware.list_nvidia_gpus():
        allocator.retain_freed_memory()
    tf = start_tensorflow()
    try:
        args.run_command(args)
    except (MemoryError, tf.errors.ResourceExhaustedError) as error:
        raise errors.OutOfMemoryError(
            "Out of memory. Split the input, or train with a lower GROUP_SIZE or NUM_POINTS."
        ) from error
    except (tf.errors.DataLossError, tf.errors.OutOfRangeError) as error:
        # TensorFlow does not name the file. Readers of other files raise InputError themselves.
        raise errors.InputError(
            f"TensorFlow cannot read a file, probably a cached program: {error.message}. Delete "
            f"the directory {compilation_cache.get_cache_directory()}, and run again."
        ) from error
    except (tf.errors.InternalError, tf.errors.UnknownError) as error:
        if not tf.config.get_visible_devices("GPU"):
            raise
        # The cause is at the end, after the Python stack that built the failing op.
        cause = re.sub(r"(?s).*\n  File [^\n]*\n", "", error.message)
        message = f"The GPU failed: {cause} To diagnose it, run: deep-gcns check"
        raise errors.DeviceError(message) from error


def main(command: str | None = None, argv: Sequence[str] | None = None) -> None:
    """Runs `command`, or if it is None the command that the first argument names."""
    try:
        _dispatch_command(_parse_arguments(command, argv))
    except errors.InputError as error:
        _exit_with_error(str(error), error.exit_code)
    except OSError as error:
        path = error.filename or "A file"
        _exit_with_error(f"{path}: {error.strerror or error}. Fix that and run again.")
    except errors.TrainingInterrupted as interruption:
        log.info(str(interruption))
        sys.exit(interruption.exit_code)
    except KeyboardInterrupt:
        sys.exit(130)
    except errors.WorkerLostError:
        # TensorFlow cannot rejoin a cluster within one process.
        log.info("Lost another worker. Restarting, to resume when it reconnects.")
        os.execv(sys.executable, sys.orig_argv)
