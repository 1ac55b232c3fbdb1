"""Feishu's messages, from the long connection to a reply."""

import json

from gatepost.protocol.requests.tokens import CreateApprover
from tests.inbound.steps import add_feishu, follow, routed_agent
from tests.support.agent import Agent
from tests.support.stack import wait_until


def test_a_message_becomes_work_and_an_approved_reply_is_sent_once(stack, feishu):
    add_feishu(stack.device, feishu)
    worker = routed_agent(stack, "chat")
    approver = Agent(stack.url, stack.ask(CreateApprover("policy", "worker"))["token"])
    asked = feishu.say("几点了?")

    claim = worker.http("POST", "/v1/claims", {"wait": 45}).body
    message = claim["messages"][-1]["content"]["payload"]
    assert (message["message_id"], message["text"]) == (asked, "几点了?")
    reply = {"tool": "chat__reply", "arguments": {"message_id": asked, "text": "Noon."}}
    reply |= {"tools_digest": claim["tools_digest"], "fence": claim["fence"]}
    call = worker.http("POST", f"/v1/sessions/{claim['session']}/calls", reply).body
    assert call["state"] == "awaiting_approval" and not feishu.sent

    (waiting,) = approver.http("GET", "/v1/approvals").body
    decision = {"decision": "approve", "digest": waiting["digest"]}
    assert approver.http("POST", f"/v1/approvals/{waiting['id']}", decision).status == 200
    resumed = worker.http("POST", "/v1/claims", {"wait": 45}).body
    assert [(m["role"], m.get("state")) for m in resumed["messages"]] == [("event", None), ("tool", "succeeded")]
    assert worker.http("POST", f"/v1/claims/{resumed['id']}/complete", {"fence": resumed["fence"]}).status == 200

    (sent,) = feishu.sent
    assert (sent["parent_id"], json.loads(sent["body"]["content"])) == (asked, {"text": "Noon."})
    feishu.say("Noon.", sender=(feishu.bot_open_id, "app"))
    wait_until(lambda: not feishu.unacknowledged)
    last = feishu.say("Thanks")
    assert [event["id"] for event in follow(worker, last)] == [asked, last]


def test_a_message_that_comes_again_is_one_event(stack, feishu):
    add_feishu(stack.device, feishu)
    worker = routed_agent(stack, "chat")
    stack.runner.stop()
    first = feishu.say("Hello")
    (frames,) = feishu.unacknowledged.values()
    feishu.unacknowledged |= {"twin": frames}  # So that it comes twice at once, when the plugin connects.
    stack.runner.start()
    wait_until(lambda: len(feishu.acks) >= 2)
    follow(worker, first)
    stack.runner.restart()
    wait_until(lambda: len(feishu.acks) >= 3)
    del feishu.unacknowledged["twin"]
    feishu.announce(feishu.messages[0])
    wait_until(lambda: not feishu.unacknowledged)
    last = feishu.say("Again")
    assert [event["id"] for event in follow(worker, last)] == [first, last]
