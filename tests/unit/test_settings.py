import re

import pytest

from gatepost.daemon.settings import load_settings
from gatepost.protocol.errors import Refusal


def test_flags_come_before_the_environment_and_that_before_the_file(tmp_path):
    (tmp_path / "gatepost.toml").write_bytes(b"\xef\xbb\xbfport = 1\r\nwork_tries = 1\r\nchannel = 'dev'\r\n")
    environ = {"GATEPOST_HOME": str(tmp_path), "GATEPOST_PORT": "2", "GATEPOST_WORK_TRIES": "2", "GATEPOST_URL": "x"}
    home, settings = load_settings(environ, {"port": 3, "host": None})
    assert (settings.port, settings.work_tries, settings.host) == (3, 2, "127.0.0.1")
    assert home.hub == tmp_path.resolve() / "dev/hub"


def test_a_path_in_the_file_means_the_same_from_any_folder(tmp_path, monkeypatch):
    (tmp_path / "gatepost.toml").write_text("keys = 'keys'\ntls_cert = '~/cert.pem'")
    monkeypatch.setenv("HOME", "/home/ada")
    monkeypatch.chdir("/usr")
    home, settings = load_settings({"GATEPOST_HOME": str(tmp_path)}, {"tls_key": "key.pem"})
    assert settings.keys == str(home.root / "keys")
    assert (settings.tls_cert, settings.tls_key) == ("/home/ada/cert.pem", "/usr/key.pem")


@pytest.mark.parametrize(
    ("file", "environ", "words"),
    [
        ("prot = 1", {}, "prot in .*gatepost.toml is not a setting"),
        ("port = ", {}, "gatepost.toml cannot be read"),
        ("", {"GATEPOST_APROVAL_WAIT": "1"}, "GATEPOST_APROVAL_WAIT is not a setting"),
        ("", {"GATEPOST_PORT": "70000"}, "GATEPOST_PORT has a bad value"),
        ("", {"GATEPOST_CHANNEL": "../x"}, "GATEPOST_CHANNEL has a bad value.*Choose from dev, beta, rc, stable"),
        ("", {"GATEPOST_BEHIND_PROXY": "yes"}, "true or false"),
        ("approval_lapse = '30m'", {}, "plain number. The default is 900"),
        ("[hub]\nport = 1", {}, "has no sections"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, file, environ, words):
    (tmp_path / "gatepost.toml").write_text(file)
    with pytest.raises(Refusal) as caught:
        load_settings({"GATEPOST_HOME": str(tmp_path), **environ}, {})
    assert re.search(words, f"{caught.value.message} {caught.value.remedy}")
