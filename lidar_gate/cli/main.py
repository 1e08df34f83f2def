"""The `lidar-gate` command."""

import argparse
import sys
from pathlib import Path

import pytest

from lidar_gate.cli.launch import run_gate
from lidar_gate.detectors.variants import VARIANTS
from lidar_gate.errors import GateError
from lidar_gate.version import VERSION


def _clean(args: argparse.Namespace) -> None:
    from lidar_gate.cli.settings import Sources, report_dir
    from lidar_gate.runner.store import TrialStore, exclusive

    given = {
        name: value for name in ("report_dir", "gate_config") if (value := getattr(args, name))
    }
    folder = report_dir(Sources(given))
    deleted = 0
    if folder.is_dir():
        with exclusive(folder):
            deleted = TrialStore(folder).clear()
    print(f"deleted {deleted} trials from {folder}")


def _train(args: argparse.Namespace) -> None:
    from lidar_gate.training.train import train

    if not args.output.parent.is_dir():
        raise GateError(f"{args.output.parent}: no such folder")
    if min(args.scenes, args.steps) < 1 or args.seed < 0:
        raise GateError("--scenes and --steps must be above 0, and --seed must not be negative")
    train(args.variant, args.output, args.scenes, args.steps, args.seed)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lidar-gate", description="Attacks LiDAR detectors.")
    parser.add_argument("--version", action="version", version=VERSION)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("run", help="run the gate; takes its options and any of pytest's")

    clean = commands.add_parser("clean", help="delete the stored trials of a report folder")
    clean.add_argument("--report-dir", metavar="DIR")
    clean.add_argument("--gate-config", metavar="FILE")
    clean.set_defaults(action=_clean)

    train = commands.add_parser("train", help="train a demo variant on simulated scenes")
    train.add_argument("variant", choices=[name for name in VARIANTS if name.endswith("/demo")])
    train.add_argument("output", type=Path, help="the .safetensors file to write")
    train.add_argument("--scenes", type=int, default=8000)
    train.add_argument("--steps", type=int, default=12000)
    train.add_argument("--seed", type=int, default=0)
    train.set_defaults(action=_train)
    return parser


def main() -> int:
    if sys.argv[1:2] == ["run"]:
        return run_gate(sys.argv[2:])
    args = _parser().parse_args()
    try:
        args.action(args)
    except GateError as error:
        print(f"ERROR: {error}", file=sys.stderr)
        return pytest.ExitCode.USAGE_ERROR
    return pytest.ExitCode.OK
