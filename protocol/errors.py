"""The closed catalogue of errors. The CLI, MCP, HTTP and the manual all draw on it."""

from enum import StrEnum
from typing import Self

import msgspec


class Retry(StrEnum):
    """What a caller should do with the same request."""

    SAFE = "safe"  # It had no effect, so it can be sent again as it is.
    WAIT = "wait"  # It is still going; repeating it collects the result.
    CHANGE = "after_change"  # It will fail again until the request or the set-up changes.
    NEVER = "never"  # It has had its effect, or may have.


_SAFE, _WAIT, _CHANGE, _NEVER = Retry.SAFE, Retry.WAIT, Retry.CHANGE, Retry.NEVER


class Code(StrEnum):
    """An error's name, with its HTTP status, retry class, meaning and remedy.

    The remedy of a code that ends a call is read by a model, so it never tells how to approve one.
    """

    status: int
    retry: Retry
    meaning: str
    remedy: str

    def __new__(cls, name: str, status: int = 0, retry: Retry = _NEVER, meaning: str = "", remedy: str = "") -> Self:
        code = str.__new__(cls, name)
        code._value_ = name
        code.status, code.retry, code.meaning, code.remedy = status, retry, meaning, remedy
        return code

    # fmt: off
    # Requests
    INVALID_REQUEST = "invalid_request", 400, _CHANGE, "The request is malformed.", "Correct the request."
    TOO_LARGE = "too_large", 413, _CHANGE, "The input is past a limit.", "Send less, or have the limit raised."
    UNAUTHORIZED = "unauthorized", 401, _CHANGE, "The credential is wrong, expired or revoked.", "Get a new one."
    NOT_PERMITTED = "not_permitted", 403, _CHANGE, "The credential does not allow this.", "Stay within what it allows."
    NOT_FOUND = "not_found", 404, _CHANGE, "Nothing has that name or id.", "Check the name or id."
    CONFLICT = "conflict", 409, _CHANGE, "That does not fit the present state.", "Look at the present state first."
    OVERLOADED = "overloaded", 429, _SAFE, "Too much is already under way.", "Try again shortly."
    INTERNAL = "internal", 500, _NEVER, "Gatepost met a fault of its own.", "See the daemon's log."
    DATABASE_UNAVAILABLE = (
        "database_unavailable", 503, _SAFE, "The hub cannot use its database.", "Try again once PostgreSQL is back.")
    CLAIM_LAPSED = "claim_lapsed", 409, _NEVER, "The claim on this work has lapsed.", "Drop the work and claim again."

    # Calls that no provider saw
    DEVICE_OFFLINE = "device_offline", 503, _SAFE, "The device is not connected.", "Try again when it is online."
    DENIED = "denied", 403, _NEVER, "The owner said no.", "Do not repeat the call. Tell the user."
    FENCED = "fenced", 409, _SAFE, "The call's authority changed before it ran.", "List the tools and call again."
    CONTRACT_CHANGED = (
        "contract_changed", 409, _CHANGE, "The tool is not as it was accepted or listed.",
        "List the tools again. If it is missing, its owner has yet to review the change.")
    INVALID_ARGUMENTS = (
        "invalid_arguments", 422, _CHANGE, "The arguments do not fit the tool's schema.", "Correct the arguments.")
    UNKNOWN_TOOL = "unknown_tool", 404, _CHANGE, "No tool has that name.", "List the tools and use one of them."
    AWAITING_APPROVAL = (
        "awaiting_approval", 202, _WAIT, "The write is waiting for its owner.",
        "Tell the user, then repeat this exact call to collect the result. It will not run twice.")
    APPROVAL_LAPSED = "approval_lapsed", 409, _SAFE, "Nobody decided in time.", "Call again if it is still wanted."
    APPROVAL_MISSING = (
        "approval_missing", 403, _CHANGE, "The device refused a write that carried no approval.", "Call again.")
    WITHDRAWN = "withdrawn", 409, _SAFE, "The caller withdrew the call.", "Call again if it is still wanted."
    KEY_REUSED = (
        "key_reused", 409, _CHANGE, "The idempotency key belongs to another call.", "Use a new key for a new call.")
    NOT_DISPATCHED = "not_dispatched", 503, _SAFE, "The call never reached its provider.", "Call again."
    PROVIDER_UNAVAILABLE = (
        "provider_unavailable", 503, _SAFE, "The plugin is not running.", "Try again later, or tell the user.")
    JOURNAL_UNAVAILABLE = (
        "journal_unavailable", 503, _SAFE, "The device cannot write its journal.",
        "The device needs free disk space and its own journal folder, then a restart of its runner.")
    BAD_SIGNATURE = "bad_signature", 401, _CHANGE, "A signature does not verify.", "Check the keys on both sides."
    MISADDRESSED = (
        "misaddressed", 409, _SAFE, "The call was signed for another owner, device, channel, version or link.",
        "Call again.")
    EXPIRED = "expired", 409, _SAFE, "It came outside the time in which it was valid.", "Try again."

    # Calls that a provider saw, or may have
    TOOL_ERROR = "tool_error", 502, _CHANGE, "The tool ran and reported an error.", "Read its message."
    NOT_STARTED = "not_started", 503, _SAFE, "The tool says that it did nothing.", "Read its message, then call again."
    RESULT_TOO_LARGE = (
        "result_too_large", 502, _NEVER, "The tool did run, but its result is past the limit.",
        "If it only reads, ask for less. Do not repeat a write.")
    RESULT_INVALID = (
        "result_invalid", 502, _NEVER, "The tool did run, but its result breaks its contract.",
        "Tell the user. Do not repeat a write.")
    UNCERTAIN = (
        "uncertain", 502, _NEVER, "The call may or may not have run.",
        "Do not try it another way. Give the user the call's id, so that they can check what happened.")
    RECEIPT_REFUSED = (
        "receipt_refused", 409, _NEVER, "A receipt does not match the call that the hub recorded.",
        "See the hub's log.")

    # The trust chain
    PAIRING_INVALID = (
        "pairing_invalid", 403, _CHANGE, "The pairing code is wrong, used or expired.",
        "Make a new one with `gatepost pair`.")
    NOT_ENROLLED = (
        "not_enrolled", 409, _CHANGE, "This machine is not enrolled.",
        "Run `gatepost pair` on the hub, then `gatepost enroll CODE --name NAME` here.")
    DEVICE_REVOKED = (
        "device_revoked", 403, _CHANGE, "This device was revoked.", "Enrol it again with a new pairing code.")
    LEASE_FAILED = "lease_failed", 403, _SAFE, "The hub gave no lease, or it lapsed.", "Run `gatepost doctor`."
    TRUST_CONFIG_INVALID = (
        "trust_config_invalid", 409, _CHANGE, "The channel's trust file fails a check.",
        "Restore the file, or enrol again with a new pairing code.")
    SERVER_SIGNING_UNAVAILABLE = (
        "server_signing_unavailable", 503, _SAFE, "The hub has no usable signing key.", "Check the hub's key folder.")
    TRANSPORT = "transport", 502, _SAFE, "The other side cannot be reached.", "Check its address and the network."
    PROTOCOL = (
        "protocol", 400, _CHANGE, "The other side sent something that the protocol forbids.",
        "Check that both sides run the same version, and that no proxy alters the traffic.")

    # Plugins on the device
    COMMAND_NOT_FOUND = (
        "command_not_found", 409, _CHANGE, "The plugin's command is missing or cannot be run.",
        "Install it, or add the plugin again with its full path.")
    PROVIDER_EXITED = "provider_exited", 503, _SAFE, "The plugin's process ended.", "See `gatepost plugin logs NAME`."
    HANDSHAKE_FAILED = (
        "handshake_failed", 503, _SAFE, "The plugin did not answer as an MCP server.",
        "See `gatepost plugin logs NAME`.")
    CONTRACT_INVALID = (
        "contract_invalid", 409, _CHANGE, "The tool's description is not valid.", "Its author must correct it.")
    SANDBOX_UNAVAILABLE = (
        "sandbox_unavailable", 409, _CHANGE, "This machine cannot enforce the sandbox.",
        "Install bubblewrap, or give the plugin `--no-sandbox`.")
    GRANT_REFUSED = (
        "grant_refused", 403, _CHANGE, "The grant would expose Gatepost itself, or names nothing.",
        "Grant a narrower folder that exists.")
    VAULT_UNAVAILABLE = (
        "vault_unavailable", 503, _CHANGE, "The vault cannot be opened.",
        "Make its key available, or set the secret again with `gatepost credential set`.")
    BUNDLE_INVALID = (
        "bundle_invalid", 409, _CHANGE, "The release's files are not those that were pinned.",
        "Add the plugin again from a good copy.")
    PLATFORM_UNSUPPORTED = (
        "platform_unsupported", 409, _CHANGE, "The bundle has no archive for this platform.",
        "Use a bundle that was packed for it.")
    DOWNLOAD_FAILED = "download_failed", 502, _SAFE, "A download did not finish.", "Check the address and try again."

    # This machine
    SETTING_INVALID = "setting_invalid", 400, _CHANGE, "A setting is unknown or has a bad value.", "Correct it."
    FILE_INVALID = "file_invalid", 400, _CHANGE, "A file cannot be read or understood.", "Correct the file."
    NOT_RUNNING = (
        "not_running", 503, _SAFE, "The daemon is not running.",
        "Start it with `gatepost up`, `gatepost hub` or `gatepost runner`.")
    ALREADY_RUNNING = (
        "already_running", 409, _CHANGE, "A daemon already uses this state or port.",
        "Stop it, or choose another GATEPOST_HOME or port.")
    CONFIRMATION_NEEDED = (
        "confirmation_needed", 400, _CHANGE, "The command needs a yes.", "Run it at a terminal, or pass --yes.")
    SYSTEM_ERROR = "system_error", 500, _CHANGE, "The operating system refused.", "Remove the cause and try again."
    # fmt: on


class Problem(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A refusal as it crosses a socket."""

    code: Code
    message: str
    remedy: str = ""


class Refusal(Exception):
    """A catalogued error: a code, the cause in this instance, and what to do about it."""

    def __init__(self, code: Code, message: str = "", remedy: str = "") -> None:
        self.code = code
        self.message = message or code.meaning
        self.remedy = remedy or code.remedy
        super().__init__(f"{code}: {self.message}")

    def __reduce__(self) -> tuple[object, ...]:
        """So that a client's refusal can leave a process pool."""
        return Refusal, (self.code, self.message, self.remedy)

    @classmethod
    def of(cls, problem: Problem) -> Self:
        return cls(problem.code, problem.message, problem.remedy)

    @property
    def problem(self) -> Problem:
        return Problem(self.code, self.message, self.remedy)
