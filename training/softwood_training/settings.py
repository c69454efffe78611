"""The training settings that both kinds of model share.

A setting is declared once, as a dataclass field. One with a description is also a flag of
`softwood train`; all are parameters of the estimators, and all are recorded in the manifest.
"""

from dataclasses import dataclass, fields
from functools import cache
from typing import Annotated, Any, Literal, Self, get_type_hints

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from softwood.cli.options import flag
from softwood.errors import SettingError, quoted
from softwood.labels import Label


# Not frozen, because the estimators inherit these fields and scikit-learn assigns to them.
@dataclass(kw_only=True, eq=False, repr=False)
class Settings:
    seed: Annotated[
        int, Field(ge=0, lt=2**32, description="The same seed gives the same model.")
    ] = 0
    device: Annotated[Literal["cpu", "cuda"], Field(description="Where to train.")] = "cpu"
    effort: Annotated[
        Literal["quick", "normal", "best"],
        Field(
            description="How much time training may spend on accuracy. A forest has 2, 4 or 16 "
            "members, and quick hardly searches for settings. An embedding trains 0.3, 1 or 3 "
            "times as long."
        ),
    ] = "normal"
    shift: Annotated[
        int, Field(ge=0, description="Images: train on copies moved by up to this many pixels.")
    ] = 0
    positive: Annotated[
        Label | None,
        Field(
            description="Of two classes, the one that scores, explanations, --threshold and "
            "--monotone are about; by default the last in sorted order."
        ),
    ] = None
    examples: Annotated[
        bool,
        Field(description="Keep training rows in the bundle, to show and to weigh lessons by."),
    ] = True
    public_examples: Annotated[
        bool,
        Field(description="Let every caller of a server see these training rows; never lessons."),
    ] = False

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
