"""The examples in the manual, for tests to run."""

import re
from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).parents[2]
INDEXES = [REPOSITORY / "docs/index.md", *REPOSITORY.glob("docs/*/index.md")]
PAGES = {
    path.name: path
    for path in (REPOSITORY / "README.md", *REPOSITORY.glob("docs/*/*.md"))
    if path not in INDEXES
}


class Block(NamedTuple):
    page: str
    language: str
    text: str


BLOCKS = [
    Block(name, *found)
    for name, path in sorted(PAGES.items())
    for found in re.findall(r"^```(\w*)\n(.*?)^```$", path.read_text(), re.M | re.S)
]


def block(page, holding):
    (found,) = [each for each in BLOCKS if each.page == page and holding in each.text]
    return found


def example(page, holding, changes=()):
    """The text of the one block there that has these words. Each change must apply."""
    text = block(page, holding).text
    for old, new in dict(changes).items():
        assert old in text, f"{page} no longer has {old!r}"
        text = text.replace(old, str(new))
    return text
