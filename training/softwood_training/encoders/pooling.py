"""From a text model's token states to one vector, as its sentence-transformers files say."""

from typing import Any

import numpy as np
import safetensors.numpy

from softwood_training.encoders.editing import Editor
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
