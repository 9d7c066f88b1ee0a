"""``flimctl shell``: IPython with an instrument ready."""

import argparse

import bluesky.plan_stubs
import bluesky.plans
import IPython
from traitlets.config import Config

import flimctl
from flimctl import plans
from flimctl.session import Session


def run(args: argparse.Namespace) -> None:
    """Open a Session for as long as the shell lasts."""
    with Session(args.profile, store=args.store) as session:
        names = {
            **session.devices,
            **{name: getattr(plans, name) for name in plans.__all__},
            "RE": session.RE,
            "db": session.db,
            "session": session,
            "flimctl": flimctl,
            "bp": bluesky.plans,
            "bps": bluesky.plan_stubs,
        }
        config = Config()
        config.TerminalInteractiveShell.enable_tip = False
        config.TerminalInteractiveShell.banner1 = (
            f"flimctl on {args.profile}, recording to {args.store}\nReady: {', '.join(names)}\n"
        )
        IPython.start_ipython(argv=[], user_ns=names, config=config)
