"""What an editable install leaves in site-packages, without the seconds that building one takes."""

import json

from flimctl.analysis.discovery import identity
from flimctl.extensions import installed, is_foreign


def register(site, name, source, entry_points):
    folder = site / f"{name.replace('-', '_')}-0.1.0.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text(f"Name: {name}\nVersion: 0.1.0\n")
    origin = {"url": source.as_uri(), "dir_info": {"editable": True}}
    (folder / "direct_url.json").write_text(json.dumps(origin))
    lines = [
        line
        for group, points in entry_points.items()
        for line in (f"[{group}]", *(f"{key} = {value}" for key, value in points.items()))
    ]
    (folder / "entry_points.txt").write_text("\n".join(lines))


def forget_plugins():
    """Look for plugins again, as a new process would."""
    for cached in (installed, is_foreign, identity):
        cached.cache_clear()
