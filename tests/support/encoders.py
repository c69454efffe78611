"""Tiny encoders with random weights, and rows that they can tell apart.

`tiny_text_encoder(folder)` and `tiny_photo_encoder(folder)` write what `--encoder FOLDER` takes.
"""

import io
import json

import numpy as np
from PIL import Image

TOPICS = {
    "billing": ["invoice", "refund", "charge", "payment"],
    "delivery": ["parcel", "courier", "late", "address"],
    "login": ["password", "locked", "code", "account"],
}
FILLERS = ["my", "the", "please", "help", "with", "again", "today"]
UNUSED = ["printer", "paper", "toner", "query", ":", "a", "?", "é", "你", "好"]
COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}
MAX_TOKENS = 32
_SIZE = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}


def tiny_text_encoder(folder, seed=0, width=64, unused=UNUSED):
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *FILLERS, *unused]
    words += [word for listed in TOPICS.values() for word in listed]
    vocabulary = {word: at for at, word in enumerate(words)}
    BertTokenizer(vocab=vocabulary, model_max_length=MAX_TOKENS).save_pretrained(folder)
    torch.manual_seed(seed)
    size = _SIZE | {"hidden_size": width, "intermediate_size": 128}
    network = BertModel(BertConfig(vocab_size=len(words), max_position_embeddings=64, **size))
    network.embeddings.word_embeddings.weight.data *= 10  # so that words outweigh positions
    network.save_pretrained(folder)
    (folder / "README.md").write_text("---\nlicense: mit\n---\n")
    return folder


def tiny_photo_encoder(folder, seed=0):
    import torch
    from transformers import ViTConfig, ViTModel

    torch.manual_seed(seed)
    config = ViTConfig(image_size=32, patch_size=8, intermediate_size=64, **_SIZE)
    ViTModel(config).save_pretrained(folder)
    processor = {"image_processor_type": "ViTImageProcessor", "size": 32}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def tickets(count, seed=0):
    """Texts and their topics."""
    random = np.random.default_rng(seed)
    labels = [list(TOPICS)[at % len(TOPICS)] for at in range(count)]
    words = [[*random.choice(TOPICS[each], 3), *random.choice(FILLERS, 2)] for each in labels]
    return [" ".join(random.permutation(each)) for each in words], labels


def photos(count, seed=0, kind="PNG"):
    """Picture files and their colours."""
    random = np.random.default_rng(seed)
    labels = [list(COLOURS)[at % len(COLOURS)] for at in range(count)]
    shapes = [(*random.integers(24, 60, 2), 3) for _ in labels]
    pixels = [COLOURS[a] + random.integers(-40, 40, b) for a, b in zip(labels, shapes, strict=True)]
    return [picture_file(Image.fromarray(each.astype(np.uint8)), kind) for each in pixels], labels


def picture_file(picture, kind="PNG", **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()
