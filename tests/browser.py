"""Opens a report in headless Chromium, which may ask for nothing and complain of nothing."""

import shutil
from contextlib import contextmanager

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]

needs_browser = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")
needs_node = pytest.mark.skipif(not shutil.which("npx"), reason="needs Node.js")


@contextmanager
def opened(path):
    from playwright.sync_api import sync_playwright

    complaints = []

    def refuse(route):
        complaints.append(route.request.url)
        route.abort()

    with sync_playwright() as playwright:
        flags = [*QUIET, "--disable-quic", "--enable-unsafe-swiftshader"]
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=flags).new_page()
        page.route("http*://**", refuse)
        page.on("console", lambda each: each.type == "error" and complaints.append(each.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.goto(path.resolve().as_uri())
        yield page
        assert page.evaluate("window.injected") is None
    assert not complaints
