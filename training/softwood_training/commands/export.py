"""`softwood export`."""

from pathlib import Path

import click

from softwood import load
from softwood.cli.layout import aligned
from softwood.cli.reading import PATH
from softwood.errors import SettingError
from softwood_training import require_extra
from softwood_training.saving import write_whole

_MEANINGS = {
    "category": 'the category; "" for a gap',
    "flag": "1 or 0; NaN for a gap",
    "date": "seconds since 1970 on training's clock; NaN for a gap",
    "duration": "seconds; NaN for a gap",
}


@click.command()
@click.argument("path", metavar="MODEL", type=PATH)
@click.option("--out", required=True, type=PATH, help="The .onnx file to write.")
def export(path: Path, out: Path) -> None:
    """Write MODEL as one ONNX file, with an input for each column, for any ONNX runtime."""
    require_extra("softwood export")
    if out.suffix.lower() != ".onnx":
        raise SettingError(f"--out must end in .onnx, which {out} does not")
    model = load(path)
    import onnx

    from softwood_training.portable.standalone import standalone

    exported = standalone(model)
    write_whole(out, exported.SerializeToString())
    meanings = {
        column.name: _MEANINGS.get(column.type, "NaN for a gap") for column in model.schema.columns
    }
    table = []
    for role, tensors in [("input", exported.graph.input), ("output", exported.graph.output)]:
        for each in tensors:
            kind = each.type.tensor_type
            shape = ", ".join(axis.dim_param or str(axis.dim_value) for axis in kind.shape.dim)
            dtype = onnx.TensorProto.DataType.Name(kind.elem_type).lower()
            table.append((role, each.name, dtype, f"({shape})", meanings.get(each.name, "")))
    click.echo(f"{aligned(table)}\nSaved {out}")
