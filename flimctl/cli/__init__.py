"""The ``flimctl`` command. Each subcommand is a module with a ``run(args)``, imported only when used."""

import argparse
import atexit
import gc
import importlib
import sys
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from flimctl.isolation import DEFAULT_TIMEOUT_S, isolating

_IMPORT_TIMEOUT_S = 60.0


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return its exit code."""
    if argv is None:
        # Collecting the libraries' objects one by one would delay the exit by half a second.
        atexit.register(gc.freeze)
        # And collecting while they load would delay the start by as much.
        gc.set_threshold(100_000)
    try:
        # --help may import a plugin.
        with isolating(_IMPORT_TIMEOUT_S):
            args = _parser().parse_args(argv)
        with isolating(getattr(args, "timeout", DEFAULT_TIMEOUT_S)):
            return importlib.import_module(f"flimctl.cli.{args.command.replace('-', '_')}").run(args) or 0
    except KeyboardInterrupt as interrupt:
        print("flimctl: interrupted", *getattr(interrupt, "__notes__", ()), file=sys.stderr)
        return 130
    except Exception as error:
        from flimctl.extensions import explained

        if not (text := explained(error)):
            raise
        print(f"flimctl: {text}", file=sys.stderr)
        return 1


class _AnalyzeHelp(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, args: argparse.Namespace, *unused: object) -> None:
        parser.print_help()
        # Without --with, the answer comes at once: no analysis is imported.
        if args.analysis:
            from flimctl.cli.plugins import settings_help

            print(f"\n{settings_help(args.analysis)}")
        parser.exit()


def _date(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"write {text!r} as 2030-01-31 or 2030-01-31T18:00") from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="flimctl", description="From laser pulse to lifetime map.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    store = argparse.ArgumentParser(add_help=False)
    store.add_argument("--store", default="runs", help="a folder or a server's URL; default: ./runs")
    profile = argparse.ArgumentParser(add_help=False)
    profile.add_argument("profile", nargs="?", default="sim-widefield", help="a profile's name or path")

    demo = commands.add_parser("demo", help="run a simulated sweep and draw its lifetime map")
    demo.add_argument(
        "--out", type=Path, default=Path("flimctl-demo"), metavar="DIR", help="default: ./flimctl-demo"
    )
    demo.add_argument("--store", type=Path, metavar="DIR", help="default: runs, inside --out")

    analyze = commands.add_parser(
        "analyze", parents=[store], add_help=False, help="turn files or runs into maps"
    )
    analyze.add_argument(
        "sources",
        nargs="*",
        metavar="FILE_OR_RUN",
        help="a path or a pattern, a run's uid or scan number, or -1 for the last",
    )
    analyze.add_argument(
        "--search", action="append", default=[], metavar="KEY=VALUE", help="the runs with, say, sample=HeLa"
    )
    for name, relation in (("--since", "from"), ("--until", "before")):
        analyze.add_argument(name, type=_date, metavar="DATE", help=f"the runs {relation} this date and time")
    analyze.add_argument(
        "--scheduler", metavar="ADDRESS", help="a Dask cluster, or a number of workers to start here"
    )
    analyze.add_argument("--with", dest="analysis", metavar="NAME", help="the analysis; default: lsq")
    analyze.add_argument("--irf", metavar="FILE", help="the measured response; by default one is estimated")
    analyze.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a setting such as binning=4, or what the file lacks, such as period_ns=12.5",
    )
    analyze.add_argument(
        "--regions",
        metavar="FILE",
        help="write a table with a row for each region of this label image; 'intensity' finds bright objects",
    )
    analyze.add_argument("--out", type=Path, default=Path(), metavar="DIR", help="default: this folder")
    analyze.add_argument(
        "-h", "--help", action=_AnalyzeHelp, nargs=0, help="show this; after --with NAME, its settings too"
    )

    export = commands.add_parser("export", parents=[store], help="write maps or decays for other programs")
    export.add_argument("source", metavar="FILE_OR_RUN", help="as for analyze, or maps in .nc or .ome.zarr")
    export.add_argument("out", type=Path, metavar="OUT", help="ends in .ome.tif, .ome.zarr, .nc or .csv")
    content = export.add_mutually_exclusive_group()
    content.add_argument("--with", dest="analysis", metavar="NAME", help="whose maps to write; default: lsq")
    content.add_argument("--decays", action="store_true", help="write the raw counts")
    export.add_argument("--irf", metavar="FILE", help="as for analyze")
    export.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="as for analyze")
    export.add_argument("--overwrite", action="store_true", help="replace OUT if it exists")

    plugins = commands.add_parser("plugins", help="list the installed analyses, devices and readers")
    plugins.add_argument("name", nargs="?", metavar="NAME", help="show this one's settings")

    new_plugin = commands.add_parser("new-plugin", help="write a package with a working plugin and tests")
    new_plugin.add_argument(
        "name", metavar="NAME", help="such as mean-delay; for a reader, the files' suffix"
    )
    new_plugin.add_argument("--kind", choices=["analysis", "device", "reader"], default="analysis")
    new_plugin.add_argument("--out", type=Path, default=Path(), metavar="DIR", help="default: this folder")

    train = commands.add_parser("train", parents=[store], help="train a network for the ann analysis")
    train.add_argument("source", metavar="SOURCE", help="a profile, a file, or a run as for analyze")
    train.add_argument("--gates", type=int, metavar="N", help="for a profile: how many, with --step-ns")
    train.add_argument("--step-ns", type=float, metavar="NS", help="the step between gates")
    train.add_argument("--start-ns", type=float, metavar="NS", help="the first gate; default: 0")
    train.add_argument("--irf", metavar="FILE", help="the measured response; by default one is estimated")
    train.add_argument("--preset", choices=["paper"], help="the gated SPAD paper's network and ranges")
    train.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="tau_ns, t0_ns, width_ns or photons as LOW,HIGH; seed, steps, curves; or as for analyze",
    )
    train.add_argument("--out", type=Path, metavar="FILE.npz", help="default: the cache, where ann finds it")

    stitch = commands.add_parser("stitch", parents=[store], help="turn a mosaic into one OME-Zarr map")
    stitch.add_argument("source", metavar="RUN", help="a run's uid or scan number, or -1 for the last")
    stitch.add_argument("--with", dest="analysis", default="lsq", metavar="NAME", help="default: lsq")
    stitch.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="as for analyze")
    stitch.add_argument("--out", type=Path, default=Path(), metavar="DIR", help="default: this folder")

    report = commands.add_parser("report", parents=[store], help="write one HTML page to explore offline")
    report.add_argument("source", metavar="FILE_OR_RUN", help="as for analyze")
    report.add_argument("--with", dest="analysis", default="lsq", metavar="NAME", help="default: lsq")
    report.add_argument("--irf", metavar="FILE", help="the measured response; by default one is estimated")
    report.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="as for analyze")
    report.add_argument("--title", metavar="TEXT", help="default: the run's sample, or the source's name")
    report.add_argument(
        "--out", type=Path, default=Path(), metavar="PATH", help="FILE.html or a folder; default: this folder"
    )
    report.add_argument("--overwrite", action="store_true", help="replace a page that is there")

    calibrate = commands.add_parser(
        "calibrate", parents=[store, profile], help="calibrate a detector on two dyes"
    )
    calibrate.add_argument("--detector", metavar="NAME", help="needed if the profile has several")
    calibrate.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="reference or check, in ns, for a dye put in by hand; tolerance_ns, valid_days, exposure_s, ...",
    )
    calibrate.add_argument("--list", action="store_true", help="only show the past calibrations")
    calibrate.add_argument("--out", type=Path, default=Path(), metavar="DIR", help="default: this folder")

    commands.add_parser("shell", parents=[store, profile], help="open IPython with an instrument ready")

    commands.add_parser(
        "doctor", parents=[profile], help="connect to an instrument in the dark, and list its problems"
    )

    run = commands.add_parser("run", parents=[store], help="run a protocol, such as a plate, unattended")
    run.add_argument("protocol", type=Path, metavar="PROTOCOL", help="a YAML file")
    run.add_argument("--dry-run", action="store_true", help="check it, and give its duration, size and light")
    run.add_argument("--connect", action="store_true", help="a dry run that asks the devices, in the dark")
    run.add_argument("--out", type=Path, metavar="DIR", help="default: a new folder beside the protocol")

    resume = commands.add_parser("resume", parents=[store], help="go on with a protocol that was cut short")
    resume.add_argument("uid", nargs="?", default="", metavar="UID", help="as in its log; default: the last")

    port = argparse.ArgumentParser(add_help=False)
    port.add_argument("--port", type=int, default=60615, help="the queue's; default: 60615")
    queue = commands.add_parser("queue", help="keep a queue of protocols for an instrument")
    actions = queue.add_subparsers(dest="action", required=True, metavar="ACTION")
    actions.add_parser("start", parents=[port, store, profile], help="run the queue until Ctrl-C")
    submit = actions.add_parser("submit", parents=[port], help="check a protocol and add it")
    submit.add_argument("protocol", metavar="PROTOCOL", help="a YAML file, or the uid of one cut short")
    remove = actions.add_parser("remove", parents=[port], help="drop an item that waits")
    remove.add_argument("uid", metavar="UID")
    for action, meaning in {
        "list": "show what has ended, runs and waits",
        "pause": "pause at once, with the laser off",
        "resume": "go on after a pause, a stop or a failure",
        "stop": "end the running item, and start no other",
        "shutdown": "stop, and end the server; waiting items are kept",
    }.items():
        actions.add_parser(action, parents=[port], help=meaning)

    serve = commands.add_parser("serve", parents=[store], help="serve a store to other computers")
    serve.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1, this computer alone")
    serve.add_argument("--port", type=int, default=8000, help="default: 8000")
    serve.add_argument("--certificate", type=Path, metavar="FILE", help="for HTTPS, with --private-key")
    serve.add_argument("--private-key", type=Path, metavar="FILE", help="the certificate's key")

    commands.add_parser("send", parents=[store], help="send a server the runs that it missed in an outage")

    commands.add_parser("runs", parents=[store], help="list the runs in a store")

    for name in ("analyze", "export", "plugins", "report", "stitch"):
        commands.choices[name].add_argument(
            "--timeout",
            type=float,
            default=_IMPORT_TIMEOUT_S if name == "plugins" else DEFAULT_TIMEOUT_S,
            metavar="SECONDS",
            help="end another package's plugin that takes longer for one step; default: %(default)g",
        )
    return parser
