"""Counts the lines of multilingual text on which ggufkit's ids equal llama-tokenize's and the `tokenizers` library's.

Usage: python tests/interop/compare_encoder_tokenizers.py GGUFKIT MODEL.gguf TOKENIZER.json [TEXT...]

Needs tokenizers, and LLAMA_CPP_BIN. The lines of each TEXT are tried too. The status is 1 if llama-tokenize differs.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tokenizers import Tokenizer

LINES = {
    "English": "The U.S. economy grew 2.5% in Q3; analysts' e-mails weren't \"surprised\" (see https://a.org/b?c=1).",
    "German": "Über die Größe der Straße lässt sich streiten, sagte Frau Müller.",
    "French": "L'été dernier, où êtes-vous allés ? À Besançon, près d'une forêt : « cœur » !",
    "Spanish": "¿Cuántos años tiene el niño? ¡Más de los que creías!",
    "Polish": "Zażółć gęślą jaźń, mówił chłopiec z Łodzi.",
    "Turkish": "İstanbul'da ILIK bir günde çay içtik, değil mi?",
    "Vietnamese": "Tiếng Việt có nhiều dấu thanh, được viết ở trên hoặc dưới.",
    "Greek": "Η ΟΔΌΣ είναι μακριά, αλλά ο καιρός είναι ωραίος.",
    "Russian": "Съешь ещё этих мягких французских булок, да выпей чаю.",
    "Arabic": "اللغة العربية من أكثر اللغات انتشارا في العالم، أليس كذلك؟",
    "Hebrew": "שלום עולם, מה שלומך היום?",
    "Chinese": "今天天气很好，我们去北京大学看看。",
    "Japanese": "東京でラーメンを食べました。とてもおいしかったですが、高いです。",
    "Korean": "안녕하세요, 오늘 날씨가 정말 좋습니다.",
    "Hindi": "हिन्दी भारत में सबसे अधिक बोली जाने वाली भाषा है।",
    "Tamil": "தமிழ் ஒரு பழமையான மொழி ஆகும்.",
    "Thai": "วันนี้อากาศดีมาก เราไปเที่ยวกันเถอะ",
    "Emoji": "Nice 🙂 👩\u200d👩\u200d👧 🇫🇷 work",
    "Compatibility forms": "ﬁne Ａｂｃ ①² ½ ㎏ ™ a\u00a0b\u3000c\u200bd",
    "Decomposed accents": "cafe\u0301 A\u030angstro\u0308m",
    "Decomposed Hangul": "\u1112\u1161\u11ab\u1100\u1173\u11af",
    "Spaces": "  two  spaces\tand a tab ",
    "Long word": "ab" * 60,
}


def ids_by_line(program: list[str], model: str, lines: list[str], marker: str, marker_id: int) -> list[list[int]]:
    """One run for all lines. A special token between them makes each a text of its own."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.write(marker.join(lines))
        file.flush()
        flags = ["--ids", "--no-bos", "--no-escape", "--log-disable", "-m", model, "-f", file.name]
        output = subprocess.run([*program, *flags], check=True, capture_output=True).stdout
    found: list[list[int]] = [[]]
    for token in json.loads(output):
        if token == marker_id:
            found.append([])
        else:
            found[-1].append(token)
    return found


def main() -> None:
    ggufkit, model, published, *texts = sys.argv[1:]
    named = dict(LINES)
    for text in map(Path, texts):
        numbered = enumerate(text.read_text(encoding="utf-8").split("\n"), 1)
        named.update((f"{text.name}:{number}", line) for number, line in numbered if line.strip())
    lines = list(named.values())
    tokenizer = Tokenizer.from_file(published)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    marker = next(text for text in ["[PAD]", "<pad>"] if tokenizer.token_to_id(text) is not None)
    arguments = (model, lines, marker, tokenizer.token_to_id(marker))
    ours = ids_by_line([ggufkit, "tokenize"], *arguments)
    judges = {
        "llama-tokenize": ids_by_line([os.environ["LLAMA_CPP_BIN"] + "/llama-tokenize"], *arguments),
        "tokenizers": [tokenizer.encode(line, add_special_tokens=False).ids for line in lines],
    }
    for judge, theirs in judges.items():
        differing = [name for name, found, expected in zip(named, ours, theirs, strict=True) if found != expected]
        print(f"{judge}: {len(lines) - len(differing)} of {len(lines)} equal", *differing[:12], sep="; ")
    sys.exit(ours != judges["llama-tokenize"])


if __name__ == "__main__":
    main()
