"""The gateways that Gatepost is measured against, each in its fastest set-up. None signs or journals a call."""

import os
import secrets
import shlex
import subprocess
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from urllib.parse import quote

import httpx
import psutil
from psycopg.conninfo import conninfo_to_dict

from tests.support.postgres import running_postgres

from .installation import MCP_PROXY, NODE, PYTHON, REDIS, program
from .load import Target
from .processes import ECHO_SERVER, family, free_port, running

_ECHO = [str(PYTHON), str(ECHO_SERVER)]
_ADMIN = "admin@example.com"
_SECRETS = (
    "JWT_SECRET_KEY AUTH_ENCRYPTION_SECRET CSRF_SECRET_KEY BASIC_AUTH_PASSWORD PLATFORM_ADMIN_PASSWORD "
    "DEFAULT_USER_PASSWORD"
)
_ON = "AUTH_REQUIRED AUDIT_TRAIL_ENABLED USE_STATEFUL_SESSIONS JSON_RESPONSE_ENABLED DISABLE_ACCESS_LOG"
_OFF = (
    "COMPRESSION_ENABLED RATE_LIMITING_ENABLED OTEL_ENABLE_OBSERVABILITY OBSERVABILITY_ENABLED PLUGINS_ENABLED "
    "MCPGATEWAY_UI_ENABLED MCPGATEWAY_ADMIN_API_ENABLED MCPGATEWAY_CATALOG_ENABLED MCPGATEWAY_A2A_ENABLED "
    "MCPGATEWAY_CATALOG_AUTO_HEALTH_CHECK LLMCHAT_ENABLED DCR_ENABLED"
)


@dataclass(frozen=True)
class Peer:
    target: Target
    pids: Callable[[], list[int]]


@contextmanager
def fastmcp(folder):
    port = free_port()
    environment = {
        **os.environ,
        "FASTMCP_HOME": str(folder),
        "FASTMCP_CHECK_FOR_UPDATES": "off",
        "FASTMCP_TELEMETRY_MODE": "off",
        "FASTMCP_LOG_LEVEL": "WARNING",
    }
    command = [program("fastmcp", "python"), "-P", ECHO_SERVER.with_name("fastmcp_peer.py"), port, *_ECHO]
    with running(command, folder / "fastmcp.log", port=port, env=environment) as process:
        yield Peer(Target(f"http://127.0.0.1:{port}/mcp"), lambda: family(process))


@contextmanager
def mcp_proxy(folder):
    port = free_port()
    command = [NODE, MCP_PROXY, "--host", "127.0.0.1", "--port", port, "--server", "stream"]
    command += ["--no-eventStore", "--no-modern", "--", *_ECHO]
    with running(command, folder / "mcp-proxy.log", port=port, env={**os.environ, "NODE_ENV": "production"}) as process:
        yield Peer(Target(f"http://127.0.0.1:{port}/mcp"), lambda: family(process))


def contextforge_for_one(folder):
    """Its own stdio bridge is the quickest, but crosses the replies of concurrent callers."""
    return _contextforge(folder, _own_bridge, 1, {"CACHE_TYPE": "memory"})


def contextforge_for_many(folder):
    return _contextforge(folder, mcp_proxy, 2, {"CACHE_TYPE": "redis", "MCPGATEWAY_SESSION_AFFINITY_ENABLED": "true"})


@contextmanager
def _own_bridge(folder):
    port = free_port()
    command = [program("contextforge", "python"), "-P", "-m", "mcpgateway.translate", "--stdio", shlex.join(_ECHO)]
    command += ["--expose-streamable-http", "--jsonResponse", "--host", "127.0.0.1", "--port", port]
    environment = {**os.environ, **_new_secrets()}
    with running([*command, "--logLevel", "warning"], folder / "bridge.log", port=port, env=environment) as process:
        yield Peer(Target(f"http://127.0.0.1:{port}/mcp"), lambda: family(process))


@contextmanager
def _contextforge(folder, open_bridge, workers, settings):
    with ExitStack() as stack:
        database = conninfo_to_dict(stack.enter_context(running_postgres()).dsn)
        redis_port = free_port()
        redis = [REDIS, "--bind", "127.0.0.1", "--port", redis_port, "--save", ""]
        stack.enter_context(running(redis, folder / "redis.log", port=redis_port))
        bridge = stack.enter_context(open_bridge(folder))
        port = free_port()
        environment = {
            **os.environ,
            **_new_secrets(),
            **dict.fromkeys(_ON.split(), "true"),
            **dict.fromkeys(_OFF.split(), "false"),
            "HOST": "127.0.0.1",
            "PORT": str(port),
            "ENVIRONMENT": "production",
            "LOG_LEVEL": "WARNING",
            "TMPDIR": str(folder),
            "DATABASE_URL": f"postgresql+psycopg://{database['user']}:{quote(database['password'])}@/postgres",
            "PGHOST": database["host"],
            "DB_POOL_SIZE": str(80 // workers),
            "REDIS_URL": f"redis://127.0.0.1:{redis_port}/0",
            "PLATFORM_ADMIN_EMAIL": _ADMIN,
            "MCP_CLIENT_CONNECT_MODE": "legacy",
            "TOOL_RATE_LIMIT": str(10**8),
            "TOOL_CONCURRENT_LIMIT": "1000",
            "SSRF_ALLOW_LOCALHOST": "true",  # Its setting for an upstream on the same machine, as our bridge is.
            **settings,
        }
        command = [program("contextforge", "gunicorn"), "--worker-class", "uvicorn.workers.UvicornWorker"]
        command += ["--workers", workers, "--bind", f"127.0.0.1:{port}", "--timeout", 600, "--graceful-timeout", 5]
        command += ["--keep-alive", 75, "--log-level", "warning", "--no-control-socket", "mcpgateway.main:app"]
        stack.enter_context(running(command, folder / "contextforge.log", port=port, env=environment))
        target = _register(f"http://127.0.0.1:{port}", bridge.target.url, environment, folder)
        yield Peer(target, lambda: family(psutil.Process())[1:])  # With its bridge, PostgreSQL and Redis.


def _new_secrets():
    return {name: f"Aa1-{secrets.token_urlsafe(48)}" for name in _SECRETS.split()}


def _register(url, upstream, environment, folder):
    mint = [program("contextforge", "python"), "-P", "-m", "mcpgateway.utils.create_jwt_token", "--username", _ADMIN]
    mint += ["--admin", "--exp", "600", "--secret", environment["JWT_SECRET_KEY"]]
    minted = subprocess.run(mint, env=environment, cwd=folder, capture_output=True, text=True, check=True)
    headers = {"Authorization": f"Bearer {minted.stdout.split()[-1]}"}
    with httpx.Client(base_url=url, headers=headers, timeout=300, trust_env=False) as api:
        api.post("/gateways", json={"name": "s", "url": upstream, "transport": "STREAMABLEHTTP"}).raise_for_status()
        tools = [tool["id"] for tool in api.get("/tools").raise_for_status().json()]
        server = api.post("/servers", json={"server": {"name": "bench", "associated_tools": tools}}).raise_for_status()
    return Target(f"{url}/servers/{server.json()['id']}/mcp", "s-echo", headers)
