"""The official Python client, given only the URL, with its owner in real Chromium."""

from concurrent.futures import Future, ThreadPoolExecutor

import trio
from mcp import Client
from mcp.client.oauth import BrowserAuth

from gatepost.protocol.requests.tokens import ListTokens
from tests.support.console import PHONE, chromium, new_link, open_console
from tests.support.stack import PATIENCE


def test_it_signs_in_and_calls_a_tool(served):
    opened = Future()

    async def open_url(url):
        opened.set_result(url)

    async def use():
        with trio.fail_after(2 * PATIENCE):
            async with Client(
                f"{served.url}/mcp", auth=BrowserAuth("Trip <b>planner</b>", open_url=open_url)
            ) as client:
                tools = {tool.name for tool in (await client.list_tools()).tools}
                return tools, await client.call_tool("fx__echo", {"text": "hello"})

    with ThreadPoolExecutor(1) as pool, chromium() as browser:
        using = pool.submit(trio.run, use)
        page = open_console(browser, new_link(served), PHONE)
        page.goto(opened.result(PATIENCE))
        page.get_by_role("heading", name="Connect Trip <b>planner</b>?").wait_for()
        laptop = page.get_by_role("group", name="laptop")
        laptop.get_by_role("radio").check()
        laptop.get_by_text("It gets these tools").click()
        laptop.get_by_label("fx__write").uncheck()
        laptop.get_by_label("every tool").check()
        assert laptop.get_by_label("fx__write").is_hidden()  # It would be given, though it is unticked.
        laptop.get_by_label("every tool").uncheck()
        page.get_by_role("button", name="Connect").click()
        tools, result = using.result()
        assert page.faults == []

    assert "fx__echo" in tools and "fx__write" not in tools and result.content[0].text == "hello"
    assert "trip-b-planner-b" in [token["name"] for token in served.ask(ListTokens())]
