"""FastMCP's proxy at its fastest: uvloop, one kept connection to the server, and JSON replies. PORT COMMAND..."""

import sys

import uvloop
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy


async def main(port, program, *arguments):
    async with Client(StdioTransport(program, list(arguments), keep_alive=True)) as backend:
        await create_proxy(backend).run_http_async(
            host="127.0.0.1",
            port=int(port),
            json_response=True,
            show_banner=False,
            log_level="warning",
            uvicorn_config={"access_log": False},
        )


uvloop.run(main(*sys.argv[1:]))
