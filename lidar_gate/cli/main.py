"""The `lidar-gate` command."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest
from tabulate import tabulate

from lidar_gate.cli.launch import run_gate
from lidar_gate.cli.options import OPTIONS, as_arguments
from lidar_gate.criteria.calibration import MARGIN
from lidar_gate.detectors.variants import USUAL_VARIANTS, VARIANTS
from lidar_gate.errors import GateError
from lidar_gate.training.recipes import RECIPES
from lidar_gate.version import VERSION

_NOT_FOR_REPLAY = ("reuse", "curve", "scheduler", "shard", "merge")


def _add_options(parser: argparse.ArgumentParser, *names: str) -> None:
    for name in names:
        parser.add_argument(f"--{name.replace('_', '-')}", **OPTIONS[name])


def _given(args: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(args).items() if name in OPTIONS and value}


def _inspect(args: argparse.Namespace) -> None:
    from lidar_gate.cli.inspection import inspect

    inspect(_given(args), args.frame)


def _calibrate(args: argparse.Namespace) -> None:
    from lidar_gate.cli.calibrate import calibrate

    calibrate(_given(args), args.runs, args.margin, args.loosen)


def _init(args: argparse.Namespace) -> None:
    from lidar_gate.cli.scaffold import init

    init(_given(args), args.ci)


def _report(args: argparse.Namespace) -> None:
    from lidar_gate.cli.sources import Sources, report_dir
    from lidar_gate.report.allure_page import render_allure

    print(render_allure(report_dir(Sources(_given(args)))))


def _compare(args: argparse.Namespace) -> None:
    from lidar_gate.report.comparison import compare

    compare(args.runs, args.output)
    print(args.output / "report.html")


def _replay(args: argparse.Namespace) -> None:
    from lidar_gate.cli.replay import replay

    replay(_given(args), args.frame, args.output)


def _clean(args: argparse.Namespace) -> None:
    from lidar_gate.cli.sources import Sources, report_dir
    from lidar_gate.runner.store import TrialStore, exclusive

    folder = report_dir(Sources(_given(args)))
    deleted = 0
    for each in filter(Path.is_dir, [folder, *folder.glob("shard-*-of-*")]):
        with exclusive(each):
            deleted += TrialStore(each).clear()
    print(f"deleted {deleted} trials from {folder}")


def _train(args: argparse.Namespace) -> None:
    from lidar_gate.training.train import train

    if not args.output.parent.is_dir():
        raise GateError(f"{args.output.parent}: no such folder")
    changes = {
        key: value for key in ("scenes", "steps") if (value := getattr(args, key)) is not None
    }
    if min(changes.values(), default=1) < 1 or args.seed < 0:
        raise GateError("--scenes and --steps must be above 0, and --seed must not be negative")
    changes |= {"hardened": True} if args.harden else {}
    train(args.variant, args.output, replace(RECIPES[args.variant], **changes), args.seed)


def _models(_args: argparse.Namespace) -> None:
    rows = []
    for name, variant in VARIANTS.items():
        architecture, _, own = name.partition("/")
        bare = "*" * (USUAL_VARIANTS[architecture].get(variant.dataset) == own)
        weights = "in the package" if variant.is_demo else variant.published_at or "not published"
        rows.append([name + bare, variant.dataset, variant.boxes, variant.published_score, weights])
    print(tabulate(rows, ["model", "dataset", "boxes", "published score", "weights"], "plain"))
    print("* what the architecture's bare name means on that dataset")


def _merge(words: list[str]) -> int:
    from lidar_gate.cli.sources import likely_report_dir

    parser = argparse.ArgumentParser("lidar-gate merge", description="Gives the shards' verdicts.")
    parser.add_argument("shards", nargs="*", metavar="PATH", help="their files, or their folders")
    _add_options(parser, "gate_config", "baseline", "plugin", "report_dir")
    for key in "kmn":
        parser.add_argument(f"-{key}", help="as in pytest")
    args = parser.parse_intermixed_args(words)
    given = _given(args)
    of_pytest = [w for key in "kmn" if (value := getattr(args, key)) for w in (f"-{key}", value)]
    places = args.shards or [likely_report_dir(given)]
    return run_gate([*as_arguments({**given, "merge": places}), *of_pytest])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lidar-gate", description="Attacks LiDAR detectors.")
    parser.add_argument("--version", action="version", version=VERSION)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("run", help="run the gate; takes its options and any of pytest's")

    commands.add_parser("curve", help="the same with --curve: ASR against budget")
    commands.add_parser("merge", help="give the verdicts on the shards of a run")

    models = commands.add_parser("models", help="list the built-in variants and their weights")
    models.set_defaults(action=_models)

    inspect = commands.add_parser("inspect", help="show what is read from a dataset")
    _add_options(
        inspect,
        "dataset",
        "data_root",
        "split",
        "frames",
        "preset",
        "plugin",
        "gate_config",
        "report_dir",
    )
    inspect.add_argument("--frame", metavar="ID", action="append", help="a frame to draw")
    inspect.set_defaults(action=_inspect)

    calibrate = commands.add_parser("calibrate", help="write limits from one run or several")
    calibrate.add_argument("runs", nargs="*", type=Path, metavar="REPORTS", help="report folders")
    calibrate.add_argument("--margin", type=float, default=MARGIN, help="%(default)s by default")
    calibrate.add_argument(
        "--loosen", action="store_true", help="also where a limit is tighter now"
    )
    _add_options(calibrate, "gate_config", "plugin")
    calibrate.set_defaults(action=_calibrate)

    init = commands.add_parser("init", help="write robustness.toml and a CI job")
    init.add_argument("--ci", choices=("github", "gitlab"), default="github")
    _add_options(init, "model", "checkpoint", "dataset", "data_root", "frames", "attack", "preset")
    init.set_defaults(action=_init)

    report = commands.add_parser("report", help="render a run's Allure results as one file")
    _add_options(report, "report_dir", "gate_config")
    report.set_defaults(action=_report)

    compare = commands.add_parser("compare", help="merge runs into one report, side by side")
    compare.add_argument("runs", nargs="+", type=Path, metavar="REPORTS", help="report folders")
    compare.add_argument("--output", type=Path, default=Path("comparison"), metavar="DIR")
    compare.set_defaults(action=_compare)

    replay = commands.add_parser("replay", help="write one trial's clouds as PLY files")
    replay.add_argument("--frame", required=True, metavar="ID")
    replay.add_argument("--output", type=Path, metavar="DIR")
    _add_options(replay, *(name for name in OPTIONS if name not in _NOT_FOR_REPLAY))
    replay.set_defaults(action=_replay)

    clean = commands.add_parser("clean", help="delete the stored trials of a report folder")
    _add_options(clean, "report_dir", "gate_config")
    clean.set_defaults(action=_clean)

    train = commands.add_parser("train", help="train a demo variant on simulated scenes")
    train.add_argument("variant", choices=RECIPES)
    train.add_argument("output", type=Path, help="the .safetensors file to write")
    train.add_argument("--scenes", type=int, help="the shipped weights' number by default")
    train.add_argument("--steps", type=int, help="the shipped weights' number by default")
    train.add_argument("--harden", action="store_true", help="with attacked and thinned clouds")
    train.add_argument("--seed", type=int, default=0)
    train.set_defaults(action=_train)
    return parser


def main() -> int:
    command, rest = sys.argv[1:2], sys.argv[2:]
    if command in (["run"], ["curve"]):
        return run_gate([*rest, *["--curve"] * (command == ["curve"])])
    if command == ["merge"]:
        return _merge(rest)
    args = _parser().parse_args()
    try:
        args.action(args)
    except GateError as error:
        print(f"ERROR: {error}", file=sys.stderr)
        return pytest.ExitCode.USAGE_ERROR
    return pytest.ExitCode.OK
