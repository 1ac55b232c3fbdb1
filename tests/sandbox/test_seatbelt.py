"""The text of a macOS profile. Nothing here shows that `sandbox-exec` accepts or enforces it."""

import re

import pytest

from gatepost.daemon.runner.sandbox.seatbelt import Seatbelt
from gatepost.daemon.runner.sandbox.view import Access, View


@pytest.mark.parametrize("network", [False, True])
def test_a_profile_hides_the_state_inside_a_grant_and_holds_no_path(tmp_path, network):
    grant = tmp_path / 'a "folder") (allow default'
    state = grant / "local/state"
    view = View(network, [state])
    view.allow(grant, Access.WRITE)

    _, _, profile, *definitions = Seatbelt().confine(view, grant).around_provider
    paths = dict(word.split("=", 1) for word in definitions[1::2])
    rules = [(rule, paths[name]) for rule, name in re.findall(r'\((.+) \(\w+ \(param "(\w+)"\)', profile)]
    reading = [(rule.split()[0], path) for rule, path in rules if "file-read" in rule]

    assert reading == [("allow", str(grant)), ("deny", str(state))]  # The last match wins.
    assert ("deny file-write-unlink", str(state.parent)) in rules
    assert "(deny default)" in profile and "(allow default" not in profile
    assert ("(remote ip)" in profile) == network
