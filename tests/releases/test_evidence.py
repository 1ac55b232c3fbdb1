import os
import shutil
import sys

import pytest

from gatepost.daemon.builtin.catalog import catalog
from gatepost.daemon.runner.bundles import builtin_release, builtins, pack
from gatepost.protocol.errors import Refusal


def rewrite(path):
    """Keeps the size, mode and modification time."""
    before = path.stat()
    path.chmod(0o600)
    path.write_bytes(path.read_bytes().swapcase())
    path.chmod(before.st_mode)
    while path.stat().st_mtime_ns != before.st_mtime_ns or path.stat().st_ctime_ns == before.st_ctime_ns:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def relink(path):
    path.symlink_to(shutil.move(path, path.parents[2]))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (rewrite, "was altered"),
        (os.unlink, "is missing"),
        (relink, "plain file"),
        (lambda path: path.chmod(0o700), "must not be executable"),
        (lambda path: path.with_name("json.py").touch(), "unlisted"),
    ],
)
async def test_both_checks_see_damage_and_installing_again_repairs_it(cache, source, tmp_path, damage, cause):
    packed = pack(source, tmp_path / "out")
    release = await cache.install(*packed)
    evidence = await cache.verify(release)
    await cache.install(*packed)
    evidence.check()

    damage(cache.folder_of(release) / "server/main.py")
    with pytest.raises(Refusal, match="has changed"):
        evidence.check()
    with pytest.raises(Refusal, match=cause):
        await cache.verify(release)
    (await cache.verify(await cache.install(*packed))).check()


async def test_the_list_in_the_cache_is_not_trusted(cache, source, tmp_path):
    release = await cache.install(*pack(source, tmp_path / "out"))
    cache.folder_of(release).with_name("members.json").write_text("{}")
    with pytest.raises(Refusal, match="list of members"):
        await cache.verify(release)


async def test_a_check_is_bounded_yet_comes_round_to_every_file(cache, source, tmp_path, monkeypatch):
    for number in range(800):
        (source / f"{number}.txt").write_text("text")
    release = await cache.install(*pack(source, tmp_path / "out"))
    evidence, looked, lstat = await cache.verify(release), [], os.lstat
    with monkeypatch.context() as patch:
        patch.setattr(os, "lstat", lambda path: looked.append(path) or lstat(path))
        evidence.check()
    assert len(looked) <= 514 and str(cache.folder_of(release) / "server/main.py") in looked

    rewrite(cache.folder_of(release) / "400.txt")
    with pytest.raises(Refusal, match=r"400\.txt"):
        for _ in range(51):
            evidence.check()
    with pytest.raises(Refusal):
        evidence.check()


@pytest.mark.parametrize(
    "changed", ["daemon/builtin/files/__main__.py", "daemon/builtin/service.py", "plugin/__init__.py"]
)
async def test_a_built_in_is_checked_and_a_change_makes_a_new_release(cache, tmp_path, monkeypatch, changed):
    for folder in ("daemon/builtin", "plugin"):
        shutil.copytree(builtins.PACKAGE / folder, tmp_path / folder)
    monkeypatch.setattr(builtins, "PACKAGE", tmp_path)
    release = builtin_release("files")
    evidence = await cache.verify(release)
    evidence.check()
    assert builtin_release("files") == release

    rewrite(tmp_path / changed)
    with pytest.raises(Refusal, match="has changed"):
        evidence.check()
    with pytest.raises(Refusal, match="have changed"):
        await cache.verify(release)
    assert builtin_release("files").digest != release.digest


@pytest.mark.parametrize("kind", catalog())
def test_each_built_in_can_be_run(cache, kind):
    release = builtin_release(kind)
    required = {key: setting for key, setting in release.settings.items() if setting.required}
    settings = {key: "/value" for key, setting in required.items() if not setting.sensitive}
    start = release.invocation(cache.folder_of(release), settings, dict.fromkeys(required.keys() - settings, "secret"))
    assert (start.argv[0], start.env, release.network) == (sys.executable, {}, kind != "files")
    assert cache.folder_of(release).parent.joinpath(*start.argv[-1].split("."), "__main__.py").is_file()
