"""``flimctl report``: a file or a stored run in, one HTML page out."""

import argparse
from pathlib import Path

from flimctl.analysis.discovery import analysis_class, installed_analyses
from flimctl.cli.analyze import key_and_value, opened
from flimctl.io.discovery import reader_class
from flimctl.io.metadata import Metadata
from flimctl.io.read import read
from flimctl.reporting.writing import SUFFIXES, check_target, report


def run(args: argparse.Namespace) -> None:
    """Write the page of one source, with a run's stored maps if it has them."""
    settings = dict(map(key_and_value, args.set))
    with opened(args.source, args.store) as (source, name):
        path = args.out if args.out.suffix.lower() in SUFFIXES else args.out / f"{name}-{args.analysis}.html"
        check_target(path, overwrite=args.overwrite)
        files = [Path(file) for file in (source, args.irf) if isinstance(file, str | Path)]
        keys = set(Metadata.model_fields).union(*(reader_class(file).model_fields for file in files))
        # For a run, --with may be the label of a subscription.
        if args.analysis in installed_analyses():
            keys -= set(analysis_class(args.analysis).model_fields)
        keywords = {key: settings.pop(key) for key in keys & set(settings)}
        if files or keywords:
            source = read(source, response=args.irf, **keywords)
        report(source, path, analysis=args.analysis, title=args.title, overwrite=args.overwrite, **settings)
    print(f"Wrote {path}, {path.stat().st_size / 1e6:.1f} MB")
