"""What one would write without softwood: sentence-transformers and a logistic regression."""

import os
import pickle
from pathlib import Path

import torch
from fastapi import FastAPI
from pydantic import BaseModel
from sentence_transformers import SentenceTransformer

encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
classifier = pickle.loads(Path(os.environ["CLASSIFIER"]).read_bytes())
app = FastAPI()


class Request(BaseModel):
    rows: list[str]


@app.get("/readyz")
def ready() -> None:
    pass


@app.post("/v1/models/tickets/predict")
def predict(request: Request, threads: int = 1, batch: int = 32) -> dict[str, list]:
    """The settings come with the request, so that one process can try them all."""
    torch.set_num_threads(threads)
    probabilities = classifier.predict_proba(encoder.encode(request.rows, batch_size=batch))
    predictions = classifier.classes_[probabilities.argmax(axis=1)]
    return {"predictions": predictions.tolist(), "probabilities": probabilities.tolist()}
