"""Draws a table that quality.py printed for one preset as bars, which is how the README's chart is made.

    python3 tests/bench/quality_chart.py TITLE < table.md > docs/quality.svg
"""

import sys
from xml.sax.saxutils import escape

COLOURS = ["#9aa0a8", "#6fa8dc", "#1f5fa8"]
WIDTH, LEFT, BAR = 820, 130, 20


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def bar(x: float, y: float, length: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{length:.0f}" height="{BAR - 3}" fill="{colour}"/>'


def main() -> None:
    header, _, *rows = ([cell.strip() for cell in line.strip().strip("|").split("|")] for line in sys.stdin)
    texts = range(3, len(header) - 1)
    largest = max(float(row[column].split()[0]) for row in rows for column in texts)

    shapes = [text(16, 24, sys.argv[1])]
    for index, (row, colour) in enumerate(zip(rows, COLOURS, strict=True)):
        x = LEFT + 220 * index
        shapes += [bar(x, 40, BAR, colour), text(x + BAR + 6, 53, f"{row[1]}: {row[-1]}")]
    y = 76
    for column in texts:
        shapes.append(text(LEFT - 10, y + 13 + BAR, header[column], "end"))
        for row, colour in zip(rows, COLOURS, strict=True):
            divergence, *_, ratio = row[column].split()
            length = (WIDTH - LEFT - 120) * float(divergence) / largest
            shapes += [bar(LEFT, y, length, colour), text(LEFT + length + 6, y + 13, f"{divergence} {ratio}")]
            y += BAR
        y += 14
    size = f'width="{WIDTH}" height="{y}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">')
    print('<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
