"""What a tool knows of its call."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from gatepost.protocol.provider import COMMIT_ARTIFACT, ArtifactCommit, ArtifactRef, CallContext

from .configuration import Configuration
from .errors import RunnerError
from .loop import off_loop
from .wire import RequestId, Wire, body_as


class Context:
    """Given to a tool through any parameter that is annotated with this class."""

    def __init__(
        self,
        wire: Wire,
        configuration: Configuration,
        call: CallContext | None,
        progress_token: RequestId | None,
        marker: str | None,
    ) -> None:
        self._wire = wire
        self._configuration = configuration
        self._call = call
        self._progress_token = progress_token
        self._marker = marker or ""
        self.settings: Mapping[str, str] = configuration.settings
        self.secrets: Mapping[str, str] = configuration.secrets
        self.cancelled = False
        """Set when the caller gives up on a read. A long sync function should look at it."""
        self.artifacts: list[ArtifactRef] = []
        """Those committed so far. The result names them all."""

    @property
    def call_id(self) -> str | None:
        """None when the client is not Gatepost."""
        return self._call.call if self._call else None

    @cached_property
    def idempotency_key(self) -> str:
        """The write's key, of at most 50 characters of `[A-Za-z0-9_-]`. Random where the client gave none."""
        return (self._call and self._call.idempotency_key) or os.urandom(16).hex()

    @property
    def marker(self) -> str:
        """The tool's marker, with this call's key in it."""
        return self._marker.replace("{key}", self.idempotency_key)

    @property
    def data_folder(self) -> Path:
        return self._configuration.data_folder

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Tells a caller that asked for progress. `done` must grow with each report."""
        if self._progress_token is not None and not self.cancelled:
            report = {"progressToken": self._progress_token, "progress": done, "total": total, "message": message}
            self._wire.notify("notifications/progress", {k: v for k, v in report.items() if v is not None})

    def commit(self, name: str, data: bytes, media_type: str = "application/octet-stream") -> ArtifactRef:
        """Hands a declared artifact to the runner."""
        if self._call is None:
            raise RunnerError("This tool makes an artifact, so it can only be called through Gatepost.")
        answer = self._wire.ask(COMMIT_ARTIFACT, ArtifactCommit(self._call.token, name, media_type, data))
        reference = body_as(answer, ArtifactRef)
        self.artifacts.append(reference)
        return reference

    async def acommit(self, name: str, data: bytes, media_type: str = "application/octet-stream") -> ArtifactRef:
        """`commit`, for an async function."""
        return await off_loop(self.commit, name, data, media_type)
