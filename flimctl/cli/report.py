"""``flimctl report``: a file or a stored run in, one HTML page out."""

import argparse

from flimctl.cli.analyze import opened, source_and_settings
from flimctl.reporting.writing import SUFFIXES, check_target, report


def run(args: argparse.Namespace) -> None:
    """Write the page of one source, with a run's stored maps if it has them."""
    with opened(args.source, args.store) as (source, name):
        path = args.out if args.out.suffix.lower() in SUFFIXES else args.out / f"{name}-{args.analysis}.html"
        check_target(path, overwrite=args.overwrite)
        source, settings = source_and_settings(source, args.analysis, args)
        report(source, path, analysis=args.analysis, title=args.title, overwrite=args.overwrite, **settings)
    print(f"Wrote {path}, {path.stat().st_size / 1e6:.1f} MB")
