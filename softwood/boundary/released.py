"""How a boundary bundle of format 1 takes lessons.

It has no lesson space. Its `memory_vectors` and `memory_labels` are the embeddings of up to 2,000
training rows, whose ids follow the examples' in `ids`, so here the embedding has to serve.
"""

import numpy as np

from softwood.boundary.examples import Examples
from softwood.boundary.storage import Details
from softwood.bundle import Bundle
from softwood.lessons.memory import Memory, cautious_rule, unpacked
from softwood.lessons.space import Space

# A saved lesson whose guard covers this many training rows of other labels is a collapsed class.
_CROWD = 2


def details_of(bundle: Bundle) -> Details:
    details = Details.model_validate(bundle.details)
    # On raw input the published rule was the default. Anywhere else it was asked for.
    asked = details.embedding == "graph" and not bundle.settings["guard"]
    return details.model_copy(update={"teaching": "insert"}) if asked else details


def memory_of(bundle: Bundle, examples: Examples) -> Memory:
    trees, arrays = examples.trees, bundle.arrays
    ids, vectors, labels = examples.ids, trees.vectors, trees.labels
    if len(arrays["memory_labels"]):
        ids = unpacked(arrays["ids"])[trees.examples :]
        vectors, labels = arrays["memory_vectors"], arrays["memory_labels"]
    centre = vectors.mean(axis=0, dtype=np.float64)
    if bundle.details["metric"] == "cosine":
        centre[:] = 0
    length = float(np.sqrt(np.square(vectors - centre).sum(axis=1).mean())) or 1.0
    space = Space.unfitted(centre, np.full(len(centre), 1 / length), anchor=0.5)
    spread = labels.std(axis=0) / 2
    rule = cautious_rule(bundle.schema.width, spread.tolist())._replace(reach=2.0)
    return Memory(space, rule, list(ids), space([vectors]), labels)


def collapsed(bundle: Bundle, examples: Examples) -> list[int]:
    """The saved lessons that answer for a whole class, which training had squeezed to a point."""
    trees, arrays, found = examples.trees, bundle.arrays, set()
    for node in trees.nodes[trees.nodes["guard"] < np.inf]:
        at = int(node["example"])
        covered = (
            np.square(arrays["memory_vectors"] - trees.vectors[at]).sum(axis=1) <= node["guard"]
        )
        misses = np.abs(arrays["memory_labels"][covered] - trees.labels[at]) > trees.tolerance
        if misses.any(axis=1).sum() >= _CROWD:
            found.add(at)
    return sorted(found)
