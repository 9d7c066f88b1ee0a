"""The ``flimctl`` command. Each subcommand is a module with a ``run(args)``, imported only when used."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return its exit code."""
    args = _parser().parse_args(argv)
    from flimctl.errors import FlimctlError

    try:
        importlib.import_module(f"flimctl.cli.{args.command}").run(args)
    except (FlimctlError, OSError) as error:
        print(f"flimctl {args.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"flimctl {args.command}: interrupted", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="flimctl", description="From laser pulse to lifetime map.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    store = argparse.ArgumentParser(add_help=False)
    store.add_argument("--store", type=Path, default=Path("runs"), metavar="DIR", help="default: ./runs")

    shell = commands.add_parser("shell", parents=[store], help="open IPython with an instrument ready")
    shell.add_argument("profile", nargs="?", default="sim-widefield", help="a profile's name or path")

    commands.add_parser("runs", parents=[store], help="list the runs in a store")
    return parser
