import os
import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def opened():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None and not os.environ.get("CI"):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])

        def open_page(path):
            page, faults, url = browser.new_page(), [], path.resolve().as_uri()
            page.on("console", lambda line: line.type == "error" and faults.append(line.text))
            page.on("pageerror", lambda error: faults.append(error))
            page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
            page.on("request", lambda asked: asked.url != url and faults.append(asked.url))
            page.goto(url)
            for plot in page.locator(".plots > div").all():
                plot.locator(".js-line, .point, .hm image").first.wait_for(state="attached")
            assert faults == []
            return page

        yield open_page
        browser.close()
