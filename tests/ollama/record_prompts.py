"""Writes prompts.json: what transformers makes of some conversations with each template in this folder.

    python record_prompts.py

Needs transformers and jinja2. The templates are model-written, in the manner of the formats that they are named for.
A date is recorded as its format, between ⟦ and ⟧.
"""

import itertools
import json
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from transformers import AutoTokenizer

Message = dict[str, str]

HERE = Path(__file__).parent
# The tiny model that carries each template. Ollama runs Gemma 3 in its own engine, and Llama in llama.cpp.
FIXTURES = {"chatml": "llama", "llama3": "llama3", "gemma": "gemma3", "fine-tune": "llama", "awkward": "llama"}
UNDATED = "{% macro strftime_now(pattern) %}⟦{{ pattern }}⟧{% endmacro %}"
ROLES = {"s": "system", "u": "user", "a": "assistant"}
SHAPES = ["u", "su", "ua", "suau", "uauaua", "uasu", "au", "ssuuaau"]
TEXTS = [
    "Hello",
    ' \n\u3000Say "{{ .Prompt }}"\r\nin `東京`.\u00a0\t\n',
    "\n\n <b>é</b> & %s \x1f\n",
    "voilà",  # Its last byte also ends a no-break space.
    "\u2003x ",
]


def merged(messages: list[Message]) -> list[Message]:
    """Ollama joins neighbours of one role before any template sees them."""
    groups = itertools.groupby(messages, lambda message: message["role"])
    return [{"role": role, "content": "\n\n".join(message["content"] for message in group)} for role, group in groups]


def cases(name: str) -> list[dict[str, Any]]:
    tokenizer = AutoTokenizer.from_pretrained(HERE.parent / "fixtures" / FIXTURES[name])
    texts = itertools.cycle(TEXTS)
    recorded = []
    for shape in SHAPES:
        messages = [{"role": ROLES[letter], "content": next(texts)} for letter in shape]
        # This template drops a later system message, and the Go template keeps it.
        if (name, shape) == ("awkward", "uasu"):
            continue
        try:
            prompt = tokenizer.apply_chat_template(
                merged(messages),
                chat_template=UNDATED + (HERE / f"{name}.jinja").read_text(),
                add_generation_prompt=shape[-1] != "a",
                continue_final_message=shape[-1] == "a",
                tokenize=False,
            )
        except TemplateError:
            continue
        recorded.append({"messages": messages, "prompt": prompt})
    return recorded


if __name__ == "__main__":
    records = {name: {"fixture": fixture, "cases": cases(name)} for name, fixture in FIXTURES.items()}
    (HERE / "prompts.json").write_text(json.dumps(records, indent=1) + "\n")
