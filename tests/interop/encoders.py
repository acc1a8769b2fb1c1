"""Write encoders.json: the ids and mean-pooled vectors that transformers gives for some texts, in F32."""

import json
from pathlib import Path

import torch
from transformers import AutoModel, AutoTokenizer

MODELS = ["sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased", "FacebookAI/xlm-roberta-base"]
TEXTS = [
    "The ferry left at 6:45, and didn't return for 31 days.",
    "Über dem Wasser lag Nebel; el café cerró. Почему небо голубое?",
    "海是安静的。 Η θάλασσα ήταν ήσυχη. البحر هادئ",
]


def record(name: str) -> dict[str, object]:
    model = AutoModel.from_pretrained(name, dtype=torch.float32)
    tokens = AutoTokenizer.from_pretrained(name)(TEXTS).input_ids
    vectors = [model(torch.tensor([ids])).last_hidden_state[0].mean(0).tolist() for ids in tokens]
    return {"texts": TEXTS, "tokens": tokens, "results": [[round(value, 5) for value in row] for row in vectors]}


if __name__ == "__main__":
    with torch.no_grad():
        Path(__file__).with_suffix(".json").write_text(json.dumps({name: record(name) for name in MODELS}) + "\n")
