"""Training a model for an image, from drawing its curves to saving it."""

from dataclasses import replace
from pathlib import Path

from flimctl.api import InputError, Setup
from flimctl_ann.assessment import assessed
from flimctl_ann.axis import Axis
from flimctl_ann.examples import draw_examples, groups_for
from flimctl_ann.library import cache_folder
from flimctl_ann.model import Metadata, Model
from flimctl_ann.recipe import Recipe


def train_for(setup: Setup, out: Path | None = None, *, progress: bool = True, **settings: object) -> Model:
    """Train and save a model for an image's axis. `settings` are those of a `Recipe`."""
    axis = Axis.of(setup)
    recipe = Recipe.for_image(setup, axis, **settings)
    if out and out.suffix != ".npz":
        raise InputError(f"A model's file name ends in .npz, but it is to be {out}. Give such a name.")
    folder = out.parent if out else cache_folder()
    folder.mkdir(parents=True, exist_ok=True)
    from flimctl_ann.learning import learn

    group_stop = groups_for(axis, recipe)
    networks = learn(draw_examples(axis, recipe, group_stop, progress=progress), recipe, progress=progress)
    model = assessed(Model(Metadata(axis=axis, recipe=recipe, group_stop=group_stop), *networks))
    path = out or folder / f"{axis.kind}-{len(axis.delay_ns)}-{model.digest}.npz"
    model.save(path)
    return replace(model, path=path)
