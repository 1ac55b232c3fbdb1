"""The official conformance suite, through the whole path to a provider."""

import json
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from tests.mcp.clients import HERE
from tests.support import fixture_server, outside

ONLY_TOOLS = "Gatepost serves tools, and no resources, prompts or completions."
NO_LOGS = "A provider's logs stay on its device."
NO_REQUESTS = "A provider cannot send requests to the caller. It can ask through input_required."
NO_TASKS = "Tasks are an extension, which Gatepost does not offer."

BOTH = dict.fromkeys(
    [
        "completion-complete",
        "prompts-get-embedded-resource",
        "prompts-get-simple",
        "prompts-get-with-args",
        "prompts-get-with-image",
        "prompts-list",
        "resources-list",
        "resources-read-binary",
        "resources-read-text",
        "resources-templates-read",
    ],
    ONLY_TOOLS,
)
TASKS = [
    "capability-negotiation",
    "dispatch-and-envelope",
    "lifecycle",
    "mrtr-composition",
    "mrtr-input",
    "request-headers",
    "request-state-removal",
    "required-task-error",
    "wire-fields",
]
# A scenario, or one check of it after a colon. An entry that passes fails the test too.
EXPECTED_FAILURES = {
    "2025-11-25": BOTH
    | {
        "resources-subscribe": ONLY_TOOLS,
        "resources-unsubscribe": ONLY_TOOLS,
        "logging-set-level": NO_LOGS,
        "tools-call-with-logging": NO_LOGS,
        "tools-call-sampling": NO_REQUESTS,
        "tools-call-elicitation": NO_REQUESTS,
        "elicitation-sep1034-defaults": NO_REQUESTS,
        "elicitation-sep1330-enums": NO_REQUESTS,
    },
    "2026-07-28": BOTH
    | {
        "input-required-result-non-tool-request": ONLY_TOOLS,
        "caching:sep-2549-prompts-list-caching-hints": ONLY_TOOLS,
        "caching:sep-2549-resources-list-caching-hints": ONLY_TOOLS,
        "caching:sep-2549-resources-templates-list-caching-hints": ONLY_TOOLS,
    }
    | {f"tasks-{name}": NO_TASKS for name in TASKS},
}


@pytest.fixture(scope="module")
def url(module_stack):
    server = [sys.executable, "-IS", HERE / "conformance_server.py", "--era", "modern"]
    grants = ["--read", HERE, "--read", fixture_server.FOLDER]
    module_stack.device.cli("plugin", "add", "suite", "--yes", *grants, "--", *server)
    proxy = [outside.NODE, HERE / "token_proxy.mjs", str(urlsplit(module_stack.url).port), module_stack.token()]
    with subprocess.Popen(proxy, stdout=subprocess.PIPE) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/mcp/suite"
        finally:
            process.kill()


def run_suite(url, folder, *choice):
    """Each scenario that ran, with the ids and messages of its failed checks."""
    command = [outside.NODE, outside.npm_bin("conformance"), "server", "--url", url, "--output-dir", folder, *choice]
    subprocess.run(command, capture_output=True, timeout=150)
    return {
        file.parent.name.removeprefix("server-")[: -len("-2000-01-01T00-00-00-000Z")]: {
            check["id"]: check.get("errorMessage")
            for check in json.loads(file.read_text())
            if check["status"] == "FAILURE"
        }
        for file in sorted(folder.glob("*/checks.json"))
    }


@pytest.mark.parametrize(("revision", "scenarios"), [("2025-11-25", 33), ("2026-07-28", 50)])
def test_only_the_expected_scenarios_fail(url, tmp_path, revision, scenarios):
    expected, ran = EXPECTED_FAILURES[revision], run_suite(url, tmp_path, "--requirements", revision)
    for _ in range(3):
        if ran.get("server-stateless"):  # It gives some answers half a second, which a loaded machine can miss.
            ran = run_suite(url, tmp_path, "--scenario", "server-stateless", "--spec-version", revision)
    failed = {
        scenario if scenario in expected else f"{scenario}:{check}": why
        for scenario, checks in ran.items()
        for check, why in checks.items()
    }
    assert len(ran) == scenarios
    assert {name: why for name, why in failed.items() if name not in expected} == {}
    assert failed.keys() == expected.keys()
