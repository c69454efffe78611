"""Our vectors against sentence-transformers' and transformers'. Real models are downloaded."""

import io
import json
import shutil
from functools import cache

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers
from numpy.testing import assert_allclose
from PIL import Image
from sklearn.datasets import load_sample_image

from encoders import picture_file, tickets
from softwood.columns import Column
from softwood.data.encoders import shared
from softwood.schema import Schema
from softwood_training.encoders import convert, prepare_encoder

TEXTS = [
    "I am still waiting on my card?",
    "",
    "Wo ist mein Paket? Ça fait trois semaines.",
    "我的卡还没有到",
    "лучший банк 👍🏽 [SEP] \u200b",
    "Line one\nline two\tand a " + "x" * 300,
    "It went on and on. " * 200,
]


@cache
def sentence_transformer(name):
    from sentence_transformers import SentenceTransformer  # which every worker need not import

    return SentenceTransformer(str(name), device="cpu")


def reference(name, texts):
    return sentence_transformer(name).encode(texts, normalize_embeddings=True)


def cosines(ours, theirs):
    return (ours * theirs).sum(axis=1) / np.linalg.norm(theirs, axis=1)


def test_the_default_text_encoder_agrees_and_is_recorded():
    files, _, dimensions = prepare_encoder(None, "text")
    config, encoder = files.config, files.load()
    assert (config.name, config.licence) == ("sentence-transformers/all-MiniLM-L6-v2", "apache-2.0")
    assert (len(config.revision), config.max_tokens, config.bits, dimensions) == (40, 256, 8, 384)
    assert cosines(encoder(TEXTS), reference(config.name, TEXTS)).min() > 0.99
    assert [encoder.tokens(text).cut for text in TEXTS] == [False] * 6 + [True]

    # Rounding to 8 bits would magnify any influence of one text on another.
    texts = tickets(30)[0]
    assert_allclose(encoder(texts), np.vstack([encoder([text]) for text in texts]), atol=1e-6)


@pytest.mark.slow
def test_a_multilingual_encoder_agrees():
    name = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    encoder = prepare_encoder(name, "text")[0].load()
    assert cosines(encoder(TEXTS), reference(name, TEXTS)).min() > 0.99
    card, weather = encoder(["My card has not arrived", "It will rain tomorrow"])
    assert encoder([TEXTS[3]]) @ card > 0.6 > 0.3 > encoder([TEXTS[3]]) @ weather


def test_a_published_graph_is_used():
    # This model has no other weights.
    encoder = shared(convert("Xenova/all-MiniLM-L6-v2", "text", rounding=False)).load()
    expected = reference("sentence-transformers/all-MiniLM-L6-v2", TEXTS[:6])
    assert_allclose(encoder(TEXTS[:6]), expected, atol=1e-5)


PROMPT = {"prompts": {"query": "query : "}, "default_prompt_name": "query"}


@pytest.mark.parametrize(
    ("pooling", "prompt", "dense"),
    [
        ({"pooling_mode_cls_token": True}, {}, False),
        ({"pooling_mode_max_tokens": True, "pooling_mode_mean_tokens": True}, PROMPT, False),
        ({"pooling_mode": "mean", "include_prompt": False}, PROMPT, False),
        ({"pooling_mode": "cls", "include_prompt": False}, PROMPT, False),
        ({"pooling_mode": "lasttoken"}, {"truncate_dim": 3}, True),
    ],
)
def test_a_models_own_configuration_is_followed(text_folder, tmp_path, pooling, prompt, dense):
    folder = shutil.copytree(text_folder, tmp_path / "model")
    steps = {"": "Transformer", "1_Pooling": "Pooling"} | ({"2_Dense": "Dense"} if dense else {})
    files = {
        "modules.json": [
            {
                "idx": at,
                "name": str(at),
                "path": path,
                "type": f"sentence_transformers.models.{kind}",
            }
            for at, (path, kind) in enumerate(steps.items())
        ],
        "sentence_bert_config.json": {"max_seq_length": 12},
        "config_sentence_transformers.json": prompt,
        "1_Pooling/config.json": {"word_embedding_dimension": 64, **pooling},
        "2_Dense/config.json": {"in_features": 64, "out_features": 5},
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    weight = np.random.default_rng(0).normal(0, 0.1, (5, 64)).astype(np.float32)
    weights = {"linear.weight": weight, "linear.bias": weight[:, 0].copy()}
    safetensors.numpy.save_file(weights, folder / "2_Dense/model.safetensors")

    texts = [*tickets(3)[0], "", "please help " * 9 + "refund"]
    encoder = shared(convert(str(folder), "text", rounding=False)).load()
    assert_allclose(encoder(texts), reference(folder, texts), atol=1e-5)


def test_a_folder_that_sentence_transformers_saved_agrees(text_folder, tmp_path):
    from sentence_transformers import SentenceTransformer

    SentenceTransformer(str(text_folder), device="cpu", truncate_dim=16).save(str(tmp_path))
    texts = tickets(3)[0]
    encoder = shared(convert(str(tmp_path), "text", rounding=False)).load()
    assert encoder.config.dimensions == 16
    assert_allclose(encoder(texts), reference(tmp_path, texts), atol=1e-5)


def photo_vectors(name, files):
    encoder, description, dimensions = prepare_encoder(name, "photo")
    column = Column(name="image", type="photo", encoder=description, dimensions=dimensions)
    return Schema((column,), files=encoder).parse(files)[:, 1:]


def network_outputs(name, files, method="forward"):
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    pictures = [Image.open(io.BytesIO(each)) for each in files]
    with torch.no_grad():
        network = transformers.AutoModel.from_pretrained(name)
        return getattr(network, method)(**processor(pictures, return_tensors="pt"))


@pytest.fixture(scope="module")
def pictures():
    china, flower = (
        Image.fromarray(load_sample_image(each)) for each in ("china.jpg", "flower.jpg")
    )
    return [picture_file(china, "JPEG"), picture_file(flower.crop((200, 0, 411, 427)))]


def test_the_default_photo_encoder_agrees(pictures):
    phone = Image.open(io.BytesIO(pictures[0])).resize((4000, 3000))
    files = [*pictures, picture_file(phone, "JPEG", quality=90)]
    expected = network_outputs("facebook/dinov2-small", files).pooler_output.numpy()
    found = cosines(photo_vectors(None, files), expected)
    assert found[:2].min() > 0.9999
    assert found[2] > 0.995  # decoded at a quarter of its size


def tiny_image_models():
    size = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    size |= {"intermediate_size": 16}
    vision = size | {"image_size": 32, "patch_size": 8}
    resnet = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    clip = transformers.CLIPConfig(text_config=size, vision_config=vision, projection_dim=6)
    return {
        "vit": ("ViTForImageClassification", transformers.ViTConfig(**vision), "ViT", {}),
        "resnet": ("ResNetForImageClassification", resnet, "ConvNext", {"crop_pct": 0.875}),
        "clip": ("CLIPModel", clip, "CLIP", {"crop_size": 32}),
    }


@pytest.mark.parametrize("family", ["vit", "resnet", "clip"])
def test_other_families_of_image_model_agree(family, pictures, tmp_path):
    kind, config, processor, settings = tiny_image_models()[family]
    getattr(transformers, kind)(config).save_pretrained(tmp_path)
    settings |= {"image_processor_type": f"{processor}ImageProcessor", "size": 32}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    method = "get_image_features" if family == "clip" else "forward"
    outputs = network_outputs(tmp_path, pictures, method)
    # A classifier's file has no pooler, and transformers makes up a random one.
    expected = outputs.last_hidden_state[:, 0] if family == "vit" else outputs.pooler_output
    assert cosines(photo_vectors(tmp_path, pictures), expected.flatten(1).numpy()).min() > 0.9999
