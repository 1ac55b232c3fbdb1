import itertools
import os
import sys
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gatepost.daemon.builtin.files.changes import Changes
from gatepost.daemon.builtin.files.editing import replace_once
from gatepost.daemon.builtin.files.ledger import Ledger
from gatepost.daemon.builtin.files.root import Root
from tests.support.provider_driver import PATIENCE, Driver, state, text, until


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    base = tmp_path_factory.mktemp("files")
    for name in ("root", "root-outside", "data"):
        (base / name).mkdir()
    (base / "root-outside/secret").write_text("classified")
    with Driver.builtin("files", base / "data", {"root": str(base / "root")}) as driver:
        driver.root, driver.outside = base / "root", base / "root-outside"
        yield driver


@pytest.fixture
def here(files, tmp_path):
    folder = files.root / tmp_path.name
    folder.mkdir()
    return folder


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def every_tool(path, inside):
    yield from ((tool, {"path": path}) for tool in ("list", "read", "export"))
    yield "search", {"path": path, "query": "c"}
    yield "write", {"path": path, "content": "x"}
    yield "edit", {"path": path, "old": "classified", "new": "x"}
    if inside:
        yield "move", {"source": path, "destination": f"{inside}.moved"}
        yield "move", {"source": inside, "destination": f"{path}.new"}


def test_write_read_list_move_export(files, here):
    name = f"{here.name}/new/笔记.txt"
    assert files.value("write", {"path": name, "content": "héllo\r\n"}) == {"path": name}
    assert text(files.call("read", {"path": str(files.root / name)})) == "héllo\r\n"
    files.value("move", {"source": f"{here}/new", "destination": f"{here}/a/b"})
    entries = files.value("list", {"path": f"{here}/a/b"})["entries"]
    assert entries == [{"name": "笔记.txt", "type": "file", "size": 8}]
    assert files.value("export", {"path": f"{here}/a/b/笔记.txt"})["media_type"] == "text/plain"
    assert files.artifacts["file"] == "héllo\r\n".encode()
    assert here.name in [entry["name"] for entry in files.value("list")["entries"]]


def test_nothing_outside_the_root_is_reached(files, here):
    (here / "plain").write_text("plain")
    (here / "out").symlink_to(files.outside)
    (here / "leak").symlink_to(files.outside / "secret")
    (here / "dangling").symlink_to(files.outside / "made")
    (here / "loop").symlink_to("loop")
    escapes = ["../root-outside/secret", f"{files.outside}/secret", f"{here}/out/secret", f"{here}/out/../x", "a\0"]
    escapes.append("~/secret")
    calls = [call for path in [*escapes, f"{here}/loop/../out/secret"] for call in every_tool(path, f"{here}/plain")]
    calls += [call for link in ("leak", "dangling", "loop") for call in every_tool(f"{here}/{link}", None)]
    for tool, arguments in calls:
        assert state(files.call(tool, arguments)) == "not_started", (tool, arguments)
    assert files.value("search", {"path": str(here), "query": "classified"})["matches"] == []
    assert tree(files.outside) == {"secret": b"classified"}


def test_a_folder_swapped_for_a_link_leads_nowhere(files, here):
    (here / "real").mkdir()
    (here / "real/secret").write_text("harmless")
    (here / "link").symlink_to(files.outside)
    stop = threading.Event()

    def swap():
        while not stop.is_set():
            for name in ("real", "link"):
                os.rename(here / name, here / "door")
                os.rename(here / "door", here / name)

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        reads = [files.start_call("read", {"path": f"{here}/door/secret"}) for _ in range(1000)]
        assert "classified" not in {text(read.result(PATIENCE)["result"]) for read in reads}
    finally:
        stop.set()
        swapper.join()


def test_links_inside_the_root_work(files, here):
    (here / "target").write_text("one")
    (here / "alias").symlink_to("target")
    files.value("edit", {"path": f"{here}/alias", "old": "one", "new": "two"})
    files.value("move", {"source": f"{here}/alias", "destination": f"{here}/renamed"})
    assert (here / "renamed").is_symlink() and (here / "target").read_text() == "two"


def test_a_fifo_hangs_nothing(files, here):
    os.mkfifo(here / "pipe")
    for tool, arguments in every_tool(f"{here}/pipe", None):
        assert state(files.call(tool, arguments)) == "not_started", tool
    assert files.value("search", {"path": str(here), "query": "x"})["skipped"] == 1


def test_truncation_is_announced_and_can_be_continued(files, here):
    (here / "long").write_text("\ufeff" + "門" * 5)
    first = files.call("read", {"path": f"{here}/long", "limit": 10})["content"]
    assert first[0]["text"] == "門門" and "offset=9" in first[1]["text"]
    assert text(files.call("read", {"path": f"{here}/long", "offset": 9})) == "門門門"
    assert "inside a character" in text(files.call("read", {"path": f"{here}/long", "offset": 10}))
    assert text(files.call("read", {"path": f"{here}/long", "offset": 1 << 62})) == ""
    (here / "more").write_text("門\n門\n")
    assert [files.value("list", {"path": str(here), "limit": n})["truncated"] for n in (1, 2)] == [True, False]
    searches = [files.value("search", {"path": str(here), "query": "門", "limit": n}) for n in (2, 3)]
    assert [(len(found["matches"]), found["truncated"]) for found in searches] == [(2, True), (3, False)]


def test_search(files, here):
    (here / "a.py").write_bytes(b"\xef\xbb\xbfNeedle.*\r\n\r\nx needle.* needle.*\r\n" + b"y" * 999 + b"needle.*")
    (here / "b.bin").write_bytes(b"\xffneedle.*")
    found = files.value("search", {"path": str(here), "query": "needle.*", "ignore_case": True})
    assert [(match["line"], match["text"]) for match in found["matches"]] == [
        (1, "Needle.*"),
        (3, "x needle.* needle.*"),
        (4, "…" + "y" * 292 + "needle.*"),
    ]
    assert found["skipped"] == 1
    (here / "c").write_text("İİİİİİ\nΟΔΟΣ\nend")
    [match] = files.value("search", {"path": f"{here}/c", "query": "οδοσ", "ignore_case": True})["matches"]
    assert (match["line"], match["text"]) == (2, "ΟΔΟΣ")
    by_name = files.value("search", {"path": str(here), "query": "", "glob": "**/*.bin"})["matches"]
    assert [match["path"] for match in by_name] == [f"{here.name}/b.bin"]


@pytest.mark.parametrize(
    ("glob", "found"),
    [
        ("src/**/*.py", ["src/a.py", "src/sub/a.py", "src/sub/ba.py"]),
        ("**/src/**/a.py", ["src/a.py", "src/sub/a.py"]),
        ("**/sub/a.py", ["src/sub/a.py"]),
        ("./src/a.py", ["src/a.py"]),
    ],
)
def test_a_double_star_is_any_number_of_folders(files, here, glob, found):
    (here / "src/sub").mkdir(parents=True)
    for name in ("a.py", "src/a.py", "src/sub/a.py", "src/sub/ba.py"):
        (here / name).touch()
    matches = files.value("search", {"path": here.name, "query": "", "glob": glob})["matches"]
    assert [match["path"] for match in matches] == [f"{here.name}/{name}" for name in found]


def test_edit_keeps_line_endings_bom_and_mode(files, here):
    script = here / "script"
    script.write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\nthree\nfour")
    script.chmod(0o751)
    files.value("edit", {"path": str(script), "old": "one\ntwo", "new": "1\n2\n2.5"})
    assert script.read_bytes() == b"\xef\xbb\xbf1\r\n2\r\n2.5\r\nthree\nfour"
    assert script.stat().st_mode & 0o777 == 0o751


@settings(derandomize=True, database=None, deadline=None)
@given(*[st.text("ab\n", max_size=8)] * 4)
def test_an_edit_is_the_same_under_either_line_ending(before, old, after, new):
    original, edited = f"\n{before}{old}<{old}{after}", f"\n{before}{new}{after}"
    assert replace_once(original, f"{old}<{old}", new) == edited
    assert replace_once(original.replace("\n", "\r\n"), f"{old}<{old}", new) == edited.replace("\n", "\r\n")


def test_refusals_change_nothing_and_leave_the_key_free(files, here):
    (here / "a").write_text("aaa")
    (here / "latin").write_bytes(b"caf\xe9")
    (here / "locked").write_text("x")
    (here / "locked").chmod(0o444)
    with open(here / "huge", "wb") as huge:
        huge.truncate(17 << 20)
    before = tree(here)
    for tool, arguments, words in [
        ("edit", {"path": f"{here}/a", "old": "aa", "new": ""}, "more than once"),
        ("edit", {"path": f"{here}/a", "old": "z", "new": ""}, "not in the file"),
        ("edit", {"path": f"{here}/no/such", "old": "z", "new": ""}, "No such file"),
        ("edit", {"path": f"{here}/latin", "old": "c", "new": ""}, "not UTF-8"),
        ("export", {"path": f"{here}/huge"}, "16 MiB"),
        ("write", {"path": f"{here}/locked", "content": ""}, "read-only"),
        ("write", {"path": f"{here}/a/b", "content": ""}, "Not a directory"),
        ("write", {"path": ".", "content": ""}, "is a folder"),
        ("write", {"path": f"{here}/new/", "content": ""}, "names a folder"),
        ("move", {"source": f"{here}/a", "destination": f"{here}/new/"}, "names a folder"),
        ("write", {"path": "n" * 300, "content": ""}, "too long"),
        ("move", {"source": f"{here}/a", "destination": f"{here}/latin"}, "already exists"),
        ("move", {"source": ".", "destination": "elsewhere"}, "into itself"),
    ]:
        result = files.call(tool, arguments, "free")
        assert state(result) == "not_started" and words in text(result), result
    assert tree(here) == before
    files.value("write", {"path": f"{here}/a", "content": ""}, "free")


def test_reconciling_tells_the_outcome_and_bars_a_late_write(files, here):
    arguments = {"path": f"{here}/a", "content": "first"}
    files.value("write", arguments, "done")
    files.value("write", arguments | {"content": "second"})
    assert files.reconcile("write", arguments, "done") == "succeeded"
    assert files.reconcile("write", arguments, "late") == "failed"
    assert [state(files.call("write", arguments, key)) for key in ("done", "late")] == ["not_started"] * 2
    assert tree(here) == {"a": b"second"}


def test_concurrent_edits_lose_nothing(files, here):
    (here / "a").write_text("".join(f"<{n}>" for n in range(20)))
    edits = [files.start_call("edit", {"path": f"{here}/a", "old": f"<{n}>", "new": "."}) for n in range(20)]
    assert {state(edit.result(PATIENCE)["result"]) for edit in edits} == {"succeeded"}
    assert (here / "a").read_text() == "." * 20


def crashes(action, step):
    """Runs an action in a process that dies just before its `step`th call that may touch the disk."""
    if (child := os.fork()) == 0:
        calls = itertools.count()

        def trip(_frame, event, function):
            names = ("mkdir", "write", "fchmod", "fsync", "replace", "unlink", "execute")
            if event == "c_call" and function.__name__ in names and next(calls) == step:
                os._exit(9)

        try:
            sys.setprofile(trip)
            action()
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, 9)
    return code == 9


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("change", "after"),
    [
        (lambda changes: changes.replace("k", "a", lambda _: b"new"), {"a": b"new"}),
        (lambda changes: changes.replace("k", "d/b", lambda _: b"new"), {"a": b"old", "d/b": b"new"}),
        (lambda changes: changes.move("k", "a", "d/b"), {"d/b": b"old"}),
    ],
)
def test_a_crash_at_any_step_reconciles_truly(tmp_path, change, after):
    outcomes = []
    for step in itertools.count():
        data, root = tmp_path / str(step), tmp_path / str(step) / "root"
        root.mkdir(parents=True)
        (root / "a").write_bytes(b"old")
        changes = Changes(Root(str(root)), Ledger(data))
        if not crashes(lambda changes=changes: change(changes), step):
            break
        crashes(changes.recover, 4)  # Recovery dies too, between removing a draft and saying so.
        outcomes.append(changes.outcome("k"))
        assert tree(root) == {"succeeded": after, "failed": {"a": b"old"}}[outcomes[-1]]
    assert set(outcomes) == {"failed", "succeeded"}


def test_a_missing_root_is_named(tmp_path):
    with Driver.builtin("files", tmp_path, {"root": str(tmp_path / "absent")}) as files:
        assert files.process.wait(PATIENCE) == 1
        until(lambda: "absent, is not a folder" in files.log)
