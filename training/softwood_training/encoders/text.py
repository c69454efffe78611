"""A pretrained text model as an encoder's files.

From a text model's token states to one vector, as its sentence-transformers files say.
"""

import json
from typing import Any

import numpy as np
import onnx
import safetensors.numpy
import torch
from transformers import AutoTokenizer

from softwood.data.encoders import CONFIG, GRAPH, TOKENIZER, TextConfig, TextEncoder
from softwood.runtime import Graph
from softwood_training.encoders.graphs import Editor, load_network, published, quantised, traced
from softwood_training.encoders.source import Source, UnusableError

# Older files have a flag for each mode, and join the modes in this order.
_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_ACTIVATIONS = {"Tanh": "Tanh", "Identity": "Identity", "ReLU": "Relu", "Sigmoid": "Sigmoid"}


def modules(source: Source) -> list[tuple[str, str]]:
    """The type and the folder of each step after the transformer. A plain model has a mean."""
    listed = [
        (each["type"].rpartition(".")[2], each["path"]) for each in source.json("modules.json")
    ]
    if listed and listed[0] != ("Transformer", ""):
        raise UnusableError(f"it starts with a {listed[0][0]} module, not a Transformer at its top")
    for kind, _ in listed[1:]:
        if kind not in ("Pooling", "Dense", "Normalize", "Dropout"):
            raise UnusableError(f"its {kind} module is not supported")
    return listed[1:] or [("Pooling", "1_Pooling")]


def add_pooling(editor: Editor, states: str, source: Source, prefix_tokens: int) -> None:
    """Make the graph's only output the vectors of `states`, (rows, tokens, width)."""
    value = states
    for kind, folder in modules(source):
        config = source.json(f"{folder}/config.json")
        if kind == "Pooling":
            skipped = 0 if config.get("include_prompt", True) else prefix_tokens
            value = _pooled(editor, value, config, skipped)
        elif kind == "Dense":
            value = _dense(editor, value, config, source, f"{folder}/model.safetensors")
        elif kind == "Normalize":
            value = editor.node("LpNormalization", value)
    editor.set_output(value)


def _pooled(editor: Editor, states: str, config: dict[str, Any], skipped: int) -> str:
    flagged = [mode for flag, mode in _FLAGS.items() if config.get(flag)]
    modes = config.get("pooling_mode") or flagged or "mean"
    if skipped:
        bounds = (editor.constant(np.array([each], np.int64)) for each in (skipped, 2**62, 1))
        states = editor.node("Slice", states, *bounds)
    pooled = []
    for mode in [modes] if isinstance(modes, str) else modes:
        if mode in ("cls", "lasttoken"):
            pooled.append(editor.token(states, 0 if mode == "cls" else -1))
        elif mode in ("mean", "max"):
            pooled.append(editor.reduce(f"Reduce{mode.title()}", states, 1))
        else:
            raise UnusableError(f"its pooling, {mode}, is not supported")
    return editor.node("Concat", *pooled, axis=1)


def _dense(editor: Editor, value: str, config: dict[str, Any], source: Source, file: str) -> str:
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    if activation not in _ACTIVATIONS or config.get("use_residual"):
        raise UnusableError("its kind of Dense module is not supported")
    if file not in source.listing:
        raise UnusableError(f"it has no {file}, and weights in a pickle are never loaded")
    weights = safetensors.numpy.load_file(source.file(file))
    weight = weights["linear.weight"]
    bias = weights.get("linear.bias", np.zeros(len(weight)))
    constants = (editor.constant(each.astype(np.float32)) for each in (weight, bias))
    return editor.node(_ACTIVATIONS[activation], editor.node("Gemm", value, *constants, transB=1))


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
