"""Applies an owner's options to a record, and advances the revisions that they touch."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace

from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.plugins import Options, Shell

from ..sandbox import Grants
from .http import is_header_name
from .records import Record


def configure(
    record: Record, secrets: Mapping[str, str], options: Options, shell: Shell
) -> tuple[Record, dict[str, str]]:
    """The record and secrets with the options applied. It changes no revision, and touches nothing."""
    _check(record, options)
    for name in options.unset:
        if name not in (*record.env, *record.settings, *record.secrets):
            raise Refusal(Code.NOT_FOUND, f"{record.name} has no variable, setting or secret named {name!r}.")
    kept = {name: value for name, value in secrets.items() if name not in (*options.unset, *options.env)}
    kept |= options.secrets
    env = {name: value for name, value in record.env.items() if name not in (*options.unset, *options.secrets)}
    settings, grants = record.settings, record.grants
    if package := record.package:
        given = {key: values for key, values in settings.items() if key not in options.unset}
        settings = package.resolve({**given, **options.settings}, kept, Path(shell.cwd))
        grants = _follow(grants, package.suggested_grants(record.settings), package.suggested_grants(settings))
        if options.sandbox and not grants.sandboxed:
            grants = replace(grants, network=package.network)
    unmasked = {*record.unmasked} - {*options.secrets} | {*options.unmasked}
    return replace(
        record,
        cwd=_absolute(options.cwd, shell) if options.cwd else record.cwd,
        env=env | options.env,
        settings=settings,
        secrets=tuple(sorted(kept)),
        unmasked=tuple(sorted(unmasked & {*kept})),
        grants=_grant(grants, options, shell),
        timeout=options.timeout or record.timeout,
        concurrency=options.concurrency or record.concurrency,
    ), kept


def advance(old: Record, new: Record, secrets_changed: bool) -> Record:
    """`new`, with the revisions of `old`, each advanced if what it covers has changed."""
    return replace(
        new,
        runtime_revision=old.runtime_revision + (old.release != new.release),
        connection_revision=old.connection_revision + (_connection(old) != _connection(new)),
        credential_version=old.credential_version + secrets_changed,
    )


def _connection(record: Record) -> object:
    marks = [pin.contract.name for pin in record.pins if pin.marked_read]
    place = record.path, record.cwd, record.env, record.grants
    return *place, record.settings, record.unmasked, record.timeout, record.concurrency, marks


def _check(record: Record, options: Options) -> None:
    if options.settings and not record.package:
        raise Refusal(Code.SETTING_INVALID, "Only a bundle or built-in has settings.", "Use --env or --secret.")
    if record.url and options != Options(
        secrets=options.secrets,
        unmasked=options.unmasked,
        unset=options.unset,
        timeout=options.timeout,
        concurrency=options.concurrency,
    ):
        cause = "A URL plugin is no process on this device, so it has no variables, folder or grants."
        raise Refusal(Code.SETTING_INVALID, cause, "Give its headers with --secret.")
    for name, value in (options.env | options.secrets).items():
        if not name or "=" in name or "\0" in name + value:
            raise Refusal(Code.SETTING_INVALID, f"{name.partition('=')[0]!r} has a bad name, or holds a NUL.")
        if record.url and not (is_header_name(name) and value.isprintable() and value == value.strip()):
            raise Refusal(Code.SETTING_INVALID, f"{name!r} or its value cannot be sent as an HTTP header.")
    if both := {*options.env} & {*options.secrets}:
        raise Refusal(Code.SETTING_INVALID, f"{min(both)} is given both with --env and as a secret.")
    if "\0" in "".join([*options.read, *options.write, *options.dev, options.cwd or ""]):
        raise Refusal(Code.SETTING_INVALID, "A path holds a NUL.")


def _follow(grants: Grants, before: tuple[list[str], list[str]], after: tuple[list[str], list[str]]) -> Grants:
    """A path setting brings its grant with it, and takes it away again."""
    read, write = (
        _sorted({*held} - ({*old} - {*new}) | ({*new} - {*old}))
        for held, old, new in zip((grants.read, grants.write), before, after, strict=True)
    )
    return replace(grants, read=read, write=write)


def _grant(grants: Grants, options: Options, shell: Shell) -> Grants:
    """A path that is named again takes the new kind of grant, so `--read DIR` narrows a proposed write."""
    read, write, dev, gone = (
        {_absolute(path, shell) for path in paths}
        for paths in (options.read, options.write, options.dev, options.ungrant)
    )
    if unknown := gone - {*grants.read, *grants.write, *grants.dev}:
        raise Refusal(Code.NOT_FOUND, f"{min(unknown)} is not granted.", "`gatepost plugin list` shows the grants.")
    network = grants.network or options.sandbox is False  # Only the sandbox can take it away.
    named = read | write | dev | gone
    return Grants(
        _sorted({*grants.read} - named | read - write),
        _sorted({*grants.write} - named | write),
        _sorted({*grants.dev} - named | dev),
        network if options.network is None else options.network,
        grants.sandboxed if options.sandbox is None else options.sandbox,
    )


def _absolute(path: str, shell: Shell) -> str:
    return os.path.normpath(os.path.join(shell.cwd, os.path.expanduser(path)))


def _sorted(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(paths))
