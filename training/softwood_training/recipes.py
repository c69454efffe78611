"""Training a model of either kind, and recording in its recipe how that was done."""

from dataclasses import replace
from typing import TYPE_CHECKING

from softwood.bundle import Bundle
from softwood.data.dataset import Dataset
from softwood.recipe import Recipe
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.forest.settings import NO_SHORTCUTS, ForestSettings, Shortcuts
from softwood_training.running.progress import Progress
from softwood_training.settings import Settings

# Whatever loads torch is imported on use, so that `softwood --help` works without it.
if TYPE_CHECKING:
    from softwood_training.running.runner import Runner


def trained(
    data: Dataset,
    validation: Dataset | None,
    settings: Settings,
    recipe: Recipe,
    progress: Progress | None = None,
    runner: "Runner | None" = None,
    shortcuts: Shortcuts = NO_SHORTCUTS,
) -> Bundle:
    """A model of the kind that `settings` are for. `recipe` says where its rows came from."""
    from softwood_training.running.runner import Runner

    runner = replace(runner or Runner(), progress=progress or Progress())
    if isinstance(settings, ForestSettings):
        from softwood_training.forest.training import train_forest

        bundle = train_forest(data, validation, settings, runner, shortcuts)
    else:
        from softwood_training.boundary.training import train_boundary

        assert isinstance(settings, BoundarySettings)
        bundle = train_boundary(data, validation, settings, runner)
    given = settings.recorded()
    del given["public_examples"]  # It is about the rows of one command, and no later ones.
    if not isinstance(vars(settings)["embedding"], str):
        recipe = recipe.changed(unrecorded=(*recipe.unrecorded, "embedding"))
    return replace(bundle, recipe=recipe.changed(settings=given))
