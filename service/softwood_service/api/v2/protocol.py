"""The Open Inference Protocol over the data plane. HTTP and gRPC each add only their framing."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any, TypeVar

from softwood.arrays import Floats
from softwood_service.api.v2 import tensors as outputs
from softwood_service.api.v2.tensors import (
    ATTRIBUTIONS,
    SCIKIT_LEARN,
    Output,
    Tensor,
    Wanted,
    input_metadata,
    rows_of,
)
from softwood_service.auth import Caller
from softwood_service.dataplane import DataPlane, Predicted
from softwood_service.errors import BadRequest
from softwood_service.rows import Rows, to_json
from softwood_service.served import Served

T = TypeVar("T")

SERVER: dict[str, Any] = {
    "name": "softwood",
    "version": version("softwood"),
    "extensions": ["binary_tensor_data", "classification", "model_repository"],
}
MOST_OUTPUTS = 8
_FRAME = "pd"  # The content type of a request that MLServer's PandasCodec wrote.


@dataclass(slots=True)
class Asked:
    """An inference request, apart from its inputs."""

    id: str | None
    outputs: Sequence[Wanted]
    content_type: str | None = None
    binary: bool = False
    min_revision: int = 0
    scores: bool = False
    """Whether `predict` means what LightGBM's runtime means by it."""


@dataclass(slots=True)
class Inferred:
    asked: Asked
    served: Served
    parameters: dict[str, int | str]
    wanted: Sequence[Wanted]
    outputs: list[Output]


async def infer(
    plane: DataPlane,
    caller: Caller,
    served: Served,
    size: int,
    decode: Callable[[], tuple[dict[str, Tensor], Asked]],
    encode: Callable[[Inferred], T],
) -> T:
    """Answer a message of `size` bytes. `decode` and `encode` may be called in a work thread."""
    logged = plane.observer is not None and caller.grant.logged
    read = partial(_read, decode, served, logged, plane.settings.default_output)
    rows, asked = await plane.read(caller, served, read, size)
    extra = outputs.extra_bytes(asked.outputs, served) if asked.outputs else 0
    predicted = await plane.predict(caller, served, rows, asked.min_revision, extra)
    attributions = None
    for each in asked.outputs:
        if each.name == "unusual":
            await plane.add_unusual(served, rows, predicted.answers)
        elif each.name == ATTRIBUTIONS:
            attributions = await plane.attribute(served, rows)
    if extra or predicted.is_large:
        return await plane.work.finish(_reply, encode, asked, served, rows, predicted, attributions)
    return _reply(encode, asked, served, rows, predicted, attributions)


def _read(
    decode: Callable[[], tuple[dict[str, Tensor], Asked]],
    served: Served,
    logged: bool,
    default_output: str | None,
) -> tuple[Any, Asked]:
    inputs, asked = decode()
    asked.scores = default_output == "scores"
    if default_output and not asked.outputs:
        asked.outputs = [Wanted("predict" if asked.scores else default_output)]
    if asked.outputs:
        outputs.check_outputs(asked.outputs, served, logged)
    return rows_of(inputs, served.bundled.schema), asked


def _reply(
    encode: Callable[[Inferred], T],
    asked: Asked,
    served: Served,
    rows: Rows,
    predicted: Predicted,
    attributions: Floats | None,
) -> T:
    answers = predicted.answers
    classes, labels = outputs.class_names(to_json(answers.classes))
    parameters: dict[str, int | str] = {"revision": predicted.revision}
    if labels:
        parameters["classes"] = classes
    if predicted.logged is not None:
        parameters["logged"] = predicted.logged
    if rows.warnings:
        parameters["warnings"] = to_json(rows.warnings).decode()
    wanted = asked.outputs or outputs.usual_outputs(predicted)
    tensors = []
    for each in wanted:
        if asked.scores and each.name == "predict":
            scores = outputs.booster_scores(served, answers)
            tensor = Output(each.name, "FP64", scores.shape, scores, "np")
        else:
            tensor = outputs.output(each, predicted, labels, attributions)
        inherited = None if each.name in SCIKIT_LEARN else asked.content_type
        in_frame = (each.content_type or inherited) == _FRAME
        tensors.append(outputs.one_cell_a_row(tensor) if in_frame else tensor)
    return encode(Inferred(asked, served, parameters, wanted, tensors))


async def model_metadata(plane: DataPlane, served: Served) -> dict[str, Any]:
    entry = await plane.repository.versions(served.name)
    await served.current()
    return {
        "name": served.name,
        "versions": [str(each) for each in sorted(entry.paths) if not entry.problem(each)],
        "platform": f"softwood_{served.bundled.kind}",
        "inputs": input_metadata(served.bundled.schema),
        "outputs": outputs.output_metadata(served, plane.observer is not None),
    }


async def repository_index(
    plane: DataPlane, caller: Caller, only_ready: bool
) -> list[dict[str, str]]:
    """Every model's versions, with the reason for each that cannot answer."""
    listed = []
    for name, versions in (await plane.models(caller)).items():
        for number in sorted({*versions.paths, *versions.loaded}):
            reason = versions.problem(number) or ""
            state = "UNAVAILABLE" if reason else "READY"
            listed.append({"name": name, "version": str(number), "state": state, "reason": reason})
    return [each for each in listed if not (only_ready and each["reason"])]


def refuse_uploads(parameters: Iterable[str]) -> None:
    """Of a request to load a model."""
    if any(key == "config" or key.startswith("file:") for key in parameters):
        raise BadRequest(
            "files and configuration are not accepted; put a bundle in the models folder"
        )
