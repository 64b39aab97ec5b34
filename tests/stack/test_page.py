"""The live page, in headless Chromium."""

import re
import threading

import pytest

from harness import install
from harness.browser import Browser
from harness.mock import chat, chat_stream
from harness.process import run
from harness.server import http
from harness.sidecar import Sidecar


@pytest.fixture(scope="module")
def chromium():
    with Browser() as running:
        yield running


@pytest.fixture
def browser(chromium):
    chromium.emulate(1280, 900)
    return chromium


@pytest.fixture(scope="module")
def demo():
    with Sidecar("demo") as running:
        yield running


def test_the_demo_fills_every_chart_from_this_origin_alone(browser, demo):
    browser.open(demo.admin_url)
    browser.wait_for("#facts", "simulated")
    for chart, unit in [("output", "tok/s"), ("aggregate", "tok/s"), ("first-token", "s"), ("gaps", "s")]:
        assert re.match(r"\d", browser.wait_for(f"#{chart} .reading b", unit))
        browser.wait_for(f"#{chart} path.line")
    browser.wait_for("#requests tr", "ok")
    browser.hover("#aggregate svg")
    browser.wait_for("#aggregate .reading span", "at ")

    assert "NaN" not in browser.evaluate("document.body.innerHTML")
    loaded = browser.evaluate("performance.getEntriesByType('resource').map(entry => entry.name)")
    assert loaded
    assert all(url.startswith(f"{demo.admin_url}/") for url in loaded)
    assert browser.problems() == []


def test_it_follows_the_colour_scheme_and_fits_a_phone(browser, demo):
    brightness = {}
    for scheme in ("light", "dark"):
        browser.emulate(360, 740, scheme)
        browser.open(demo.admin_url)
        browser.wait_for("#requests tr")
        assert browser.evaluate("document.documentElement.scrollWidth") <= 360
        colour = browser.evaluate("getComputedStyle(document.body).backgroundColor")
        brightness[scheme] = max(map(int, re.findall(r"\d+", colour)))
    assert brightness["dark"] < 50 < 200 < brightness["light"]


def test_the_command_on_the_empty_page_brings_the_speed_that_metrics_has(browser, mock_engine, sidecar):
    mock_engine.play(chat_stream(gap=0.04))
    browser.open(sidecar.admin_url)
    command = browser.wait_for("#command", sidecar.url)
    assert browser.texts("#live") == []
    install.apt("curl")
    assert "[DONE]" in run(["sh", "-c", command])

    speed = sidecar.settled(1).mean("output_tokens_per_second")
    shown = browser.wait_for("#output .reading b", "tok/s").split()[0]
    assert float(shown.replace(",", "")) == pytest.approx(speed, rel=0.006)
    assert browser.texts("#dial .value") == [shown]
    assert browser.texts("#empty") == []
    assert browser.problems() == []


def test_model_names_stay_text(browser, sidecar):
    hostile = "<img src=x onerror=\"document.title='pwned'\">&amp;#?model=" + "w" * 60
    for model in ("plain", "plain", hostile):
        chat(sidecar.url, model)
    sidecar.settled(3)
    browser.emulate(360, 740)
    browser.open(sidecar.admin_url)
    browser.wait_for("#models [aria-pressed=true]", "plain")
    browser.click("#models [aria-pressed=false]")
    assert browser.wait_for("#models [aria-pressed=true] bdi", "<img") == hostile
    assert browser.texts("#requests bdi").count(hostile) == 1
    assert browser.evaluate("[document.title, document.images.length]") == ["toktach", 1]
    assert browser.evaluate("document.documentElement.scrollWidth") <= 360
    assert browser.problems() == []


def test_a_hung_stream_shows_while_it_hangs_and_a_skip_says_why(browser, mock_engine):
    release = threading.Event()

    def hang(request):
        writes = list(chat_stream(3)(request))
        yield from writes[:2]
        release.wait(180)
        yield from writes[2:]

    mock_engine.play(hang)
    with Sidecar("--upstream", mock_engine.url, "--stall-after", "1s") as sidecar:
        client = threading.Thread(target=chat, args=[sidecar.url])
        client.start()
        try:
            browser.open(sidecar.admin_url)
            browser.wait_for("#stalled.bad", "1")
        finally:
            release.set()
            client.join()
        browser.wait_for("#skipped dt", "fewer than 16 tokens")
        assert browser.texts("#stalled") == ["0"]

        view = http.get(f"{sidecar.admin_url}/live.json").json()
        assert (view["version"], view["models"][0]["skipped"]) == (1, {"too_few_tokens": 1})


def test_it_can_be_paused_and_says_when_its_figures_are_old(browser, sidecar):
    chat(sidecar.url)
    browser.open(sidecar.admin_url)
    browser.wait_for("#requests tr")
    browser.click("#pause")
    browser.wait_for("#pause", "paused")
    browser.click("#pause")
    browser.wait_for("#pause", "live")
    sidecar.stop()
    browser.wait_for("#notice", "not answering")
