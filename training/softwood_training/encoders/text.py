"""A pretrained text model as an encoder's files."""

import json
from typing import Any

import numpy as np
import onnx
import torch
from transformers import AutoTokenizer

from softwood.encoders.config import CONFIG, GRAPH, TOKENIZER, TextConfig
from softwood.encoders.text import TextEncoder
from softwood.runtime.graph import Graph
from softwood_training.encoders.editing import Editor
from softwood_training.encoders.exporting import load_network, published, traced
from softwood_training.encoders.pooling import add_pooling, modules
from softwood_training.encoders.quantising import quantised
from softwood_training.encoders.source import Source, UnusableError

_FILLED = {"attention_mask": 1, "token_type_ids": 0}  # the same for every text that is not padded
_MAX_TOKENS = 2048  # Attention's memory grows with the square of the length.
# Half of these set the scales of 8-bit weights, and the other half check them.
_PROBES = (
    "My parcel has still not arrived, and nobody answers the phone.",
    "Can I change the address on order 48213?",
    "The app crashes whenever I open the settings",
    "thanks, that fixed it",
    "Please cancel my subscription and refund the last two months.",
    "A heron stood in the shallows until the light was gone.",
    "Der Drucker im dritten Stock zieht kein Papier mehr ein.",
    "What does the blinking orange light mean?",
    "I was charged $19.99 twice on 3 March!!",
    "¿Dónde puedo recoger mi pedido mañana?",
    "Central banks raised their rates again, although growth had slowed in most regions.",
    "password reset link doesnt work",
    "Приложение не открывается после обновления.",
    "We loved the room, but breakfast was cold and the lift was out of order.",
    "Why was my application turned down? I sent every document that you asked for.",
    "The patient reports a dry cough and a mild fever.",
)
_MAX_ROUNDING = 0.02
"""How far 8 bits may move the probes, as a share of the squared distance between them."""


def text_files(source: Source, model: Any, rounding: bool = True) -> dict[str, bytes]:
    """`model` is its configuration. With `rounding`, weights are 8-bit if that changes little."""
    _check_is_encoder(source, model)
    settings = source.json("sentence_bert_config.json")
    tokenizer = AutoTokenizer.from_pretrained(source.folder, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # transformers makes up an empty one
        raise UnusableError("it has no tokenizer")
    prompts = source.json("config_sentence_transformers.json")
    prefix = prompts.get("prompts", {}).get(prompts.get("default_prompt_name"), "")
    special = tokenizer("a", return_special_tokens_mask=True)["special_tokens_mask"]
    closing = special[::-1].index(0)

    graph, states = _token_graph(source, len(tokenizer))
    prefix_tokens = len(tokenizer(prefix)["input_ids"]) - closing if prefix else 0
    add_pooling(Editor(graph, "pooling"), states, source, prefix_tokens)
    content = graph.SerializeToString()
    exact = Graph(content, 1)
    config = TextConfig(
        **source.origin.model_dump(),
        dimensions=exact(np.array([tokenizer(prefix + "a")["input_ids"]], np.int64))[0].shape[1],
        max_tokens=min(_MAX_TOKENS, settings.get("max_seq_length") or _length(tokenizer, model)),
        closing_tokens=closing,
        prefix=prefix,
    )
    vocabulary = _tokenizer_file(tokenizer, settings.get("do_lower_case", False))
    if rounding:
        samples = [np.array([tokenizer(prefix + text)["input_ids"]], np.int64) for text in _PROBES]
        small = quantised(graph, [ids[:, : config.max_tokens] for ids in samples[::2]])
        if len(small) < len(content) and _agree(config, vocabulary, exact, Graph(small, 1)):
            content, config = small, config.model_copy(update={"bits": 8})
    return {
        CONFIG: config.model_dump_json(indent=1).encode(),
        GRAPH: content,
        TOKENIZER: vocabulary,
    }


def _check_is_encoder(source: Source, model: Any) -> None:
    if "preprocessor_config.json" in source.listing:
        raise UnusableError("it is a model of pictures or sound")
    names = model.architectures or []
    writes = any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in names)
    if getattr(model, "is_encoder_decoder", False) or (writes and not source.json("modules.json")):
        raise UnusableError("it writes text, and is not a model that gives vectors")
    modules(source)


def _length(tokenizer: Any, model: Any) -> int:
    positions = getattr(model, "max_position_embeddings", -1)
    if positions <= 0 or tokenizer.model_max_length <= positions:
        return int(tokenizer.model_max_length)
    # RoBERTa and its kin have two positions that no token can take, which makes 514 of them.
    return int(positions - 2 if positions % 8 == 2 else positions)


def _token_graph(source: Source, vocabulary: int) -> tuple[onnx.ModelProto, str]:
    """A graph that takes only token ids, and the name of its (rows, tokens, width) states."""
    if graph := published(source):
        inputs = {each.name for each in graph.graph.input}
        states = {each.name for each in graph.graph.output} & {
            "last_hidden_state",
            "token_embeddings",
        }
        if inputs - _FILLED.keys() == {"input_ids"} and states:
            editor = Editor(graph, "inputs")
            for name in sorted(inputs & _FILLED.keys()):
                editor.fill_input(name, "input_ids", _FILLED[name])
            return graph, min(states)
    network, _ = load_network(source, "input_ids")
    ids = torch.arange(33) % (vocabulary - 5) + 5  # past the usual ids of padding
    example, other = ids[:14].reshape(2, 7), ids.reshape(3, 11)
    return traced(network, lambda ids: network(ids).last_hidden_state, example, other), "output"


def _tokenizer_file(tokenizer: Any, lower: bool) -> bytes:
    content = json.loads(tokenizer.backend_tokenizer.to_str()) | {
        "padding": None,
        "truncation": None,
    }
    if lower:
        steps = [{"type": "Lowercase"}, *filter(None, [content["normalizer"]])]
        content["normalizer"] = {"type": "Sequence", "normalizers": steps}
    return json.dumps(content, ensure_ascii=False, separators=(",", ":")).encode()


def _agree(config: TextConfig, vocabulary: bytes, exact: Graph, rounded: Graph) -> bool:
    before, after = (
        TextEncoder(config, each, vocabulary)(_PROBES[1::2]) for each in (exact, rounded)
    )
    moved = np.square(after - before).sum(axis=1).mean()
    return bool(moved <= _MAX_ROUNDING * 2 * before.var(axis=0, ddof=1).sum())
