"""Train a table of configs, and compare the results with the paper's. Run it again to resume."""

import argparse
import shlex
from pathlib import Path

from deep_gcns_tf.cli import flags
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.sweeps.plans import PLANS, choose_plan, list_config_names
from deep_gcns_tf.sweeps.state import SUFFIX, SweepState, choose_sweep_name
from deep_gcns_tf.utils.logging import log

PERSISTENT_FLAGS = "data", "test", "validation", "max_steps", "gin_param", "vary"


def _parse_ranges(text: str) -> list[int]:
    """Parses `1,3-5` as 1, 3, 4, 5."""
    values: list[int] = []
    for item in text.split(","):
        bounds = list(map(flags.make_integer_parser(0), item.split("-", 1)))
        if not 0 <= bounds[-1] - bounds[0] < 1000:
            raise argparse.ArgumentTypeError(
                f"expected an ascending range of at most 1000 values, received {item!r}"
            )
        values += range(bounds[0], bounds[-1] + 1)
    return list(dict.fromkeys(values))


def _parse_variation(text: str) -> list[str]:
    name, _, values = text.partition("=")
    if not values:
        raise argparse.ArgumentTypeError(f"expected NAME=A,B,..., received {text!r}")
    return [f"{name.strip()}={value.strip()}" for value in values.split(",")]


def add_flags(parser: flags.Parser) -> None:
    parser.add_argument("plan", nargs="+", help=f"{', '.join(PLANS)}, or config files")
    flags.add_training_flags(parser)
    parser.add_path("--run_dir", "default: runs/sweep", default=Path("runs/sweep"))
    parser.add_argument("--seeds", "--seed", type=_parse_ranges, help="such as 0,2-9 (default: 0)")
    description = "run the config files with each value, such as NUM_LAYERS=7,14"
    parser.add_repeated_flag("--vary", "NAME=A,B", description, type=_parse_variation)
    parser.add_argument("--rows", type=_parse_ranges, help="train only these, such as 1,8-11")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument(
        "--dry_run", action="store_true", help="check each row, and measure its time and memory"
    )
    modes.add_argument("--report_only", action="store_true", help="only report on finished runs")


def _format_variation(bindings: list[str]) -> str:
    """Inverts `_parse_variation`."""
    values = [binding.partition("=")[2] for binding in bindings]
    return f"{bindings[0].partition('=')[0]}={','.join(values)}"


def _restore_flags(args: argparse.Namespace, path: Path) -> None:
    """Sets each omitted flag to its value in the sweep state at `path`."""
    if not (state := SweepState.read(path)):
        return
    args.seeds = args.seeds or state.seeds
    restored = []
    for flag, value in state.flags.items():
        if value not in (None, []) and getattr(args, flag) in (None, []):
            setattr(args, flag, value)
            items = value if isinstance(value, list) else [value]
            format_item = _format_variation if flag == "vary" else str
            restored += [f"--{flag}={format_item(item)}" for item in items]
    if restored:
        log.info(f"Restored flags: {shlex.join(restored)}\nTo reset them, delete {path}")


def run_command(args: argparse.Namespace) -> None:
    from deep_gcns_tf.sweeps.dry_run import perform_dry_run
    from deep_gcns_tf.sweeps.sweep import Sweep
    from deep_gcns_tf.training import devices

    if not args.report_only:
        devices.prepare_gpu()  # Otherwise each job would start and fail with the same error.
    name, rows = choose_plan(args.plan)
    if name not in PLANS:
        name = choose_sweep_name(args.run_dir, name, list_config_names(rows))
    _restore_flags(args, args.run_dir / f"{name}{SUFFIX}")
    _, rows = choose_plan(args.plan, args.vary)
    row_numbers = [row.number for row in rows]
    selected_rows = set(args.rows or row_numbers)
    if not selected_rows <= set(row_numbers):
        raise InputError(f"--rows of {name} must be among {row_numbers}, received {args.rows}.")
    if name == "table2" and args.test:
        raise InputError("table2 tests on each of the six areas in turn. Omit --test.")
    flag_values = {flag: getattr(args, flag) for flag in PERSISTENT_FLAGS}
    sweep = Sweep(name, rows, args.run_dir, flag_values, flags.collect_bindings(args))
    seeds = sorted(args.seeds or [0])
    jobs = [job for job in sweep.get_jobs(seeds) if job.row.number in selected_rows]
    if args.dry_run:
        perform_dry_run(jobs)
    elif args.report_only:
        sweep.report_results(seeds)
    else:
        sweep.train(jobs)
