"""The training settings that both kinds of model share.

A setting is declared once, as a dataclass field. One with a docstring is also a flag of
`softwood train`; all are parameters of the estimators, and all are recorded in the manifest.
Help texts and errors are written with flags, and are put into parameters for Python here.
"""

import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cache
from typing import Annotated, Any, Literal, Self, get_type_hints

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from softwood.cli.options import descriptions, flag
from softwood.errors import SettingError, SoftwoodError, quoted
from softwood.labels import Label

# A flag's value is a number, a quoted text, or a word that only a setting would have.
_QUOTED = r"'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\""
_WORDS = "none|mlp|cnn|cosine|linear|constant|published|selective|squared|poisson|gamma|tweedie"
_FLAG = re.compile(
    rf"(?<!\w)(?:{_QUOTED})"  # a user's text, which may look like a flag
    rf"|--(?P<off>no-)?(?P<name>[a-z][a-z-]*)"
    rf"(?: (?P<word>{_WORDS})\b| (?P<value>\d+(?:\.\d+)?\b|{_QUOTED}))?"
)


# Not frozen, because the estimators inherit these fields and scikit-learn assigns to them.
@dataclass(kw_only=True, eq=False, repr=False)
class Settings:
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """The same seed gives the same model."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Where to train."""
    effort: Literal["quick", "normal", "best"] = "normal"
    """How much time training may spend on accuracy. A forest has 2, 4 or 16 members, and quick
    hardly searches for settings. An embedding trains 0.3, 1 or 3 times as long."""
    shift: Annotated[int, Field(ge=0)] = 0
    """Images: train on copies moved by up to this many pixels."""
    positive: Label | None = None
    """Of two classes, the one that scores, explanations, --threshold and --monotone are about; by
    default the last in sorted order."""
    examples: bool = True
    """Keep training rows in the bundle, to show and to weigh lessons by."""
    public_examples: bool = False
    """Let every caller of a server see these training rows; never lessons."""

    @classmethod
    def checked(cls, **values: Any) -> Self:
        """Settings from users' values. Raises SettingError."""
        adapters = _adapters(cls)  # type: ignore[arg-type]  # a class is hashable
        for name, value in values.items():
            if name not in adapters:
                raise SettingError(f"{flag(name)} does not apply to this kind of model")
            try:
                values[name] = adapters[name].validate_python(value)
            except ValidationError as error:
                problem = error.errors()[0]["msg"].replace("Input", "it")
                raise SettingError(f"{flag(name)} cannot be {quoted(value)}: {problem}") from None
        return cls(**values)

    def recorded(self) -> dict[str, Any]:
        """For the manifest. A user's own module is recorded by the name of its class."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {
            name: value if value is None or isinstance(value, Label) else type(value).__name__
            for name, value in values.items()
        }


def random_seed() -> int:
    """From NumPy's global generator, which is what scikit-learn does without a `random_state`."""
    return int(np.random.randint(2**31))


@cache
def _adapters(settings: type) -> dict[str, TypeAdapter[Any]]:
    hints = get_type_hints(settings, include_extras=True)
    return {name: TypeAdapter(hint) for name, hint in hints.items()}


def _with_parameters(text: str) -> str:
    """The text with each flag as a parameter, so that `--loss gamma` becomes `loss='gamma'`."""

    def parameter(found: re.Match[str]) -> str:
        if not found["name"]:
            return found[0]
        name = found["name"].replace("-", "_")
        if found["off"]:
            return f"{name}=False"
        value = repr(found["word"]) if found["word"] else found["value"]
        return f"{name}={value}" if value else f"`{name}`"

    return _FLAG.sub(parameter, text.replace("add --task regression", "use a regressor"))


@contextmanager
def errors_with_parameters() -> Iterator[None]:
    try:
        yield
    except SoftwoodError as error:
        if len(error.args) == 1:
            error.args = (_with_parameters(error.args[0]),)
        raise


def parameters_section(estimator: Any) -> str:
    """For the docstring of a dataclass whose fields have docstrings, in NumPy's style."""
    texts, lines = descriptions(estimator), ["Parameters", "----------"]
    for each in sorted(fields(estimator), key=lambda each: each.name):
        # The help of a flag begins with the kind of model that it is for.
        text = re.sub(r"^(Forests|Boundary):? (.)", lambda at: at[2].upper(), texts[each.name])
        text = _with_parameters(re.sub(r" \[default: (.*)]", r" By default \1.", text))
        lines += [f"{each.name} : default={each.default!r}"]
        lines += textwrap.wrap(text, 88, initial_indent="    ", subsequent_indent="    ")
    return "\n".join(lines)
