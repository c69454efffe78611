"""Pictures of models and of their explanations. Each function returns a matplotlib Figure."""

from typing import Literal

# Here, so that `softwood --help` can list them without importing matplotlib or torch.
Picture = Literal[
    "waterfall",
    "pixels",
    "tree",
    "importance",
    "wavelets",
    "path",
    "embedding",
    "learning",
    "surface",
]
