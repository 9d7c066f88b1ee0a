"""Finding an analysis by its entry point."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

from flimctl.analysis.base import Analysis
from flimctl.errors import AnalysisError, InputError, suggest, validated

type AnalysisLike = str | Analysis | type[Analysis]


@cache
def installed_analyses() -> dict[str, EntryPoint]:
    """Return the entry point of every installed analysis, without importing any."""
    return {point.name: point for point in entry_points(group="flimctl.analyses")}


def analysis_class(name: str) -> type[Analysis]:
    """Import the analysis that is installed as `name`."""
    installed = installed_analyses()
    if name not in installed:
        raise InputError(f"No analysis named {name!r} is installed. {suggest(name, installed)}")
    try:
        loaded = installed[name].load()
    except Exception as error:
        raise AnalysisError(f"The analysis {name!r} failed to import: {error!r}. Reinstall it.") from error
    if not (isinstance(loaded, type) and issubclass(loaded, Analysis)):
        raise AnalysisError(f"The entry point {name!r} must name a subclass of flimctl.api.Analysis.")
    return loaded


def configure(analysis: AnalysisLike, /, **settings: object) -> Analysis:
    """Return an analysis with validated settings, from its name, its class or an instance."""
    if isinstance(analysis, Analysis):
        settings = {name: getattr(analysis, name) for name in analysis.model_fields_set} | settings
        analysis = type(analysis)
    elif isinstance(analysis, str):
        analysis = analysis_class(analysis)
    elif not (isinstance(analysis, type) and issubclass(analysis, Analysis)):
        raise InputError(f"{analysis!r:.80} is not an analysis. Give a name such as 'lsq', or an Analysis.")
    return validated(analysis, settings, owner=identity(analysis)[0])


@cache
def identity(analysis: type[Analysis]) -> tuple[str, str]:
    """Return the name and version of an analysis: its entry point's, or its class name."""
    for name, point in installed_analyses().items():
        if point.attr == analysis.__name__ and f"{analysis.__module__}.".startswith(f"{point.module}."):
            return name, point.dist.version if point.dist else "unknown"
    return analysis.__name__, "unknown"
