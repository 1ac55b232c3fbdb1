"""`gatepost receipts`."""

from collections import Counter
from typing import BinaryIO

import click

from gatepost.protocol.codec import convert, parse_json
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.history import CallRecord

from ..audit import check_record
from ..command import group
from ..invocation import Invocation

_REMEDY = "Do not rely on this file. Export the calls again."


@group()
def receipts(cli: Invocation) -> None:
    """Check exported calls."""


@receipts.command()
@click.argument("file", type=click.File("rb"))
@click.option("--key", "keys", metavar="HEX", multiple=True, help="Trust only these device keys, from `device list`.")
def verify(cli: Invocation, file: BinaryIO, keys: tuple[str, ...]) -> None:
    """Check the signatures in a file from `calls export`. This needs no daemon."""
    records = _read(file)
    trusted = {key.strip().lower() for key in keys}
    signers: Counter[tuple[str, int, str]] = Counter()
    seen, unsigned = set(), 0
    for record in records:
        try:
            if record.id in seen:
                raise Refusal(Code.RECEIPT_REFUSED, "It is in the file twice.")
            if (count := check_record(record)) and trusted and record.public_key not in trusted:
                raise Refusal(Code.BAD_SIGNATURE, f"It is signed by {record.public_key}, which no --key names.")
        except Refusal as refusal:
            raise Refusal(refusal.code, f"Call {record.id}: {refusal.message}", _REMEDY) from None
        seen.add(record.id)
        unsigned += not count
        signers[record.device, record.generation, record.public_key] += count

    headings = ("device", "generation", "public_key", "receipts")
    rows = [(*signer, count) for signer, count in signers.items() if count]
    summary = {"calls": len(records), "receipts": signers.total(), "without_receipt": unsigned, "pinned": bool(keys)}
    cli.answer(
        summary | {"keys": [dict(zip(headings, row, strict=True)) for row in rows]},
        f"Calls: {len(records):,}. Receipts, all verified: {signers.total():,}. Calls with none: {unsigned:,}.",
    )
    if rows:
        cli.table(headings, rows)
    if rows and not keys:
        cli.say("These keys came from the file itself. Pass each one that you trust as --key.", fg="yellow")


def _read(file: BinaryIO) -> list[CallRecord]:
    try:
        return convert(parse_json(file.read().decode("utf-8-sig").encode()), list[CallRecord])
    except (Refusal, UnicodeError) as error:
        cause = getattr(error, "message", error)
        raise Refusal(Code.FILE_INVALID, f"{file.name} is not an export of calls: {cause}", _REMEDY) from None
