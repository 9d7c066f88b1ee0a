"""Finding an analysis by its entry point."""

from functools import cache
from importlib.metadata import EntryPoint

from flimctl.analysis.base import Analysis
from flimctl.errors import AnalysisError, InputError, suggest, validated
from flimctl.extensions import installed, load, version_of

type AnalysisLike = str | Analysis | type[Analysis]


def installed_analyses() -> dict[str, EntryPoint]:
    """Return the entry point of every installed analysis, without importing any."""
    return installed("analysis")


def analysis_class(name: str) -> type[Analysis]:
    """Import the analysis that is installed as `name`."""
    if name not in (known := installed_analyses()):
        raise InputError(f"No analysis named {name!r} is installed. {suggest(name, known)}")
    return load("analysis", name, Analysis, AnalysisError)  # type: ignore[type-abstract]


def configure(analysis: AnalysisLike, /, **settings: object) -> Analysis:
    """Return an analysis with validated settings, from its name, its class or an instance."""
    if isinstance(analysis, Analysis):
        settings = {name: getattr(analysis, name) for name in analysis.model_fields_set} | settings
        analysis = type(analysis)
    elif isinstance(analysis, str):
        analysis = analysis_class(analysis)
    elif not (isinstance(analysis, type) and issubclass(analysis, Analysis)):
        raise InputError(f"{analysis!r:.80} is not an analysis. Give a name such as 'lsq', or an Analysis.")
    if missing := sorted(analysis.__abstractmethods__):
        raise AnalysisError(f"The analysis {identity(analysis)[0]!r} has no method {missing[0]}. Write it.")
    return validated(analysis, settings, owner=identity(analysis)[0])


@cache
def identity(analysis: type[Analysis]) -> tuple[str, str]:
    """Return the name and version of an analysis: its entry point's, or its class name."""
    for name, point in installed_analyses().items():
        if point.attr == analysis.__name__ and f"{analysis.__module__}.".startswith(f"{point.module}."):
            return name, version_of(point)
    return analysis.__name__, "unknown"
