import json
import os
import random
import shutil
import stat
import zipfile

import msgspec
import pytest
import trio

from gatepost.daemon.runner.bundles import Limits, Release, ReleaseCache, pack
from gatepost.protocol.errors import Code, Refusal
from tests.support.bundles import make_mcpb_folder, sha256_of, zip_mcpb
from tests.support.loopback_http import reply, serving
from tests.support.outside import NODE, npm_bin


@pytest.fixture
def refused(cache, tmp_path):
    async def refused(file, cause, code=Code.BUNDLE_INVALID, digest=None, into=cache):
        with pytest.raises(Refusal, match=cause) as caught:
            await into.install(file, digest or sha256_of(file))
        assert caught.value.code is code
        assert list((tmp_path / "cache").glob("*")) == []

    return refused


async def greeting(cache, release):
    evidence = await cache.verify(release)
    start = release.invocation(cache.folder_of(release), {"greeting": "你好"}, {})
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "greet"}}
    done = await trio.run_process(
        start.argv, env=os.environ | start.env, stdin=json.dumps(call).encode(), capture_stdout=True
    )
    evidence.check()
    return json.loads(done.stdout)["result"]["content"][0]["text"]


def edit(manifest, change):
    document = json.loads(manifest.read_text())
    change(document["archives"][0])
    manifest.write_text(json.dumps(document))


async def test_a_bundle_from_the_real_mcpb_tool_serves_a_call(cache, source, tmp_path):
    bundle = tmp_path / "greeter.mcpb"
    await trio.run_process([NODE, npm_bin("mcpb"), "pack", source, bundle], capture_stdout=True)
    release = await cache.install(bundle, sha256_of(bundle).upper())
    assert (release.name, release.version, release.digest) == ("greeter", "1.0.0", sha256_of(bundle))
    stored = msgspec.json.decode(msgspec.json.encode(release), type=Release)
    assert await greeting(cache, stored) == "你好, world"


async def test_a_packed_bundle_downloads_with_progress_and_serves_a_call(cache, source, tmp_path):
    manifest, digest = pack(source, tmp_path / "out")
    progress = []

    def answer(handler):
        if handler.path.startswith("/latest/"):
            return reply(handler, status=302, Location=handler.path.replace("latest", "out"))
        return reply(handler, (tmp_path / handler.path[1:]).read_bytes())

    with serving(answer) as port:
        url = f"http://127.0.0.1:{port}/latest/{manifest.name}"
        release = await cache.install(url, digest, lambda *step: progress.append(step))
    assert progress[-1] == (manifest.with_suffix(".zip").stat().st_size,) * 2
    assert await greeting(cache, release) == "你好, world"


async def test_a_manifest_saved_on_windows_installs(cache, source, tmp_path):
    manifest = source / "manifest.json"
    manifest.write_text(manifest.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert (await cache.install(*zip_mcpb(source, tmp_path / "a.mcpb"))).name == "greeter"


def test_packing_is_reproducible_and_leaves_credentials_out(source, tmp_path):
    first, digest = pack(source, tmp_path / "out")
    other = shutil.copytree(source, tmp_path / "elsewhere")
    os.utime(other / "server/main.py", (1e9, 1e9))
    (other / "manifest.json").chmod(0o600)
    (other / ".env").write_text("KEY=1")
    for _ in range(2):
        second, again = pack(other, other / "dist")
    assert digest == again == sha256_of(second)
    assert first.with_suffix(".zip").read_bytes() == second.with_suffix(".zip").read_bytes()


@pytest.mark.parametrize(("target", "cause"), [("../..", "escapes"), ("..", "loops"), ("gone", "broken")])
def test_packing_refuses_a_bad_link(source, tmp_path, target, cause):
    (source / "server/link").symlink_to(target)
    with pytest.raises(Refusal, match=cause):
        pack(source, tmp_path / "out")


async def test_the_manifest_gives_each_member_its_role(cache, source, tmp_path):
    manifest, _ = pack(source, tmp_path / "out")
    edit(manifest, lambda archive: archive["members"]["server/main.py"].update(executable=True))
    folder = cache.folder_of(await cache.install(manifest, sha256_of(manifest)))
    assert [stat.S_IMODE((folder / name).stat().st_mode) for name in ("server/main.py", "manifest.json")] == [
        0o500,
        0o400,
    ]


@pytest.mark.parametrize(
    ("change", "cause", "code"),
    [
        (lambda a: a.update(sha256="0" * 64), "archive has the wrong digest", Code.BUNDLE_INVALID),
        (lambda a: a["members"].pop("server/main.py"), "unlisted member", Code.BUNDLE_INVALID),
        (lambda a: a["members"]["server/main.py"].update(sha256="0" * 64), "was altered", Code.BUNDLE_INVALID),
        (lambda a: a["members"].update(more=a["members"]["manifest.json"]), "is missing", Code.BUNDLE_INVALID),
        (lambda a: a.update(location="file:///a.zip"), "location", Code.BUNDLE_INVALID),
        (lambda a: a.update(extra=1), "unknown field", Code.BUNDLE_INVALID),
        (lambda a: a.update(platforms=["win32", "linux-vax"]), "this machine is", Code.PLATFORM_UNSUPPORTED),
        (lambda a: a.update(size=10), "larger", Code.TOO_LARGE),
        (lambda a: a.update(location="gone.zip"), "not a file", Code.FILE_INVALID),
    ],
)
async def test_an_archive_must_be_as_its_manifest_says(refused, source, tmp_path, change, cause, code):
    manifest, _ = pack(source, tmp_path / "out")
    edit(manifest, change)
    await refused(manifest, cause, code)


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("name", "mode", "cause"),
    [
        ("../../../../outside", 0, "escape"),
        ("{tmp}/outside", 0, "escape"),
        ("a\\..\\b", 0, "escape"),
        ("link", stat.S_IFLNK, "is a link"),
        ("server/main.py", 0, "twice"),
        ("manifest.json/below", 0, "clashes"),
        ("a/" * 200 + "a", 0, "deep"),
    ],
)
async def test_a_bad_member_is_refused(refused, source, tmp_path, name, mode, cause):
    bundle, _ = zip_mcpb(source, tmp_path / "a.mcpb")
    with zipfile.ZipFile(bundle, "a") as archive:
        entry = zipfile.ZipInfo(name.format(tmp=tmp_path))
        entry.external_attr = mode << 16
        archive.writestr(entry, "..")
    await refused(bundle, cause)
    assert not (tmp_path / "outside").exists()


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        (Limits(expanded_bytes=50_000), "expands to"),
        (Limits(members=2), "members"),
        (Limits(bundle_bytes=100), "larger"),
        (Limits(manifest_bytes=100), "manifest"),
    ],
)
async def test_a_bundle_past_a_limit_is_refused(refused, source, tmp_path, limits, cause):
    (source / "zeros").write_bytes(bytes(100_000))
    bundle, _ = zip_mcpb(source, tmp_path / "a.mcpb")
    await refused(bundle, cause, Code.TOO_LARGE, into=ReleaseCache(tmp_path / "cache", limits))


async def test_a_wrong_digest_or_platform_is_refused(refused, tmp_path):
    source = make_mcpb_folder(tmp_path / "windows", compatibility={"platforms": ["win32"]})
    bundle, _ = zip_mcpb(source, tmp_path / "a.mcpb")
    await refused(bundle, "wrong digest", digest="0" * 64)
    await refused(bundle, "64 hex", Code.SETTING_INVALID, digest="../x")
    await refused(bundle, "win32", Code.PLATFORM_UNSUPPORTED)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda handler: reply(handler, b"PK", Content_Length=100), "cut after 2 bytes"),
        (lambda handler: reply(handler, status=404), "HTTP 404"),
        (lambda handler: None, "cannot be reached"),
    ],
)
async def test_a_failed_download_is_refused(refused, answer, cause):
    with serving(answer) as port:
        await refused(f"http://127.0.0.1:{port}/a.mcpb", cause, Code.DOWNLOAD_FAILED, "0" * 64)


async def test_any_damage_to_an_archive_gives_a_release_or_a_refusal(cache, source, tmp_path):
    bundle, _ = zip_mcpb(source, tmp_path / "a.mcpb")
    good, chance, codes = bundle.read_bytes(), random.Random(1), set()
    for _ in range(150):
        data = bytearray(good)
        data[-chance.randrange(1, chance.choice([220, len(good)]))] ^= 1 << chance.randrange(8)
        bundle.write_bytes(data)
        try:
            await cache.verify(await cache.install(bundle, sha256_of(bundle)))
        except Refusal as refusal:
            codes.add(refusal.code)
    assert {Code.BUNDLE_INVALID} <= codes <= {Code.BUNDLE_INVALID, Code.TOO_LARGE}


async def test_a_cancelled_install_leaves_nothing(cache, source, tmp_path):
    with trio.CancelScope() as scope:
        await cache.install(*zip_mcpb(source, tmp_path / "a.mcpb"), lambda *_: scope.cancel())
    assert scope.cancelled_caught and list((tmp_path / "cache").iterdir()) == []


async def test_pruning_keeps_what_is_used_or_being_installed(cache, source, tmp_path):
    old = await cache.install(*pack(source, tmp_path / "out"))
    (tmp_path / "cache/staging-of-a-crash").mkdir()
    upgrade = pack(make_mcpb_folder(source, "2.0.0"), tmp_path / "out")
    new = await cache.install(*upgrade, lambda *_: cache.prune([old]))
    assert {path.name for path in (tmp_path / "cache").iterdir()} == {old.digest, new.digest}
    cache.prune([new.digest])
    await cache.verify(new)
    with pytest.raises(Refusal, match="missing from the cache"):
        await cache.verify(old)
