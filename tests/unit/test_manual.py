"""The manual's tables are drawn from the code. `python -m tests.unit.test_manual` prints them."""

import re
from pathlib import Path

import msgspec

from gatepost.daemon.settings import Settings
from gatepost.protocol.errors import Code
from gatepost.protocol.states import NEXT

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def error_rows():
    return "\n".join(f"| `{code}` | {code.status} | `{code.retry}` | {code.meaning} | {code.remedy} |" for code in Code)


def state_diagram():
    arrows = dict.fromkeys(f"    {state} --> {then}" for (state, _), then in NEXT.items() if state is not then)
    return "\n".join(["stateDiagram-v2", *arrows])


def test_the_errors_page_is_the_catalogue():
    assert error_rows() in (ROOT / "docs/errors.md").read_text()


def test_the_state_diagram_is_the_table():
    assert state_diagram() in (ROOT / "docs/writes.md").read_text()


def test_the_settings_page_has_every_setting_with_its_default():
    rows = re.findall(r"^\| `(\w+)` \|(?: `(.*?)`)? \|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    defaults = msgspec.structs.asdict(Settings())
    assert dict(rows) == {name: "" if value is None else str(value).lower() for name, value in defaults.items()}


def test_every_link_leads_to_a_page_and_heading_and_the_readme_lists_every_page():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (
                    page.name,
                    anchor,
                )
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])


if __name__ == "__main__":
    print(error_rows(), state_diagram(), sep="\n\n")
