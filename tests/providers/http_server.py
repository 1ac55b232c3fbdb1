"""The official SDK's Streamable HTTP server, behind a bearer token: `http_server.py FD json|events legacy|any`."""

import os
import socket
import sys
from typing import Annotated

import anyio
import anyio.lowlevel
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from pydantic import Field

TOKEN = "Bearer canary-token-0123"

server = MCPServer("remote", version="4.5.6", log_level="ERROR")


@server.tool()
async def greet(name: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Name"})], ctx: Context) -> str:
    await ctx.report_progress(1, 2)
    return f"Hello {name}, with {TOKEN}"


@server.tool()
def blob(size: int) -> str:
    return "x" * size


@server.tool()
async def crash() -> str:
    await anyio.lowlevel.checkpoint()
    os._exit(3)


def main(descriptor, style, era):
    inner = server.streamable_http_app(json_response=style == "json")

    async def app(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        status = 401 if headers.get(b"authorization") != TOKEN.encode() else None
        if era == "legacy" and b"mcp-method" in headers:
            status = status or 400
        if scope["type"] != "http" or not status:
            return await inner(scope, receive, send)
        await send({"type": "http.response.start", "status": status})
        return await send({"type": "http.response.body"})

    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([socket.socket(fileno=int(descriptor))])


if __name__ == "__main__":
    main(*sys.argv[1:])
