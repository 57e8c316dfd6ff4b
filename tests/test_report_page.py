"""The page in headless Chromium, opened from a file, with 10,000 synthetic sentences."""

import os

import pytest
from playwright.sync_api import sync_playwright

from amortized_nmt.report.build import build_report
from programs import program
from stored_study import AWKWARD, StoredStudy


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """The page, and a list of all that it should not do."""
    chromium, folder = program("chromium"), tmp_path_factory.mktemp("page")
    study = StoredStudy(["greedy", "bsr", "kd"], seeds=1, sentences=10_000, tests=("test", "odd"))
    texts = study.texts["test"]
    texts["reference"][6999] = "One Zebra is here."
    texts["translations"]["greedy"][6999] = "A zebra stands right here."
    texts["translations"]["bsr"][6999] = "A horse stands here."
    texts["rewards"]["greedy"][4320], texts["rewards"]["bsr"][4320] = -100, -1.5
    texts["rewards"]["bsr"][16], texts["rewards"]["kd"][98] = -500, 500
    texts["rewards"]["greedy"][0] = None
    texts["source"][7999], texts["reference"][7999] = "ΘΑΛΑΣΣΑ, İstanbul", "NASA שיגרה היום טיל חדש."
    study.texts["odd"] = {
        **{"source": AWKWARD, "reference": AWKWARD[::-1], "translations": {"kd": AWKWARD}},
        "source_subwords": list(map(len, AWKWARD)),
        "rewards": {name: [None] * len(AWKWARD) for name in ("kd", "reference")},
    }
    build_report(study.write(folder), folder / "report.html")
    flags = ["--disable-background-networking"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=flags, chromium_sandbox=os.geteuid() != 0
        )
        page, faults, address = browser.new_page(), [], (folder / "report.html").as_uri()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("request", lambda each: each.url.startswith((address, "data:")) or faults.append(each.url))
        page.goto(address)
        yield page, faults
        browser.close()


@pytest.fixture
def page(opened):
    page, faults = opened
    yield page
    assert faults == []
    page.fill("#search", "")
    for control, choice in {"split": "test", "order": "line", "baseline": "greedy", "gainer": "bsr"}.items():
        page.select_option(f"#{control}", choice)


def first_line(page):
    return page.locator(".line").first.locator(".name").all_text_contents()


def test_the_page_opens_with_the_decision_and_draws_its_figures(page):
    first = page.eval_on_selector_all("article", "all => all.slice(0, 3).map(each => each.id)")
    assert first == ["figure-quality_speed", "table-main", "table-break_even"]
    assert page.eval_on_selector_all("img", "all => all.filter(each => each.naturalWidth).length") == 5
    assert page.eval_on_selector_all("nav a", "all => all.every(each => document.querySelector(each.hash))")


def test_search_finds_a_line_and_marks_its_differences(page):
    page.fill("#search", "ZEBRA")
    assert page.text_content("#count").startswith("1 of 10,000 sentences")
    assert first_line(page)[0] == "line 7000 source"
    bsr = page.locator(".version p").nth(3)
    assert bsr.inner_html() == (
        'A <ins title="in place of: zebra">horse</ins> stands <del title="missing: right"></del>here.'
    )
    page.select_option("#baseline", "reference")
    assert bsr.locator("ins").all_text_contents() == ["A horse stands"]
    page.fill("#search", "horse")
    page.uncheck("#shown [value=bsr]")
    assert page.locator(".line").count() == 0
    page.check("#shown [value=bsr]")


@pytest.mark.parametrize("query", ["ΘΑΛΑΣ", "istanbul"])
def test_other_scripts_are_found_in_any_case_and_run_their_own_way(page, query):
    page.fill("#search", query)
    assert first_line(page)[0] == "line 8000 source"
    assert page.eval_on_selector_all(".version p", "all => all.slice(0, 2).map(p => p.dir)") == ["ltr", "rtl"]


def test_sorting_by_gain_and_paging_by_keyboard(page):
    page.select_option("#order", "gain")
    assert first_line(page)[::3] == ["line 4321 source", "bsr -1.50 (+98.50)"]
    page.select_option("#order", "loss")
    assert first_line(page)[0] == "line 17 source"
    page.select_option("#order", "gain")
    page.select_option("#gainer", "kd")
    assert first_line(page)[0] == "line 99 source"
    page.fill("#page", "999")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.text_content("#count").endswith("page 1,000 of 1,000")
    assert page.locator(".line").last.locator("b").first.text_content() == "line 1"  # it has no gain


def test_awkward_sentences_stay_text_and_fit_a_narrow_screen(page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.select_option("#split", "odd")
    shown = page.locator(".version:last-child p").all_text_contents()
    assert shown == [each or "empty" for each in AWKWARD[:10]]
    assert page.title() == "toy (de → en, synthetic data)"
    assert page.evaluate("document.documentElement.scrollWidth") == 360
