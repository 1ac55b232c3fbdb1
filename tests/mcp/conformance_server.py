"""The tools that the official conformance suite calls by name, on the fixture server's plumbing."""

import base64
import io
import sys
import time
import wave
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))

from fixture_server import READ, TOOLS, main, text, tool

_, change_tools, _ = TOOLS["change_tools"]
for name in set(TOOLS) - {"echo"}:
    del TOOLS[name]

IMAGE = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()}
RESOURCE = {"type": "resource", "resource": {"uri": "test://note", "mimeType": "text/plain", "text": "A note."}}
FORM = {
    "method": "elicitation/create",
    "params": {"message": "?", "requestedSchema": {"type": "object", "properties": {}}},
}
PROMPT = [{"role": "user", "content": {"type": "text", "text": "?"}}]
SAMPLE = {"method": "sampling/createMessage", "params": {"messages": PROMPT, "maxTokens": 9}}
ROOTS = {"method": "roots/list", "params": {}}
WIDE_SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "$defs": {"address": {"$anchor": "addressDef", "type": "object"}},
    "properties": {"address": {"$ref": "#/$defs/address"}},
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}


def add(name, run, **options):
    def named(call, **_):
        return run(call)

    named.__name__, named.__doc__ = name, "For the conformance suite."
    tool(READ, **options)(named)


def giving(result):
    return lambda _: result


def asking(*rounds, stateful=False):
    """Each round is `{key: request}`, and is asked until all of its keys are answered."""

    def run(call):
        number = int(call.params.get("requestState") or 0)
        if rounds[number].keys() <= call.params.get("inputResponses", {}).keys():
            number += 1
        if number == len(rounds):
            return text("state-ok")
        state = {"requestState": str(number)} if stateful else {}
        return {"resultType": "input_required", "inputRequests": rounds[number], **state}

    return run


def ask_what_is_declared(call):
    declared = call.meta["io.modelcontextprotocol/clientCapabilities"]
    return asking({key: ask for key, ask in {"elicitation": FORM, "sampling": SAMPLE}.items() if key in declared})(call)


def make_progress(call):
    for done in (0, 50, 100):
        call.progress(done, 100, "working")
        time.sleep(0.05)
    return text("done")


def toggle_echo(call):
    return change_tools(call, {"echo": None if call.server.changes.get("echo", {}) is not None else {}})


def silence():
    with wave.open(sound := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 1, 8000, 0, "NONE", ""))
    return {"type": "audio", "mimeType": "audio/wav", "data": base64.b64encode(sound.getvalue()).decode()}


add("test_simple_text", giving(text("Some text.")))
add("test_image_content", giving({"content": [IMAGE]}))
add("test_audio_content", giving({"content": [silence()]}))
add("test_embedded_resource", giving({"content": [RESOURCE]}))
add("test_multiple_content_types", giving({"content": [*text("Three kinds.")["content"], IMAGE, RESOURCE]}))
add("test_error_handling", giving(text("It failed, as it should.", isError=True)))
add("test_logging_tool", giving(text("Nothing was logged.")))
add("test_tool_with_progress", make_progress, slow=True)
add("test_trigger_tool_change", toggle_echo)
add("json_schema_2020_12_tool", giving(text("Valid.")), schema=WIDE_SCHEMA)
add(
    "test_headers",
    giving(text("Mirrored.")),
    schema={"properties": {"region": {"type": "string", "x-mcp-header": "Region"}}},
)
add("test_missing_capability", asking({"sample": SAMPLE}))
add("test_streaming_elicitation", asking({"user_name": FORM}))
add("test_input_required_result_elicitation", asking({"user_name": FORM}))
add("test_input_required_result_sampling", asking({"capital_question": SAMPLE}))
add("test_input_required_result_list_roots", asking({"client_roots": ROOTS}))
add("test_input_required_result_request_state", asking({"confirm": FORM}, stateful=True))
add("test_input_required_result_tampered_state", asking({"confirm": FORM}, stateful=True))
add("test_input_required_result_multi_round", asking({"step1": FORM}, {"step2": FORM}, stateful=True))
add("test_input_required_result_capabilities", ask_what_is_declared)
add(
    "test_input_required_result_multiple_inputs",
    asking({"user_name": FORM, "greeting": SAMPLE, "client_roots": ROOTS}, stateful=True),
)

main()
