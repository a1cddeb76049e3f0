import re

from tools import results
from tools.evidence import blocks, catalogue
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


def test_every_table_of_results_is_shown_and_none_is_typed_by_hand():
    texts = {page: page.read_text(encoding="utf-8") for page in PAGES}
    shown = {name for text in texts.values() for name in blocks.BLOCK.findall(text)}
    assert {path.stem for path in results.FOLDER.iterdir()} <= shown
    # Counts, ratios and shares, but no release number or exit code.
    cell = r"\d+ / \d+ / \d+|\d+ of \d+|[\d.]+[x%]|\d[\d,]+"
    figure = re.compile(rf"^(\|.*)?\| ({cell}) \|.*", re.MULTILINE)
    by_hand = {
        page: blocks.BLOCK.sub("", text)
        for page, text in texts.items()
        if catalogue.NOTICE not in text
    }
    assert [
        (page.name, row[0]) for page, text in by_hand.items() for row in figure.finditer(text)
    ] == []


def test_a_saved_row_takes_the_place_of_its_key_and_stays_text(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "FOLDER", tmp_path)
    for release, count in (("0.10", 1), ("0.9", "a|b"), ("0.10", 3)):
        results.save("runs", {"release": release}, {"right": count})
    assert results.as_markdown("runs").splitlines()[2:4] == ["| 0.9 | a\\|b |", "| 0.10 | 3 |"]
