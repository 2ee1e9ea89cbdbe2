"""The page, in Chromium."""

import pytest
from browser import Browser

#: What each kind of record must show, as text that a reader can see.
SHOWN = {
    "pass": ["PASS", "The job passed."],
    "loop": ["150 of 200 trials", "Trials that did not pass, over time", "::error::<img src=x onerror=alert(1)>"],
    "hang": ["rank 1 is stopped", "ranks 0,2", "Who waits for whom", "Timeline of trial 1", "When it strikes"],
    "chaos": ["--chaos=late:rank1,for=100ms", "stalled by chaos"],
    "slow": ["SLOW (SLEEPING)"],
    "tests": ["test_gather[<img src=x onerror=alert(1)>]", "Memory after each test"],
    "error": ["NO VERDICT", "--setup exited with status 1"],
    "stress": ["Latency against size", "broadcast"],
    "wrong": ["WRONG", "Wrong data by rank and epoch"],
    "link": ["The two ends", "Latency against size", "over tcp"],
    "bisect": ["FOUND", "Probability over commits", "<img src=x onerror=alert(1)>"],
    "verify": ["FIXED"],
    "isolate": ["A=<img src=x>", "needed", "Ways around it"],
    "shrink": ["Needed, of 4 items", "Items in each trial"],
    "hunt": ["What it came to", "After a fix", "Probability over commits", "Needed, of 4 items", "Ways around it"],
    "inspect": ["hangdog inspect", "Stacks"],
    "running": ["PASS SO FAR", "still running"],
    "killed": ["It was killed"],
    "hosts": ["only on <img src=x", "By host", "n3", "neither pass nor failure: 1 trial"],
    "several": ["300 of 400 trials", "By commit", "By host"],
}
#: The lowest ratio, by WCAG's formula, between the colour of any text and what is behind it.
LOWEST_CONTRAST = """(() => {
  const luminance = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(value => value / 255)
    .map(value => value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4)
    .reduce((sum, value, index) => sum + value * [0.2126, 0.7152, 0.0722][index], 0.05);
  const behind = element => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour == 'rgba(0, 0, 0, 0)' ? behind(element.parentElement) : colour;
  };
  const hasText = element => [...element.childNodes].some(node => node.nodeType == 3 && node.data.trim());
  return Math.min(...[...document.body.querySelectorAll(':not(title)')].filter(hasText).map(element => {
    const own = getComputedStyle(element)[element.tagName == 'text' ? 'fill' : 'color'];
    const ratio = luminance(own) / luminance(behind(element));
    return Math.max(ratio, 1 / ratio);
  }));
})()"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("chromium"))
    yield browser
    browser.close()


def visit(browser, record, tmp_path):
    (tmp_path / "page.html").write_text(record.report("html"))
    browser.open(tmp_path / "page.html")


def test_it_shows_its_evidence_as_text_and_loads_nothing(browser, record, tmp_path):
    browser.show_as()
    visit(browser, record, tmp_path)
    text = browser.value("document.body.innerText")
    assert [wanted for wanted in SHOWN.get(record.kind, ["<img src=x"]) if wanted not in text] == []
    assert browser.value("document.querySelectorAll('img, script, iframe, [onerror], a:not(nav a)').length") == 0
    assert browser.value("document.querySelectorAll('h1').length") == 1
    assert browser.value("document.querySelectorAll('svg:not([aria-label], [aria-hidden])').length") == 0
    requests = [sent["request"]["url"] for sent in browser.heard("Network.requestWillBeSent")]
    assert [url for url in requests if url != "data:,"] == [(tmp_path / "page.html").as_uri()]
    assert browser.heard("Log.entryAdded") == []
    if record.printed:
        assert (record.folder / "report.html").stat().st_size > 0


@pytest.mark.parametrize("kind", ["hang", "loop", "wrong", "isolate", "killed", "poisoned tests"])
def test_it_can_be_read_in_the_dark_and_on_a_phone(browser, records, kind, tmp_path):
    visit(browser, records[kind], tmp_path)
    backgrounds = set()
    for scheme, width in [("light", 1100), ("dark", 380)]:
        browser.show_as(scheme, width)
        backgrounds.add(browser.value("getComputedStyle(document.body).backgroundColor"))
        assert browser.value(LOWEST_CONTRAST) >= 4.5
        assert browser.value("document.documentElement.scrollWidth") <= width
    assert len(backgrounds) == 2


def test_the_keyboard_opens_every_fold(browser, records, tmp_path):
    browser.show_as()
    visit(browser, records["hang"], tmp_path)
    closed = "document.querySelectorAll('details:not([open])').length"
    assert browser.value(closed) > 2
    for _ in range(browser.value("document.querySelectorAll('a, summary, [tabindex], .scrolls').length")):
        browser.press("Tab", 9)
        if browser.value("document.activeElement.matches('details:not([open]) > summary')"):
            browser.press("Enter", 13, "\r")
    assert browser.value(closed) == 0


def test_the_tree_merges_ranks_and_quotes_their_source(browser, records, tmp_path):
    visit(browser, records["hang"], tmp_path)
    branches = dict(
        browser.value(
            "[...document.querySelectorAll('.tree li')].map(li => [li.querySelector('b').innerText, li.innerText])"
        )
    )
    assert "culprit" in branches["rank 1"]
    assert "culprit" not in branches["ranks 0,2"]
    assert "wait() # <img" in branches["ranks 0,2"]
