import json
import random
from urllib.parse import quote

import pytest

from gatepost.daemon.runner.masking import Masker

SECRET = 'pä"ss/wo\\rd<1>'
PEM = "-----BEGIN KEY-----\nfirst-line-of-key\nsecond-line-of-key\n-----END KEY-----\n"


def streamed(masker, chunks):
    stream = masker.stream()
    return b"".join([*map(stream.feed, chunks), stream.flush()]), stream.masked


def test_keys_strings_and_numbers_are_masked_in_a_copy():
    value = {"a": [f"<{SECRET}>", 912345678, 7, None, True], SECRET: 1, "12345678": 2}
    before = json.dumps(value)
    masked, did = Masker([SECRET, "12345678"]).mask(value)
    assert did and json.dumps(value) == before
    assert masked == {"a": ["<[masked]>", "9[masked]", 7, None, True], "[masked]": 1, "[masked]#2": 2}


@pytest.mark.parametrize(
    "spell",
    [
        lambda text: json.dumps(text)[1:-1],
        lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
        lambda text: json.dumps(json.dumps(text)[1:-1])[1:-1],
        lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
        lambda text: quote(text, safe=""),
    ],
)
def test_an_escaped_secret_is_masked(spell):
    assert Masker([SECRET]).mask(f"({spell(SECRET)})") == ("([masked])", True)


def test_a_clean_value_and_a_short_secret_are_left_alone():
    value = {"text": "1234567"}
    assert not Masker(["1234567", ""])
    for masker in (Masker([]), Masker(["1234567"]), Masker([SECRET])):
        masked, did = masker.mask(value)
        assert masked is value and not did


def test_overlapping_secrets_leave_nothing():
    assert Masker(["abcdefgh", "efghijkl"]).mask("<abcdefghijkl>") == ("<[masked]>", True)


def test_the_token_of_an_authorization_value_is_masked_alone():
    assert Masker(["Bearer abcdefgh"]).mask("bad token abcdefgh") == ("bad token [masked]", True)


def test_a_secret_of_many_lines_is_masked_whole_and_behind_a_loggers_prefix():
    assert streamed(Masker([PEM]), [bytes([byte]) for byte in PEM.encode()]) == (b"[masked]", True)
    logged = "".join(f"INFO {line}\r\n" for line in PEM.splitlines()).encode()
    assert b"of-key" not in streamed(Masker([PEM]), [logged])[0]


def test_where_chunks_end_makes_no_difference():
    chance, secrets = random.Random(1), ["abcdefgh", "efghijkl", "abcdefgh-and-more", SECRET]
    masker = Masker(secrets)
    for _ in range(500):
        text = "".join(chance.choices([*secrets, "abcd", "ijkl", "-and", " ", "\n"], k=8)) + "."
        data = text.encode()
        cuts = sorted(chance.sample(range(len(data)), 6))
        chunks = [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        whole, did = masker.mask(text)
        assert streamed(masker, chunks) == (whole.encode(), did)
        assert not any(secret in whole for secret in secrets)


def test_a_stream_holds_back_only_what_could_become_a_secret():
    stream = Masker(["abcdefghijkl"]).stream()
    assert stream.feed(b"\xff ready\n") == b"\xff ready\n"
    assert stream.feed(b"key abcdefghij") == b"key "
    assert stream.flush() == b"[masked]"
