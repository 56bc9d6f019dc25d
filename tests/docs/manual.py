"""The manual's pages, parsed as a Markdown viewer would."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Block:
    language: str
    """Empty for an indented block."""
    code: str
    line: int
    """That of its first line of code, from 1."""
    mark: str = ""
    reason: str = ""
    """These two come from `<!-- mark: reason -->` on the line above the fence."""


class Page:
    def __init__(self, path):
        self.path = path
        self.name = path.name
        self.text = path.read_text(encoding="utf-8")

    @cached_property
    def _tokens(self):
        return MarkdownIt().enable("table").parse(self.text)

    def _inline(self, *kinds):
        return [child for token in self._tokens for child in token.children or () if child.type in kinds]

    @cached_property
    def blocks(self):
        lines, found = ["", *self.text.split("\n")], []
        for token in self._tokens:
            if token.type == "fence":
                comment = re.fullmatch(r"<!-- *(\w*):? *(.*?) *-->", lines[token.map[0]])
                found.append(Block(token.info, token.content, token.map[0] + 2, *(comment.groups() if comment else ())))
            elif token.type == "code_block":
                found.append(Block("", token.content, token.map[0] + 1))
        return found

    @cached_property
    def spans(self):
        """What stands between backticks."""
        return [each.content for each in self._inline("code_inline")]

    @cached_property
    def links(self):
        return [each.attrs.get("href") or each.attrs["src"] for each in self._inline("link_open", "image")]

    @cached_property
    def anchors(self):
        """As GitHub makes them from the headings."""
        titles = [self._tokens[at + 1].content for at, token in enumerate(self._tokens) if token.type == "heading_open"]
        slugs = Counter(re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles)
        return {f"{slug}-{repeat}" if repeat else slug for slug, count in slugs.items() for repeat in range(count)}

    def rows(self, heading):
        """The cells of every table under a heading, without the tables' own heads."""
        found, title, in_body = [], None, False
        for at, token in enumerate(self._tokens):
            if token.type == "heading_open":
                title = self._tokens[at + 1].content
            elif token.tag == "tbody":
                in_body = token.nesting == 1 and title == heading
            elif in_body and token.type == "tr_open":
                found.append([])
            elif in_body and token.type == "inline":
                found[-1].append(token.content)
        return found


PAGES = {path.name: Page(path) for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
# Their examples add an operator, so tests/kit builds them.
TUTORIALS = {"adding-an-operator.md", "new-op.md"}
