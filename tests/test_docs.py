import re

from tools import catalogue
from tools.stacks.environment import ROOT


def test_the_catalogue_is_current():
    written = catalogue.PAGE.read_text(encoding="utf-8")
    assert written == catalogue.render(), "run `python dev.py catalogue`"


def test_the_list_of_faults_is_current():
    written = catalogue.FAULTS_PAGE.read_text(encoding="utf-8")
    assert written == catalogue.render_faults(), "run `python dev.py catalogue`"


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
