"""The flows, in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.service import service_in_thread

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# This list replaces Playwright's, so it begins with those of Playwright's that matter here.
UNWANTED = (
    "AimEnabled,AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,HttpsUpgrades,"
    "LensOverlay,MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,PaintHolding,"
    # The browser's own pages and spare processes cost each new window nearly a second.
    "InitialWebUI,PreloadTopChromeWebUI,RenderDocument,SpareRendererForSitePerProcess,"
    "WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,WebUIOmniboxPopup,WebUIReloadButton"
)
FLAGS = [
    f"--disable-features={UNWANTED}",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def page(browser):
    """Fails the test on a dialog, a script error, a breach of the policy or an outside request."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        ours = ("http://127.0.0.1:", "file:")
        page.on("request", lambda sent: sent.url.startswith(ours) or faults.append(sent.url))
        yield page
    assert not faults


def follow(page, name):
    page.get_by_role("link", name=name).first.click()


def test_from_the_evals_to_why_a_case_broke(page, pages):
    page.goto(pages.url)
    for name in ("shop", "Open the current run", "cases that got worse"):
        follow(page, name)
    expect(page.locator("ins").first).to_have_text("lost")
    page.get_by_role("link", name="c1", exact=True).first.click()  # A run id may hold "c1" too.
    page.locator("summary", has_text="look_up").press("Enter")
    expect(page.get_by_text('"order": 1').first).to_be_visible()
    follow(page, "trace")
    expect(page.get_by_text("The reply is polite.")).to_be_visible()


def test_searching_by_keyboard_gives_an_address_to_share(page, pages, runs):
    page.goto(pages.url + runs["shop"])
    page.keyboard.press("/")
    page.keyboard.type("order 42\n")
    expect(page).to_have_url(f"{pages.url}{runs['shop']}?q=order+42#cases")
    expect(page.locator(".listing tbody th")).to_have_count(1)
    with page.expect_download() as started:
        follow(page, "Export CSV")
    assert len(started.value.path().read_text().splitlines()) == 2


def test_after_back_the_boxes_show_the_filters_of_the_list(page, pages, runs):
    page.goto(f"{pages.url}{runs['shop']}?check=polite")
    page.get_by_label("Check").select_option("arrives")
    page.get_by_role("searchbox").fill("order 2")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator(".listing tbody th")).to_have_count(6)
    page.go_back()
    expect(page.locator(".listing tbody th")).to_have_count(20)
    expect(page.get_by_label("Check")).to_have_value("polite")
    expect(page.get_by_role("searchbox")).to_have_value("")


def test_one_key_labels_a_case_and_another_goes_back(page, own_pages, runs):
    def press(key, said):
        page.wait_for_load_state()
        page.keyboard.press(key)
        expect(page.get_by_text(said)).to_be_visible()

    page.goto(f"{own_pages.url}{runs['shop']}/review")
    press("p", "1 of 60 labelled")
    press("f", "2 of 60 labelled")
    press("b", "You said fail on this one")
    press("p", "You said pass on the last one")
    expect(page.get_by_text("2 of 60 labelled")).to_be_visible()

    page.goto(f"{own_pages.url}{runs['shop']}/case?id=c1")
    page.get_by_role("textbox", name="Expected").fill("\nfirst\nsecond")
    page.get_by_role("button", name="Save expected").click()
    expect(page.get_by_text("Saved.")).to_be_visible()
    expect(page.get_by_role("textbox", name="Expected")).to_have_value("\nfirst\nsecond")
    page.get_by_role("button", name="Archive case").click()
    expect(page.get_by_role("button", name="Restore case")).to_be_visible()


def test_every_page_fits_a_narrow_window(page, pages, project, runs):
    paths = ["/", "/evals/shop", f"{runs['shop']}/review", f"{runs['shop']}/case?id=c1"]
    paths += [f"{runs['shop']}/judge?id=c1&name=polite", f"{runs['long']}/case?id=long"]
    paths += [run + view for run in runs.values() for view in ("", "/comparison")]
    reports = [(project.root / name / "report.html").as_uri() for name in ("shop", "odd ones")]
    for url in [pages.url + path for path in paths] + reports:
        page.goto(url)
        for width in (360, 830):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, url


def test_the_report_is_styled_in_light_and_dark(page, project):
    page.goto((project.root / "shop/report.html").as_uri())
    for scheme, colour in (("light", "rgb(247, 247, 248)"), ("dark", "rgb(15, 16, 20)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", colour)


def test_signing_in_and_out(page, tmp_path):
    with service_in_thread(tmp_path) as service:
        org = service.org()
        page.goto(service.url)
        page.get_by_label("API key or token").fill(org.key)
        page.keyboard.press("Enter")
        expect(page.get_by_text(org.name)).to_be_visible()
        assert page.evaluate("document.cookie") == ""
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
