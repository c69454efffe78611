"""Numbers and users' text as a terminal or a picture shows them."""


def number(value: float, *, sign: bool = False) -> str:
    """About three significant digits, and never an exponent for an everyday size."""
    form = ",.0f" if 1000 <= abs(value) < 1e15 else ".1f" if 100 <= abs(value) < 1000 else ".3g"
    return format(value, f"+{form}" if sign else form)


def percent(share: float) -> str:
    """A probability, which is never rounded to a certainty that it is not."""
    if 0.999 < share < 1 or 0 < share < 0.001:
        return ">99.9%" if share > 0.5 else "<0.1%"
    return f"{share:.1%}"


def plain(cell: object) -> str:
    """A cell, label or name on one line, with no control character left to act on a terminal."""
    if cell is None:
        return "(missing)"
    text = f"{cell:.7g}" if isinstance(cell, float) else str(cell)
    return text if text.isprintable() else repr(text)[1:-1]
