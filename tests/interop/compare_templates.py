"""Renders every *.jinja file in some folders with ggufkit and with transformers, and compares the texts.

    python compare_templates.py GGUFKIT FOLDER...

Needs transformers and jinja2, but not torch. Exits with status 1 if ggufkit writes another text than
transformers does, or none. What transformers refuses is counted, and is no failure.
"""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

Json = dict[str, Any]

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
CITY = {"type": "string", "description": "The city's name, such as \"Zürich\" <or> Paris & co."}
WEATHER = {"type": "object", "properties": {"city": CITY}, "required": ["city"]}
SEARCH = {
    "type": "object",
    "properties": {
        "words": {"type": "array", "items": {"type": "string"}, "description": "What to look for"},
        "anything": {"type": "array", "description": "A list without a type"},
        "order": {"type": "string", "enum": ["new", "old"], "default": "new", "description": "The order"},
        "floor": {"type": "number", "minimum": 1e-05, "default": 0.5, "description": "The least score"},
        "exact": {"type": "boolean", "default": False, "description": "Whether to match case"},
        "limit": {"type": ["integer", "null"], "default": None, "description": "How many"},
        "place": {**WEATHER, "description": "Where"},
        "stops": {"type": "array", "items": WEATHER, "description": "On the way"},
        "date": {"oneOf": [{"type": "string"}, {"type": "integer"}], "description": "When"},
    },
    "required": ["words"],
    "additionalProperties": False,
}


def tool(name: str, description: str, parameters: Json) -> Json:
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def call(number: int, name: str, arguments: Json | str) -> Json:
    return {"id": f"call0000{number}", "type": "function", "function": {"name": name, "arguments": arguments}}


def result(number: int, name: str, content: str) -> Json:
    return {"role": "tool", "content": content, "tool_call_id": f"call0000{number}", "name": name}


def calling(*calls: Json, content: str = "") -> Json:
    return {"role": "assistant", "content": content, "tool_calls": list(calls)}


def conversations() -> dict[str, Json]:
    simple = [tool("weather", "Tells today's weather", WEATHER)]
    rich = [*simple, tool("search", "Searches.\nSlowly.", SEARCH), tool("now", "The time", {"type": "object"})]
    system = {"role": "system", "content": "Be brief."}
    question = {"role": "user", "content": " Où est\nParis ? "}
    answer = {"role": "assistant", "content": "In France, on the Seine"}
    reasoned = {**answer, "reasoning_content": "\nA capital, so easy.\n"}
    inline = {**answer, "content": "<think>\nA capital.\n</think>\n\nIn France"}
    ask = call(1, "weather", {"city": "Zürich"})
    ask_as_text = call(1, "weather", '{"city": "Zürich"}')
    arguments = {"words": ["it's", 'a "b"\n'], "floor": 1e-05, "exact": True, "limit": None, "place": {"city": "é"}}
    search = call(2, "search", arguments)
    weather = result(1, "weather", '{"degrees": 21.5}')
    found = result(2, "search", "Nothing")
    parts = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "What is this?"}]}]
    return {
        "a question": {"messages": [question]},
        "a system message": {"messages": [system, question]},
        "an answer": {"messages": [question, answer]},
        "two rounds": {"messages": [system, question, answer, question]},
        "content in parts": {"messages": [question], "variables": {"messages": parts}},
        "a tool": {"messages": [question], "tools": simple},
        "a tool, two rounds": {"messages": [system, question, answer, question], "tools": simple},
        "rich tools": {"messages": [system, question], "tools": rich},
        "a call": {"messages": [question, calling(ask)], "tools": simple},
        "a result": {"messages": [question, calling(ask), weather], "tools": simple},
        "arguments as text": {"messages": [question, calling(ask_as_text), weather], "tools": simple},
        "rich arguments": {"messages": [question, calling(search), found, answer, question], "tools": simple},
        "two calls": {"messages": [question, calling(ask, search, content="Wait."), weather, found], "tools": rich},
        "thinking on": {"messages": [question], "variables": {"enable_thinking": True, "thinking": True}},
        "thinking off": {"messages": [question], "variables": {"enable_thinking": False, "thinking": False}},
        "reasoning effort": {"messages": [question], "variables": {"reasoning_effort": "high"}},
        "reasoning": {"messages": [question, reasoned]},
        "earlier reasoning": {"messages": [question, reasoned, question]},
        "reasoning in the text": {"messages": [question, inline, question, inline]},
        "reasoning before a call": {
            "messages": [question, {**calling(ask), "reasoning_content": "I need the tool."}, weather, reasoned],
            "tools": simple,
            "variables": {"enable_thinking": True},
        },
    }


def render_in_transformers(tokenizer: Any, source: str, conversation: Json) -> str | None:
    variables = dict(conversation.get("variables", {}))
    messages = variables.pop("messages", conversation["messages"])
    try:
        return tokenizer.apply_chat_template(
            messages,
            tools=conversation.get("tools"),
            chat_template=source,
            add_generation_prompt=messages[-1]["role"] != "assistant",
            tokenize=False,
            **variables,
        )
    except Exception:  # noqa: BLE001  # A template can raise anything.
        return None


def render_in_ggufkit(ggufkit: str, source: str, conversation: Json) -> dict[str, str]:
    """Asks the copy of the program that `run` and `verify` render in. It gives Prompt, Failed or Stopped."""
    request = json.dumps({"template": {"source": source, **TOKENS}, "conversation": conversation})
    reply = subprocess.run([ggufkit, "--render-chat-template"], input=request.encode(), capture_output=True, check=True)
    return json.loads(reply.stdout)


def difference(reply: dict[str, str], expected: str) -> str:
    if "Prompt" not in reply:
        return str(reply)
    start = max(len(os.path.commonprefix([reply["Prompt"], expected])) - 20, 0)
    return f"{reply['Prompt'][start:][:80]!r}, and transformers writes {expected[start:][:80]!r}"


def main() -> int:
    ggufkit, *folders = sys.argv[1:]
    # ggufkit's strftime_now is in UTC.
    os.environ["TZ"] = "UTC"
    time.tzset()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), **TOKENS)
    paths = sorted(path for folder in folders for path in Path(folder).rglob("*.jinja"))
    counts: dict[str, Counter[str]] = {name: Counter() for name in conversations()}
    rendered, differing = set(), set()
    for path in paths:
        source = path.read_bytes().decode()
        for name, conversation in conversations().items():
            # Rendered before and after, in case the template writes the time and that moves on.
            before = render_in_transformers(tokenizer, source, conversation)
            reply = render_in_ggufkit(ggufkit, source, conversation)
            if before is None:
                counts[name]["refused by transformers"] += 1
                counts[name]["of which ggufkit renders"] += "Prompt" in reply
                continue
            rendered.add(path)
            text = reply.get("Prompt")
            if text is not None and text in (before, render_in_transformers(tokenizer, source, conversation)):
                counts[name]["same"] += 1
            else:
                counts[name]["DIFFERENT"] += 1
                differing.add(path)
                print(f"{path}, {name}: {difference(reply, before)}")
    for name, count in [*counts.items(), ("all", sum(counts.values(), Counter()))]:
        print(f"{name}: " + ", ".join(f"{number} {outcome}" for outcome, number in count.most_common() if number))
    print(f"{len(paths)} templates, {len(rendered)} rendered by transformers, {len(differing)} with a difference")
    return 1 if differing or not rendered else 0


if __name__ == "__main__":
    sys.exit(main())
