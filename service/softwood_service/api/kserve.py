"""KServe's first protocol, as in TensorFlow Serving: `instances` in, `predictions` out."""

from functools import partial
from typing import Any

from fastapi import Response
from pydantic import ConfigDict, Field

from softwood_service.api.http import HttpRequest, Json, Options, json_reply, parse_json
from softwood_service.api.routing import Reply, Routes
from softwood_service.api.v1 import PENGUIN, Prediction, Row, RowWarning
from softwood_service.dataplane import Predicted
from softwood_service.errors import BadRequest
from softwood_service.rows import FEW_NUMBERS, Rows, check_rows
from softwood_service.served import Served
from softwood_service.settings import Settings


class InstanceOptions(Options):
    log: bool = Field(True, description="False keeps these rows out of the prediction log.")


class Instances(InstanceOptions):
    model_config = ConfigDict(
        extra="allow", json_schema_extra={"examples": [{"instances": [PENGUIN]}]}
    )

    instances: list[Row] = Field(
        description="Rows, as `predict` takes them. An object of lists is several rows, and "
        '`{"b64": ...}` is a picture file. The key may also be `inputs`.'
    )


class InstancePredictions(Reply):
    predictions: list[Prediction]
    ids: list[str] | None = Field(None, description="With --log-predictions: one for each row.")
    warnings: list[RowWarning] | None = None


routes = Routes("KServe V1")


@routes.model("POST", ":predict", body=Instances, reply=InstancePredictions)
async def predict_instances(
    request: HttpRequest, served: Served, options: InstanceOptions
) -> Response:
    """Labels or numbers, or probabilities from a server with `--default-output predict_proba`."""
    plane, body = request.plane, await request.body()
    decode = partial(_decode, body, options, plane.settings)
    rows, options = await plane.read(request, served, decode, len(body))
    predicted = await plane.predict(
        request, served, rows, options.min_revision, observed=options.log
    )
    reply = partial(_reply, predicted, rows, plane.settings)
    if predicted.answers.outputs.size > FEW_NUMBERS:
        return await plane.work.finish(reply)
    return reply()


def _decode(
    body: bytes, options: InstanceOptions, settings: Settings
) -> tuple[list[Any], InstanceOptions]:
    message = parse_json(body, settings)
    given = message.get("instances", message.get("inputs")) if isinstance(message, dict) else None
    if not isinstance(given, list):
        raise BadRequest('the body must be {"instances": [row, ...]}, with a list even for one row')
    check_rows(settings, len(given))
    rows = [row for instance in given for row in _rows_in(instance, settings)]
    # As KServe does, this passes over the keys that it does not know.
    known = {key: message[key] for key in InstanceOptions.model_fields.keys() & message.keys()}
    return rows, options.with_body({"instances": given, **known}, "instances")


def _rows_in(instance: Any, settings: Settings) -> list[Any]:
    """KServe's runtimes make a data frame of an object, so it may be `DataFrame.to_dict()`."""
    if not isinstance(instance, dict):
        return [instance]
    if list(instance) == ["b64"]:
        return [instance["b64"]]
    kinds, columns = set(map(type, instance.values())), list(instance.values())
    if kinds not in ({list}, {dict}):
        return [instance]
    check_rows(settings, len(columns[0]))
    keys = [list(each) if kinds == {dict} else range(len(each)) for each in columns]
    if any(each != keys[0] for each in keys):
        raise BadRequest("the columns of an instance have different rows")
    return [{name: column[key] for name, column in instance.items()} for key in keys[0]]


def _reply(predicted: Predicted, rows: Rows, settings: Settings) -> Response:
    answers = predicted.answers
    probabilities = answers.classes and settings.default_output in (
        "predict_proba",
        "probabilities",
    )
    content: Json = {"predictions": answers.outputs if probabilities else answers.listed()}
    if predicted.ids is not None:
        content["ids"] = predicted.ids
    if rows.warnings:
        content["warnings"] = rows.warnings
    return json_reply(content)
