"""How an explanation and a model show themselves in Python."""

from collections.abc import Callable, Mapping
from typing import Any

from softwood.arrays import Floats
from softwood.display import Section, as_html, as_text, number, plain

_LISTED_COLUMNS = 12


class Explanation(dict[str, Any]):
    """The keys of the `explain` route. `print` gives it in words, and a notebook as tables.

    A copy or a pickle of it is a plain dictionary.
    """

    def __init__(
        self, keys: dict[str, Any], in_words: Callable[[Floats, Any], list[Section]], row: Floats
    ) -> None:
        super().__init__(keys)
        self._in_words, self._row = in_words, row

    def __str__(self) -> str:
        return as_text(self._in_words(self._row, self))

    def __repr__(self) -> str:
        title = self._in_words(self._row, self)[0].title.rstrip(".")
        return f"<Explanation. {' '.join([f'{title}.', *self.get('reasons', ())[:1]])}>"

    def _repr_html_(self) -> str:
        return as_html(self._in_words(self._row, self))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def model_sections(described: Mapping[str, Any], importance: Any) -> list[Section]:
    """From a model's description. The first section's title says most of it in one line."""
    kind = "Soft forest" if described["kind"] == "forest" else "Boundary model"
    if described["name"]:
        kind += f" {plain(described['name'])}, version {described['version']},"
    columns, classes = described["columns"], described["classes"]
    facts = [f"{len(classes):,} classes" if classes is not None else "regression"]
    facts += [
        f"{len(columns):,} columns" if columns else "pictures",
        f"{described['nodes']:,} nodes",
    ]
    title = f"{kind} for {plain(', '.join(described['targets']))}: {', '.join(facts)}"
    scores = [[name.replace("_", " "), number(each)] for name, each in described["scores"].items()]
    sections = [Section(title), Section("On validation rows:", scores, (1,))]
    if isinstance(importance, dict):
        listed = [[plain(name), number(each)] for name, each in importance.items()]
        sections.append(Section("The most important columns:", listed[:_LISTED_COLUMNS], (1,)))
    return [each for each in sections if each.rows or each is sections[0]]
