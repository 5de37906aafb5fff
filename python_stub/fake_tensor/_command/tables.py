"""Tables as aligned text, and as Markdown."""

import re

Cells = list[list[str]]
"""The rows, of which the first is the header."""

MARKDOWN_START = "<!-- fake-tensor -->"


def as_text(cells: Cells) -> str:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def escaped(text: str) -> str:
    """A name from the user's code is no markup, and mentions nobody."""
    plain = re.sub(r"[^\w ,.:%+()/-]|_", lambda match: f"&#{ord(match[0])};", text)
    return f"<code>{plain}</code>" if re.search(r"[@#]|://|www\.", text) else plain


def as_markdown(cells: Cells) -> str:
    header, *rows = ([escaped(cell) for cell in row] for row in cells)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
