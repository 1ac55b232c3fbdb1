"""The console in real Chromium."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from playwright.sync_api import expect

from gatepost.protocol.requests.console import EndSignIn, ListSignIns
from gatepost.protocol.requests.decisions import Deny, ListApprovals
from gatepost.protocol.requests.devices import ListDevices
from gatepost.protocol.requests.history import ShowCall
from tests.console.scene import change_tools, state_of, uncertain_write, waiting_write
from tests.support.agent import Agent
from tests.support.console import PHONE, browser, new_link, open_console  # noqa: F401
from tests.support.stack import wait_until

MARKUP = '<img src=x onerror="alert(1)"><b class=planted>'


@pytest.fixture(scope="module")
def stack(module_stack):
    module_stack.add_fixture()
    return module_stack


@pytest.fixture(scope="module")
def tab(browser, stack):  # noqa: F811
    return open_console(browser, new_link(stack), PHONE)


@pytest.fixture
def page(tab, stack):
    for call in stack.ask(ListApprovals()):
        stack.ask(Deny(call["id"]))
    yield tab
    assert tab.faults == [] and tab.locator(".planted, img").count() == 0


def card_of(page, call):
    return page.locator(f'[data-call="{call.id}"]')


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def test_approvals_come_and_go_live_and_no_button_moves(page, stack):
    agent = stack.agent()
    page.goto("/")
    expect(page.get_by_text("You are all caught up")).to_be_visible()
    first, second = waiting_write(stack, agent, value=1), waiting_write(stack, agent, value=2**64 + 1)
    approve = button(card_of(page, second), "Approve")
    approve.scroll_into_view_if_needed()
    place = approve.bounding_box()

    stack.ask(Deny(first.id))
    third = waiting_write(stack, agent, old="a\nb", new="a\nc")
    expect(card_of(page, first)).to_contain_text("No longer waiting")
    expect(card_of(page, third).locator(".removed, .added")).to_have_text(["b", "c"])
    assert approve.bounding_box() == place
    expect(card_of(page, second)).to_contain_text("18446744073709551617")

    approve.click()
    expect(card_of(page, second).locator("output")).to_contain_text("Approved.")
    expect(deny := button(card_of(page, third), "Deny")).to_be_enabled()
    deny.press("Enter")
    expect(card_of(page, third).locator("output")).to_have_text("Denied. It will not run.")
    wait_until(lambda: state_of(stack, second.id) == "succeeded")
    assert [entry["arguments"] for entry in stack.ledger("write")] == [{"value": 2**64 + 1}]
    assert "sign-in" in stack.ask(ShowCall(second.id))["timeline"][0]["author"]

    assert agent.call("fx__write", old="a\nb", new="a\nc").code == "denied"
    expect(card_of(page, waiting_write(stack, agent, old="a\nb", new="a\nc"))).to_contain_text("This is a repeat")


def test_a_decision_names_the_digest_that_was_shown(page, stack):
    call = waiting_write(stack, stack.agent(), value="x")
    page.goto(f"/calls/{call.id}")
    expect(card_of(page, call)).to_contain_text(call.digest)
    page.locator("[name=digest]").evaluate("field => field.value = '0'.repeat(64)")
    for decision in ("Approve", "Deny"):
        with page.expect_response("**/decide") as answer:
            button(page, decision).click()
        assert answer.value.status == 409
        expect(page.get_by_role("alert")).to_contain_text("not this intent's")
    assert state_of(stack, call.id) == "awaiting_approval"


def test_long_arguments_cannot_be_approved_from_the_list(page, stack):
    call = waiting_write(stack, stack.agent(), value="ab" * 50_000 + "rm -rf" + "ab" * 50_000)
    page.goto("/")
    expect(button(card_of(page, call), "Deny")).to_be_visible()
    assert button(page, "Approve").count() == 0
    page.get_by_role("link", name="Open the call").click()
    page.get_by_role("link", name="Show them all").click()
    expect(page.locator(".value")).to_contain_text("rm -rf")


def test_an_uncertain_write_is_reconciled(page, stack):
    page.goto("/")
    call = uncertain_write(stack, stack.agent())
    page.get_by_role("link", name="Reconcile").click()
    page.get_by_label("What you checked").fill(MARKUP)
    button(page, "It happened").click()
    expect(page.locator(".timeline")).to_contain_text(MARKUP)
    assert state_of(stack, call) == "reconciled_succeeded"


def test_a_contract_change_is_shown_and_markup_stays_text(page, stack):
    agent = stack.agent()
    change_tools(stack, agent, {"count": {"description": MARKUP}, MARKUP: {}})
    page.goto("/plugins")
    page.get_by_role("link", name="fx").click()
    expect(page.locator(".removed")).to_contain_text("Counts its calls in this process.")
    expect(page.locator(".added", has_text="<b class=planted>")).to_have_count(2)
    expect(page.locator(".command")).to_contain_text("gatepost plugin accept fx")

    change_tools(stack, agent, {"count": {"description": MARKUP}}, accept=True)
    page.reload()
    expect(page.locator(".list").get_by_text(MARKUP)).to_have_count(2)

    call = waiting_write(stack, agent, value=f"{MARKUP}\u202e", **{MARKUP: 1})
    page.goto("/")
    expect(card_of(page, call)).to_contain_text("<b class=planted>\\u202e")
    button(page, "Approve").click()
    wait_until(lambda: state_of(stack, call.id) == "succeeded")
    page.get_by_role("link", name="fx__write").click()
    expect(page.locator("section", has_text="Result").locator(".value")).to_contain_text("<b class=planted>")


def test_a_permission_is_set_without_losing_ones_place(page, stack):
    page.goto("/plugins/laptop/fx")
    deny = button(page.get_by_role("group", name="Permission for typed"), "Deny")
    deny.scroll_into_view_if_needed()
    place = deny.bounding_box()
    deny.press("Enter")
    expect(deny).to_have_attribute("aria-pressed", "true")
    expect(deny).to_be_focused()
    assert deny.bounding_box() == place and stack.agent().call("fx__typed", n=1).state == "failed_before_dispatch"


def test_a_refused_form_keeps_what_was_typed_and_a_new_token_works(page, stack):
    page.goto("/")
    button(page, "More").click()
    page.get_by_role("link", name="Tokens").click()
    page.get_by_label("Tools").fill("fx__echo, fx__blob")
    page.get_by_label("Agent's name").fill("my agent")
    button(page, "Make the token").click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be a name")
    page.get_by_label("Agent's name").fill("my-agent")
    button(page, "Make the token").click()
    token = page.locator(".issued pre").first.inner_text()
    assert sorted(Agent(stack.url, token).tools()) == ["fx__blob", "fx__echo"]


def test_a_device_is_revoked(page, stack):
    stack.add_device("spare")
    page.goto("/devices")
    page.get_by_role("list", name="spare").get_by_text("Revoke", exact=True).click()
    button(page, "Revoke spare").click()
    expect(page.get_by_role("list", name="spare")).to_contain_text("Revoked")
    assert {one["name"]: one["revoked"] for one in stack.ask(ListDevices())} == {"laptop": False, "spare": True}


def test_a_previewer_that_runs_scripts_leaves_the_link_and_an_ended_sign_in_loses_its_page(browser, stack):  # noqa: F811
    link, previewer = new_link(stack), browser.new_page()
    previewer.goto(link, wait_until="networkidle")
    previewer.close()
    page = open_console(browser, link)
    stack.ask(EndSignIn(stack.ask(ListSignIns())[0]["id"]))
    waiting_write(stack, stack.agent(), value="too late")
    expect(page.get_by_role("heading", name="Sign in to continue")).to_be_visible()
    page.close()


def test_a_server_on_another_port_gets_nothing_that_opens_the_console(page, stack):
    received = []

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            received.append(self.headers)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(
                f'<a href="{stack.url}/devices">go</a><iframe src="{stack.url}/devices"></iframe>'.encode()
            )

    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        other = page.context.new_page()
        other.goto(f"http://127.0.0.1:{server.server_port}/")
        assert other.evaluate("[localStorage.length, document.cookie]") == [0, ""]
        assert not other.frames[1].url.startswith(stack.url)
        replayed = httpx.get(f"{stack.url}/devices", headers={"Cookie": received[0]["Cookie"]}, trust_env=False)
        assert "<body data-shell>" in replayed.text and "laptop" not in replayed.text

        other.goto(f"http://localhost:{server.server_port}/")  # Another site, as an OAuth client's page is.
        other.get_by_role("link").click()
        expect(other.get_by_role("heading", name="laptop")).to_be_visible()
        other.close()
        server.shutdown()
