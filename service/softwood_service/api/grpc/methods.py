"""The methods of inference.GRPCInferenceService. Each takes a message's bytes and gives a reply."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from open_inference.grpc import protocol as pb

from softwood_service.api.grpc import framing, messages
from softwood_service.api.v2 import protocol
from softwood_service.auth import Level
from softwood_service.caller import Caller
from softwood_service.errors import NotFound, Unavailable
from softwood_service.serialization import SMALL
from softwood_service.service import Service

Message = TypeVar("Message")
Method = Callable[[Service, Caller, bytes], Awaitable[Any]]


async def _parse(service: Service, kind: type[Message], data: bytes) -> Message:
    if len(data) > SMALL:
        return await service.work.run(messages.parse, kind, data)
    return messages.parse(kind, data)


async def server_live(service: Service, caller: Caller, data: bytes) -> Any:
    return pb.ServerLiveResponse(live=True)


async def server_ready(service: Service, caller: Caller, data: bytes) -> Any:
    return pb.ServerReadyResponse(ready=service.why_not_all_ready() is None)


async def server_metadata(service: Service, caller: Caller, data: bytes) -> Any:
    return pb.ServerMetadataResponse(**protocol.SERVER)


async def model_ready(service: Service, caller: Caller, data: bytes) -> Any:
    request = await _parse(service, pb.ModelReadyRequest, data)
    try:
        await service.plane.find(caller, request.name, request.version or None)
    except (NotFound, Unavailable):  # Clients expect a no, as they get over HTTP.
        return pb.ModelReadyResponse(ready=False)
    return pb.ModelReadyResponse(ready=True)


async def model_metadata(service: Service, caller: Caller, data: bytes) -> Any:
    request = await _parse(service, pb.ModelMetadataRequest, data)
    served = await service.plane.find(caller, request.name, request.version or None)
    return pb.ModelMetadataResponse(**await protocol.model_metadata(service.plane, served))


async def model_infer(service: Service, caller: Caller, data: bytes) -> Any:
    request, plane = await _parse(service, pb.ModelInferRequest, data), service.plane
    served = await plane.find(caller, request.model_name, request.model_version or None)
    decode = partial(framing.decode, request, plane.settings)
    return await protocol.infer(plane, caller, served, len(data), decode, framing.encode)


async def repository_index(service: Service, caller: Caller, data: bytes) -> Any:
    request = await _parse(service, messages.IndexRequest, data)
    listed = await protocol.repository_index(service.plane, request.ready)
    return messages.IndexResponse(models=listed)


async def load(service: Service, caller: Caller, data: bytes) -> Any:
    caller.require(Level.ADMIN)
    order = await _parse(service, messages.Order, data)
    protocol.refuse_uploads(each.key for each in order.parameters)
    await service.plane.load(caller, name := _model_of(order))
    return messages.Obeyed(model_name=name, done=True)


async def unload(service: Service, caller: Caller, data: bytes) -> Any:
    caller.require(Level.ADMIN)
    order = await _parse(service, messages.Order, data)
    await service.plane.unload(caller, name := _model_of(order))
    return messages.Obeyed(model_name=name, done=True)


def _model_of(order: Any) -> str:
    # kserve has the model's name in the field where Triton has the repository's.
    return str(order.model_name or order.repository_name)


METHODS: dict[str, Method] = {
    "ServerLive": server_live,
    "ServerReady": server_ready,
    "ServerMetadata": server_metadata,
    "ModelReady": model_ready,
    "ModelMetadata": model_metadata,
    "ModelInfer": model_infer,
    "RepositoryIndex": repository_index,
    "RepositoryModelLoad": load,
    "RepositoryModelUnload": unload,
}
