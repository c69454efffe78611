"""Routing Debian's package descriptions to their sections by sentence vectors, corrected online.

apt-cache dumpavail > packages.txt && python -m benchmarks.boundary.text packages.txt
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from tokenizers import Tokenizer

import softwood
from benchmarks import report
from softwood_training import BoundaryTreeClassifier

ENCODER = "Xenova/all-MiniLM-L6-v2"
SECTIONS = ["editors", "fonts", "games", "graphics", "mail", "math", "net", "science", "sound"]
LATE = "hamradio"
"""A section that training never sees."""
PER_SECTION = 400
MODELS = {
    "`--embedding none --metric cosine`": {"embedding": "none", "metric": "cosine"},
    "the same with `--trees 20`": {"embedding": "none", "metric": "cosine", "trees": 20},
    "`--embedding mlp`, on the vectors": {},
}


def descriptions(packages: Path) -> tuple[np.ndarray, np.ndarray]:
    """One description for each source package, whose binaries are often described alike."""
    sources = {}
    for entry in packages.read_text().split("\n\n"):
        fields = dict(line.partition(": ")[::2] for line in entry.splitlines())
        if fields.get("Section") in [*SECTIONS, LATE]:
            sources.setdefault(fields.get("Source", fields["Package"]).split()[0], fields)
    sections = defaultdict(list)
    for name in np.random.default_rng(0).permutation(sorted(sources)):
        sections[sources[name]["Section"]].append(sources[name]["Description"])
    pairs = [(text, name) for name, texts in sections.items() for text in texts[:PER_SECTION]]
    return tuple(np.random.default_rng(1).permutation(pairs).T)


def sentence_vectors(texts: list[str]) -> np.ndarray:
    tokenizer = Tokenizer.from_file(hf_hub_download(ENCODER, "tokenizer.json")).compile()
    session = onnxruntime.InferenceSession(hf_hub_download(ENCODER, "onnx/model.onnx"))
    tokens = [np.trim_zeros(np.array(tokenizer.encode(text).ids, np.int64)) for text in texts]
    lengths = np.array([len(each) for each in tokens])
    vectors = np.empty((len(texts), 384))
    # Texts of one length go together, so that none needs padding.
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        ids = np.stack([tokens[row] for row in rows])
        inputs = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
        vectors[rows] = session.run(None, inputs)[0].mean(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("packages", type=Path)
    texts, labels = descriptions(flags.parse_args().packages)
    vectors = sentence_vectors(texts.tolist())
    first, stream, test = np.split(np.arange(len(texts)), [len(texts) // 4, len(texts) * 3 // 4])
    first, late = first[labels[first] != LATE], labels[test] == LATE
    print(f"{len(first)} to train on, {len(stream)} taught, {len(test)} to test on\n")

    def scores(model) -> list[str]:
        right = model.predict(vectors[test]) == labels[test]
        return [f"{right[~late].mean():.1%}", f"{right[late].mean():.0%}"]

    rows = []
    for name, settings in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            fitted = BoundaryTreeClassifier(**settings).fit(vectors[first], labels[first])
            model = softwood.load(fitted.save(folder))
        before = scores(model)[0]
        unusual = model.unusualness(vectors[test])
        for batch in np.array_split(stream, len(stream) // 10):
            model.learn(vectors[batch], labels[batch])
        rows.append([name, before, *scores(model), f"{np.median(unusual[late]):.0f}"])
    both = np.concatenate([first, stream])
    peers = {"1-NN": KNeighborsClassifier(1), "logistic regression": LogisticRegression(C=10)}
    for name, peer in peers.items():
        before, after = (scores(peer.fit(vectors[part], labels[part])) for part in (first, both))
        rows.append([f"{name}, trained again", before[0], *after, ""])
    header = ["model", "right, as trained", "once taught", f"{LATE}, once taught"]
    report.table([*header, f"{LATE}'s median `unusual` before"], rows)


if __name__ == "__main__":
    main()
