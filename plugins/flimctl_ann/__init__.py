"""The ``ann`` analysis: lifetimes from a neural network, and the training of one."""

from flimctl_ann.analysis import Ann
from flimctl_ann.model import Model, load_model
from flimctl_ann.recipe import Recipe
from flimctl_ann.sources import is_profile, train

__all__ = ["Ann", "Model", "Recipe", "is_profile", "load_model", "train"]
