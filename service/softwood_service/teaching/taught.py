"""A model at one revision: a function of its bundle and of the live examples, in order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, repeat
from typing import Any

import numpy as np
from softwood.boundary.lessons import Lessons

from softwood.boundary.model import BoundaryModel
from softwood_service.teaching.accuracy import Losses
from softwood_service.teaching.embeddings import unpack
from softwood_service.teaching.store.examples import Head, Outline


@dataclass(frozen=True)
class Taught:
    """Requests hold one of these from start to end, so none of them sees half a batch."""

    model: BoundaryModel
    head: Head
    deleted: Mapping[str, int | None]
    places: dict[str, int]
    """The block of every id ever taught. Later revisions add to the same dictionary."""
    examples: int
    unfit: frozenset[str]
    """The live examples that this version cannot read, and so has not learned."""
    losses: Losses

    @classmethod
    def untaught(cls, bundled: BoundaryModel, deleted: Mapping[str, int | None]) -> "Taught":
        """Where a replay starts: the bundle's trees, less those of its examples that are gone."""
        gone = bundled.example_ids.intersection(deleted)
        model = bundled.without(gone) if gone else bundled
        return cls(model, Head(), deleted, {}, 0, frozenset(), Losses.none(model.outcome))

    @property
    def revision(self) -> int:
        return self.head.revision

    def replay(self, head: Head, outlines: Sequence[Outline]) -> "Taught":
        """Learn the stored blocks that lead from here to `head`. All must have their records."""
        if not outlines:
            return replace(self, head=head)
        ids = list(chain.from_iterable(outline.ids for outline in outlines))
        labels = list(chain.from_iterable(outline.labels for outline in outlines))
        records = unpack([outline.records or b"" for outline in outlines], len(ids))
        batches = np.repeat(
            [outline.revision for outline in outlines], [len(outline.ids) for outline in outlines]
        )
        embeddings, used = records[:, 1:], records[:, 0] != 0
        unfit = {ids[at] for at in np.flatnonzero(~used)}.difference(self.deleted)
        if not used.all():
            kept = used.tolist()
            ids, labels = list(compress(ids, kept)), list(compress(labels, kept))
            batches, embeddings = batches[used], embeddings[used]
        lessons = Lessons(ids, batches, np.ascontiguousarray(embeddings), labels)
        taught = self.advanced(self.model.after(lessons)[0], head, outlines)
        return replace(taught, unfit=self.unfit | unfit) if unfit else taught

    def advanced(self, model: BoundaryModel, head: Head, outlines: Sequence[Outline]) -> "Taught":
        """Account for blocks that `model` has learned. They must be committed to the store."""
        labels: list[Any] = []
        predicted: list[Any] = []
        # Only a replay from the start meets deleted examples, as every delete brings one about.
        gapped = set(self.deleted.values()) if not self.head.blocks else ()
        for outline in outlines:
            self.places.update(zip(outline.ids, repeat(outline.number)))
            if outline.number in gapped:
                live = [id not in self.deleted for id in outline.ids]
                labels += compress(outline.labels, live)
                predicted += compress(outline.predicted, live)
            else:
                labels += outline.labels
                predicted += outline.predicted
        return replace(
            self,
            model=model,
            head=head,
            examples=self.examples + len(labels),
            losses=self.losses.after(labels, predicted),
        )

    def report(self) -> dict[str, Any]:
        """What teaching adds to the model's description."""
        scores = {
            f"{span}_{self.losses.measure}": each[0] if each and len(each) == 1 else each
            for span, each in self.losses.scores().items()
        }
        return {"examples": self.examples, "unfit": len(self.unfit), **scores}
