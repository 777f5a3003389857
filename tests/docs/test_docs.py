"""The manual's links and paths lead somewhere, and a PyTorch user's searches find the right key."""

import re

import pytest
from harness import ROOT

USER_PAGES = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
SOURCE_FOLDERS = [".ci", "bench", "cmake", "inputs", "jobs", "kernels", "src", "tests"]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    """Without code blocks, whose comments look like headings."""
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each relative link's file and anchor."""
    for target in re.findall(r"\]\(([^):]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def missing_paths(text, folders):
    """Of the paths in a text that start at one of the repository's folders. Globs must match."""
    start = "|".join(map(re.escape, folders))
    paths = re.findall(rf"(?<![\w/.-])(?:{start})/[\w/.*-]*", text)
    # A word in capitals, as in src/tasks/NAME, stands for any name.
    patterns = {re.sub(r"(?<=/)[A-Z]+\b", "*", path.rstrip("./")) for path in paths}
    return sorted(pattern for pattern in patterns if not any(ROOT.glob(pattern)))


@each_page
def test_links_resolve(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert not broken


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {file for file, _ in links(ROOT / "README.md")}


@each_page
def test_the_paths_that_a_page_names_exist(page):
    text = page.read_text()
    if page.name == "CHANGELOG.md":  # it names paths that are gone, but not in its upgrade steps
        text = re.sub(r"^\|[^|]*", "", text, flags=re.M)
    assert not missing_paths(text, ["docs", *SOURCE_FOLDERS])


def test_the_pages_that_code_names_exist():
    files = [file for folder in SOURCE_FOLDERS for file in (ROOT / folder).rglob("*")]
    missing = {
        str(file): paths
        for file in [*files, ROOT / "CMakeLists.txt", ROOT / "environment.yml"]
        if file.is_file() and not {"fixtures", "__pycache__"} & set(file.relative_to(ROOT).parts)
        if (paths := missing_paths(file.read_text(errors="replace"), ["docs"]))
    }
    assert not missing


@pytest.mark.parametrize(
    ("term", "key", "topic"),
    [
        ("gradient accumulation", "batch.micro_tokens", "training.md"),
        ("activation checkpointing", "memory.recompute", "memory.md"),
        ("FSDP", "memory.zero", "memory.md"),
        ("DDP", "memory.zero", "memory.md"),
        ("mixed precision", "precision", "training.md"),
        ("early stopping", "train.patience", "training.md"),
        ("KV cache", "predict", "training.md"),
    ],
)
def test_a_search_finds_the_key_on_the_same_line(term, key, topic):
    found = {
        page.name
        for page in USER_PAGES
        for line in page.read_text().splitlines()
        if term.lower() in line.lower() and f"`{key}" in line
    }
    assert {"migrating.md", topic} <= found
