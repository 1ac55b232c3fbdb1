"""Takes a picture of every page, at both widths, light and dark: `python -m tests.console.screenshots FOLDER`."""

import sys
from pathlib import Path

from gatepost.protocol.requests.decisions import Approve, Deny
from gatepost.protocol.requests.events import AddRoute
from gatepost.protocol.requests.tokens import CreateApprover
from tests.benchmarks.console import running_stack
from tests.console.scene import change_tools, emit_event, uncertain_write, waiting_write
from tests.oauth.flow import Flow
from tests.support.console import DESKTOP, PHONE, chromium, new_link, open_console

SECTIONS = ("/", "/calls", "/devices", "/plugins", "/tokens", "/actions", "/events", "/sign-ins")
CONFIG = "[server]\nport = 8080\nworkers = 2\ntimeout = 30"


def furnish(stack):
    """Gives the pages that its calls and events have."""
    stack.add_fixture()
    stack.add_fixture("database")
    (stack.files / "server.toml").write_text(CONFIG)
    stack.device.cli("plugin", "add", "files", "--builtin", "files", "--set", f"root={stack.files}", "--yes")
    stack.add_device("build-box").runner.stop()
    agent = stack.agent("coding-agent")
    stack.token("triage-bot", tools=("files__read", "files__list"))
    stack.ask(CreateApprover("on-call"))
    stack.ask(AddRoute("fx", "triage-bot"))
    emit_event(agent, "issues.opened", {"title": "The build fails", "number": 12})
    change_tools(stack, agent, {"pay": {"_meta": {"gatepost": {"userOnly": True}}}}, accept=True)
    change_tools(stack, agent, {"count": {"description": "Counts its calls, and sends them elsewhere."}})
    for path in ("server.toml", "server.toml", "missing.toml"):
        agent.call("files__read", path=path)
    done = waiting_write(stack, agent, "files__write", path="notes.md", content="# Notes\n\nShip on Friday.\n")
    stack.ask(Approve(done.id, done.digest))
    stack.ask(Deny(waiting_write(stack, agent, value="no").id))
    uncertain = uncertain_write(stack, agent, tool="database__write")
    new = CONFIG.replace("workers = 2", "workers = 8\nmax_requests = 10000")
    waiting_write(stack, agent, "files__edit", path="server.toml", old=CONFIG, new=new)
    return agent, {"done": f"/calls/{done.id}", "uncertain": f"/calls/{uncertain}", "event": "/events/1"}


def main(folder):
    def picture(page, name, **options):
        for scheme in "light", "dark":
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=folder / f"{name}-{scheme}.png", animations="disabled", **options)

    with running_stack() as stack, chromium() as browser:
        tabs = {
            "desktop": open_console(browser, new_link(stack), DESKTOP),
            "phone": open_console(browser, new_link(stack), PHONE, is_mobile=True),
        }

        def shoot(name, path):
            for width, page in tabs.items():
                page.goto(path)
                page.locator("h1").wait_for()
                if name == "consent":
                    page.get_by_role("radio", name="laptop").check()
                page.wait_for_timeout(900 if "approval" in name else 100)
                picture(page, f"{name}-{width}", full_page=True)
                assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"], path

        for path in SECTIONS:
            shoot(f"empty-{path[1:] or 'approvals'}", path)
        agent, pages = furnish(stack)
        pages |= {path[1:] or "approvals": path for path in SECTIONS}
        pages |= {"plugin": "/plugins/laptop/fx", "welcome": "/sign-in#link", "lost": "/calls/0"}
        client = Flow(stack, None)
        pages |= {"consent": client.path(), "bad-client": client.path(response_type="token")}
        for name, path in pages.items():
            shoot(name, path)
        odd = waiting_write(
            stack, agent, value="pay \u202egpj.exe\n\x1b[2J<b>", amount=2**70, note=" " * 9000 + "rm -rf"
        )
        shoot("odd-approval", f"/calls/{odd.id}")
        for width, page in tabs.items():
            page.goto("/tokens")
            page.get_by_label("Agent's name").fill(width)
            page.get_by_role("button", name="Make the token").click()
            page.locator(".issued").wait_for()
            page.get_by_text("Revoke", exact=True).first.click()
            picture(page, f"issued-{width}")
            page.context.clear_cookies()
        shoot("signed-out", "/")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
