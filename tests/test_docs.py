import re
from collections import defaultdict

from tools.evidence import catalogue
from tools.evidence.code import INDEX
from tools.stacks.environment import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_catalogue_is_current():
    pages = catalogue.pages()
    stale = [path.name for path in pages if path.read_text(encoding="utf-8") != pages[path]]
    assert not stale, "run `python dev.py prove ID`, or `python dev.py catalogue`"
    assert set(ROOT.glob("docs/patches/*")) <= set(pages)


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / link if link else page
            assert target.exists(), f"{page.name} links to {link}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {link}#{anchor}"


def test_the_readme_counts_each_librarys_patches():
    counted = defaultdict(list)
    for patch_id in INDEX.ids:
        counted[INDEX.libraries[patch_id]].append(INDEX.load(patch_id))
    wanted = {
        library: (
            len(patches),
            sum("silent" in patch.symptoms for patch in patches),
            sum(not patch.default for patch in patches),
        )
        for library, patches in counted.items()
    }
    row = r"^\| \[(\w+)\]\(docs/patches/.*?\|.*?\| (\d+) \| (\d+) \| (\d+) \|"
    rows = re.findall(row, (ROOT / "README.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert {library: tuple(map(int, counts)) for library, *counts in rows} == wanted
