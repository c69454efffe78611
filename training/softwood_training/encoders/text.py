"""A pretrained text model as an encoder's files, as its sentence-transformers settings say."""

import fnmatch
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
# What Dense and Normalize work on unless they are told otherwise.
_ON_VECTORS = {
    "module_input_name": "sentence_embedding",
    "module_output_name": "sentence_embedding",
}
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
    settings = _transformer_settings(source)
    tokenizer = AutoTokenizer.from_pretrained(source.folder, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # transformers makes up an empty one
        raise UnusableError("it has no tokenizer")
    if tokenizer.truncation_side != "right":
        raise UnusableError("the setting truncation_side of its tokenizer is not supported")
    overall = source.model_settings()
    prefix = overall.get("prompts", {}).get(overall.get("default_prompt_name")) or ""
    special = tokenizer("a", return_special_tokens_mask=True)["special_tokens_mask"]
    closing = special[::-1].index(0)

    graph, states = _token_graph(source, len(tokenizer))
    prefix_tokens = len(tokenizer(prefix)["input_ids"]) - closing if prefix else 0
    editor = Editor(graph, "pooling")
    editor.set_output(_vectors(editor, states, source, prefix_tokens), overall.get("truncate_dim"))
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
    _later_modules(source)


def _later_modules(source: Source) -> list[tuple[str, str]]:
    """The type and the folder of each step after the transformer. A plain model has a mean."""
    steps = source.modules(supported=("Transformer", "Pooling", "Dense", "Normalize", "Dropout"))
    if steps and steps[0] != ("Transformer", ""):
        raise UnusableError(f"it starts with a {steps[0][0]} module, not a Transformer at its top")
    return steps[1:] or [("Pooling", "1_Pooling")]


def _transformer_settings(source: Source) -> dict[str, Any]:
    # Older versions named the file after the architecture, as in sentence_roberta_config.json.
    files = sorted(fnmatch.filter(source.listing, "sentence_*_config.json"))
    usual = "sentence_bert_config.json"
    return source.settings(
        files[0] if files and usual not in files else usual,
        ("max_seq_length", "do_lower_case", "unpad_inputs"),
        transformer_task="feature-extraction",
        modality_config={"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
        module_output_name="token_embeddings",
    )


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
        outputs = {each.name for each in graph.graph.output}
        states = outputs & {"last_hidden_state", "token_embeddings"}
        if inputs - _FILLED.keys() == {"input_ids"} and states:
            editor = Editor(graph, "inputs")
            for name in sorted(inputs & _FILLED.keys()):
                editor.fill_input(name, "input_ids", _FILLED[name])
            return graph, min(states)
    network, _ = load_network(source, "input_ids")
    ids = torch.arange(33) % (vocabulary - 5) + 5  # past the usual ids of padding
    example, other = ids[:14].reshape(2, 7), ids.reshape(3, 11)
    return traced(network, lambda ids: network(ids).last_hidden_state, example, other), "output"


def _vectors(editor: Editor, states: str, source: Source, prefix_tokens: int) -> str:
    """(rows, dimensions) from the tokens' states, by the modules after the transformer."""
    value = states
    for kind, folder in _later_modules(source):
        if kind == "Pooling":
            value = _pooled(editor, value, source, folder, prefix_tokens)
        elif kind == "Dense":
            value = _dense(editor, value, source, folder)
        elif kind == "Normalize":
            source.settings(f"{folder}/config.json", (), **_ON_VECTORS)
            value = editor.node("LpNormalization", value)
    return value


def _pooled(editor: Editor, states: str, source: Source, folder: str, prefix_tokens: int) -> str:
    handled = [*_FLAGS, "pooling_mode", "include_prompt"]
    handled += ["embedding_dimension", "word_embedding_dimension"]
    config = source.settings(f"{folder}/config.json", handled)
    flagged = [mode for flag, mode in _FLAGS.items() if config.get(flag)]
    modes = config.get("pooling_mode") or flagged or "mean"
    if prefix_tokens and not config.get("include_prompt", True):
        states = editor.slice(states, prefix_tokens)
    pooled = []
    for mode in [modes] if isinstance(modes, str) else modes:
        if mode in ("cls", "lasttoken"):
            pooled.append(editor.token(states, 0 if mode == "cls" else -1))
        elif mode in ("mean", "max"):
            pooled.append(editor.reduce(f"Reduce{mode.title()}", states, 1))
        else:
            raise UnusableError(f"its pooling, {mode}, is not supported")
    return editor.node("Concat", *pooled, axis=1)


def _dense(editor: Editor, value: str, source: Source, folder: str) -> str:
    handled = ["in_features", "out_features", "bias", "activation_function"]
    config = source.settings(f"{folder}/config.json", handled, **_ON_VECTORS)
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    if activation not in _ACTIVATIONS:
        raise UnusableError(f"its activation_function, {activation}, is not supported")
    if (file := f"{folder}/model.safetensors") not in source.listing:
        raise UnusableError(f"it has no {file}, and weights in a pickle are never loaded")
    weights = safetensors.numpy.load_file(source.file(file))
    weight = weights["linear.weight"]
    bias = weights.get("linear.bias", np.zeros(len(weight)))
    constants = (editor.constant(each.astype(np.float32)) for each in (weight, bias))
    return editor.node(_ACTIVATIONS[activation], editor.node("Gemm", value, *constants, transB=1))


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
