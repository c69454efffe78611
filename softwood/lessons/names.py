"""What classes are called now, after renaming, merging and retiring.

This is kept by name and apart from any bundle, so it holds for every version of a model, and for
lessons taught before and after.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from softwood.errors import SettingError, quoted
from softwood.inputs.cells import text_of
from softwood.labels import Label, known_label


@dataclass(frozen=True)
class ClassNames:
    """Names are held as text, so that 7 and "7" are one class here too."""

    renamed: Mapping[str, str] = field(default_factory=dict)
    retired: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.renamed or self.retired)

    def current(self, label: Label, like: Sequence[Label]) -> Label:
        """The label's name now, in the type of the classes `like`."""
        name = text_of(label)
        while name in self.renamed:
            name = self.renamed[name]
        return known_label(name, like)

    def is_retired(self, current: Label) -> bool:
        return text_of(current) in self.retired

    def renaming(self, names: Mapping[Label, Label]) -> "ClassNames":
        renamed = dict(self.renamed)
        for old, new in ((text_of(old), text_of(new)) for old, new in names.items()):
            name: str | None = new
            while name is not None and name != old:
                name = renamed.get(name)
            if name is None:
                renamed[old] = new
            elif old != new:
                raise SettingError(
                    f"{quoted(new)} now means {quoted(old)}; restore {quoted(new)} to undo that"
                )
        return replace(self, renamed=renamed)

    def retiring(self, labels: Iterable[Label]) -> "ClassNames":
        return replace(self, retired=self.retired.union(map(text_of, labels)))

    def restoring(self, labels: Iterable[Label]) -> "ClassNames":
        names = set(map(text_of, labels))
        renamed = {old: new for old, new in self.renamed.items() if old not in names}
        return ClassNames(renamed, self.retired - names)
