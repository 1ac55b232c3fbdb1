import re
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
import segno
import trustme

from gatepost.protocol.errors import Refusal
from gatepost.protocol.requests.console import ListSignIns, MakeSignInLink
from gatepost.protocol.requests.devices import RevokeDevice
from gatepost.protocol.requests.tokens import CreateApprover, RevokeApprover, RevokeToken
from tests.support.console import Visitor, new_link


def works(link):
    try:
        return Visitor(link).get("/").status_code == 200
    except httpx.HTTPStatusError as error:
        assert error.response.status_code == 401
        return False


def test_the_command_prints_the_link_and_its_qr_code(module_stack):
    *picture, _, link = module_stack.run("console").stdout.splitlines()
    rows = [[int(cell in dark) for cell in line] for line in picture for dark in ("▀█", "▄█")]
    expected = [list(row) for row in segno.make_qr(link.strip(), error="l").matrix_iter(border=2)]
    assert rows[: len(expected)] == expected
    assert works(link.strip())


def test_a_link_works_once_however_many_race_for_it(module_stack):
    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(works, [new_link(module_stack)] * 6)) == 1


def test_a_link_is_no_cookie_and_a_cookie_is_no_link(module_stack):
    visitor, link = Visitor(new_link(module_stack)), new_link(module_stack)
    ((name, secret),) = visitor.http.cookies.items()
    assert not works(f"{module_stack.url}/sign-in#{secret}")
    headers = {"Cookie": f"{name}={link.partition('#')[2]}", "Gatepost-Page-Key": visitor.key}
    assert visitor.http.get("/", headers=headers).status_code == 401


def test_a_link_lasts_minutes_and_a_sign_in_30_days(module_stack):
    def age(interval):
        module_stack.sql(
            "UPDATE sign_ins SET expires_at = expires_at - %s::interval WHERE owner = %s", interval, module_stack.owner
        )

    visitor, first, second = Visitor(new_link(module_stack)), new_link(module_stack), new_link(module_stack)
    age("8 min")
    assert works(first)
    age("2 min")
    assert not works(second)
    age("29 days 23 hours")
    assert visitor.get("/").status_code == 200
    age("1 hour")
    assert visitor.get("/").status_code == 401


def test_a_sign_in_is_listed_and_ended_from_the_terminal(module_stack):
    visitor = Visitor(module_stack.device.cli("console")["url"])
    newest = module_stack.cli("console", "list")[0]
    assert newest["device"] == "laptop"
    module_stack.cli("console", "end", newest["id"])
    assert visitor.get("/").status_code == 401


def test_an_approvers_sign_in_ends_with_the_approver_or_its_token(module_stack):
    stack = module_stack
    stack.token("bot")
    stack.ask(CreateApprover("day"))
    stack.ask(CreateApprover("night", "bot"))
    visitors = [Visitor(new_link(stack, name)) for name in ("day", "night")]
    assert [visitor.get("/").status_code for visitor in visitors] == [200, 200]
    stack.ask(RevokeApprover("day"))
    stack.ask(CreateApprover("day"))
    stack.ask(RevokeToken("bot"))
    assert [visitor.get("/").status_code for visitor in visitors] == [401, 401]


def test_a_devices_sign_ins_end_with_its_generation(module_stack):
    spare = module_stack.add_device("spare")
    visitor, unused = Visitor(new_link(module_stack, device=spare)), new_link(module_stack, device=spare)
    module_stack.ask(RevokeDevice("spare"))
    again = module_stack.add_device("spare", owner_commands=False)
    assert visitor.get("/").status_code == 401 and not works(unused)
    assert "spare" not in [one["device"] for one in module_stack.ask(ListSignIns())]
    with pytest.raises(Refusal) as refused:
        new_link(module_stack, device=again)
    assert refused.value.code == "not_permitted"


@pytest.mark.parametrize(
    ("path", "form", "status", "cause"),
    [
        ("/calls?state=nonsense", None, 400, "nonsense"),
        ("/calls?tool=%00", None, 400, "NUL"),
        ("/calls/%00", None, 400, "NUL"),
        (f"/static/{'x' * 300}", None, 404, "no such file"),
        ("/events/99999999999999999999", None, 400, "number"),
        ("/plugins/laptop/<b>", None, 404, "&lt;b&gt;"),
        ("/tokens", {"name": "two words", "tools": "*"}, 400, "cannot be a name"),
        ("/tokens", {"name": "none", "tools": " , "}, 400, "tools"),
        ("/tokens", {"name": "x" * 300_000}, 413, "262,144 bytes"),
        ("/calls/0/decide", {"decision": "approve"}, 400, "digest"),
        ("/calls/0/decide", {"decision": "maybe", "digest": "0"}, 400, "approve or deny"),
    ],
)
def test_bad_input_is_refused_with_its_cause(module_stack, path, form, status, cause):
    visitor = Visitor(new_link(module_stack))
    response = visitor.get(path) if form is None else visitor.post(path, **form)
    assert response.status_code == status and cause in response.text


def test_every_command_shown_names_the_hubs_channel_and_runs_as_shown(make_stack):
    stack = make_stack(env={"GATEPOST_CHANNEL": "beta"})
    stack.runner.stop()
    visitor = Visitor(new_link(stack))
    pages = "".join(visitor.get(path).text for path in ("/devices", "/plugins", "/tokens", "/events", "/sign-ins"))
    shown = re.findall(r"<(?:pre|code)>gatepost ([^<]+)", pages)
    assert len(shown) > 5 and all(command.startswith("--channel beta ") for command in shown)
    assert stack.host.cli(*shown[-1].split(), env={"GATEPOST_CHANNEL": ""})["url"].startswith(stack.url)


def test_at_a_public_name_the_cookie_shows_pages_and_a_held_page_does_not_delay_shutdown(machines, postgres):
    host, authority, public = machines(), trustme.CA(), "https://hub.example.com"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := host.folder / "hub.pem")
    authority.configure_trust(trust := ssl.create_default_context())
    flags = ("--database", postgres.new_database(), "--tls-cert", pem, "--tls-key", pem, "--public-url", public)
    hub = host.start("hub", *flags, env={"GATEPOST_DRAIN_SECONDS": "300"})
    (port,) = (one.laddr.port for one in psutil.Process(hub.pid).net_connections("tcp") if one.status == "LISTEN")
    local = f"https://127.0.0.1:{port}"
    link = host.ask("hub", MakeSignInLink())["url"].replace(public, local)

    with httpx.Client(base_url=local, verify=trust, trust_env=False, timeout=60) as http:
        form = {"link": link.partition("#")[2]}
        assert http.post("/sign-in", data=form, headers={"Origin": local}).status_code == 403
        cookie = http.post("/sign-in", data=form, headers={"Origin": public}).headers["Set-Cookie"]
        assert cookie.startswith("__Host-") and all(part in cookie for part in ("Secure", "HttpOnly", "SameSite=Lax"))
        version = re.search(r'data-live="(\w+)"', http.get("/").text)[1]
        assert http.post("/devices").status_code == 401

        with ThreadPoolExecutor(1) as pool:
            held = pool.submit(http.get, f"/?seen={version}")
            with pytest.raises(TimeoutError):
                held.result(0.5)
            began = time.monotonic()
            hub.stop()
            assert held.result().status_code == 200 and time.monotonic() - began < 20
