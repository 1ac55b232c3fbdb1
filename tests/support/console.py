"""Two ways into a hub's console: `Visitor`, which is plain HTTP, and real Chromium."""

import shutil
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from gatepost.protocol.requests.console import MakeSignInLink
from tests.support.stack import PATIENCE

PHONE, DESKTOP = {"width": 390, "height": 844}, {"width": 1280, "height": 800}


def new_link(stack, approver=None, device=None):
    """Made at the hub, or else on that device."""
    request = MakeSignInLink(approver)
    return (device.ask("runner", request) if device else stack.ask(request))["url"]


class Visitor:
    """Signs in with a link, and then sends what the console's script would."""

    def __init__(self, link, verify=False):
        url, _, secret = link.partition("/sign-in#")
        self.http = httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False, verify=verify)
        self.key = self.http.post("/sign-in", data={"link": secret}).raise_for_status().json()["page_key"]

    def get(self, path, /, **query):
        return self.http.get(path, params=query or None, headers={"Gatepost-Page-Key": self.key})

    def post(self, path, /, **form):
        return self.http.post(path, data=form | {"page_key": self.key})


@contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert program, "These tests need Chromium on PATH."
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def browser():
    """For one module only: Playwright keeps an event loop running in this thread."""
    with chromium() as launched:
        yield launched


def open_console(browser, link, viewport=DESKTOP, **options):
    """A tab in a new profile, signed in. `page.faults` collects script errors and breaches of the page's policy."""
    page = browser.new_context(base_url=link.partition("/sign-in")[0], viewport=viewport, **options).new_page()
    page.faults = []
    page.on("pageerror", lambda error: page.faults.append(str(error)))
    page.on("console", lambda line: "Content Security Policy" in line.text and page.faults.append(line.text))
    page.goto(link)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("heading", name="Approvals").wait_for()
    return page
