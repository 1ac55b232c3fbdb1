"""Uses the Feishu mock through the vendor's own SDK. Run by the Python that has lark-oapi."""

import json
import sys

import lark_oapi as lark
from lark_oapi.api.im import v1

url, app_id, app_secret = sys.argv[1:]
im = lark.Client.builder().app_id(app_id).app_secret(app_secret).domain(url).build().im.v1


def answer(event):
    chat = im.chat.list(v1.ListChatRequest.builder().build()).data.items[0]
    listing = v1.ListMessageRequest.builder().container_id_type("chat").container_id(chat.chat_id).build()
    heard = im.message.list(listing).data.items[0]
    assert heard.body.content == event.event.message.content
    reply = v1.ReplyMessageRequestBody.builder().msg_type("text").content(heard.body.content).uuid("one").build()
    for _ in range(2):
        request = v1.ReplyMessageRequest.builder().message_id(event.event.message.message_id).request_body(reply)
        assert im.message.reply(request.build()).success()
    content = json.dumps({"text": chat.name})
    body = v1.CreateMessageRequestBody.builder().receive_id(chat.chat_id).msg_type("text").content(content).build()
    request = v1.CreateMessageRequest.builder().receive_id_type("chat_id").request_body(body)
    assert im.message.create(request.build()).success()


handler = lark.EventDispatcherHandler.builder("", "").register_p2_im_message_receive_v1(answer).build()
lark.ws.Client(app_id, app_secret, event_handler=handler, domain=url).start()
