"""The server's settings, from flags, the environment and a TOML file, in that order of priority."""

import difflib
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    FilePath,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from sonolock.core.errors import InvalidInputError
from sonolock.wire.transport import is_loopback

ENVIRONMENT_PREFIX = "SONOLOCK_"
# Variables with the same prefix that name no setting: this file's path, and a client's token.
_OTHER_VARIABLES = {"config", "token"}
_MAX_FILE_BYTES = 1 << 20
_WORDS_FOR_NO_PATH = {"", "none", "null", "off", "no", "false"}

AnyCase = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)


def _typed_path(path: Any) -> Any:
    """Catch the texts that would lead to the working directory without their writer meaning it."""
    if not isinstance(path, str):
        return path
    if path.strip().lower() in _WORDS_FOR_NO_PATH:
        raise ValueError(f"{path!r} is not a path; to do without one, leave the setting out")
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise ValueError(f"{path!r} starts with a home folder that does not exist") from None


File = Annotated[FilePath, BeforeValidator(_typed_path)]
Folder = Annotated[Path, BeforeValidator(_typed_path)]


class ServerSettings(BaseSettings):
    """Everything that a site can set. Each field is also a flag and a variable."""

    model_config = SettingsConfigDict(
        env_prefix=ENVIRONMENT_PREFIX, env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    host: str = Field("127.0.0.1", min_length=1, description="The address to listen on.")
    port: int = Field(50051, ge=0, le=65535, description="The gRPC port; 0 picks a free one.")
    metrics_host: str = Field(
        "127.0.0.1", min_length=1, description="The address of the metrics and the HTTP probes."
    )
    metrics_port: int | None = Field(
        None, ge=0, le=65535, description="Serve /metrics, /livez and /readyz on this port."
    )

    preset: Annotated[Literal["fast", "paper"], AnyCase] = Field(
        "fast", description="The landmark tracker's preset."
    )
    weights: File | None = Field(None, description="Weights from `sonolock train`.")
    runtime: Annotated[Literal["onnx", "torch"], AnyCase] = Field(
        "onnx", description="What runs the network."
    )
    device: Annotated[Literal["cpu", "cuda", "auto"], AnyCase] = Field(
        "cpu", description="Where the network runs."
    )

    tls_cert: File | None = Field(None, description="The server's certificate chain (PEM).")
    tls_key: File | None = Field(None, description="The server's private key (PEM).")
    client_ca: File | None = Field(
        None, description="Require client certificates signed by this authority (PEM)."
    )
    access_file: File | None = Field(
        None, description="The clients, their tokens or certificates, and their rights (TOML)."
    )
    allow_insecure: bool = Field(
        False, description="Listen beyond loopback without encryption or authentication."
    )
    allow_insecure_metrics: bool = Field(
        False, description="Serve the metrics beyond loopback; they are never encrypted."
    )

    max_sessions: int = Field(32, ge=1, description="Open sessions.")
    max_landmarks: int = Field(16, ge=1, description="Landmarks in one session.")
    max_total_landmarks: int = Field(256, ge=1, description="Landmarks in all sessions.")
    max_streams: int = Field(16, ge=1, description="Watchers of a session; Init streams too.")
    max_frame_pixels: int = Field(4096 * 2304, ge=1, description="Pixels in a 2D frame.")
    max_volume_voxels: int = Field(400**3, ge=1, description="Voxels in a volume.")
    max_library_bytes: int = Field(
        48 << 20, ge=1, le=64 << 20, description="The size of a feature library."
    )
    max_message_bytes: int = Field(
        64 << 20, ge=2 << 20, lt=1 << 31, description="The size of one gRPC message."
    )
    max_lease_s: float = Field(3600.0, gt=0, description="The longest lease of a session.")

    journal_dir: Folder | None = Field(
        None, description="Also write each session's journal to a file in this folder."
    )
    record_dir: Folder | None = Field(
        None, description="Record every session, frames included, in this folder."
    )
    drain_s: float = Field(
        0.0, ge=0, description="After SIGTERM, how long open sessions may go on."
    )
    log_level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = Field(
        "info", description="The least severe message to log. The journal is always logged."
    )

    @model_validator(mode="after")
    def _refuse_exposure(self) -> Self:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("give both tls_cert and tls_key")
        if self.client_ca and not self.tls_cert:
            raise ValueError("client_ca needs tls_cert and tls_key")
        protected = self.tls_cert and (self.client_ca or self.access_file)
        if not (is_loopback(self.host) or protected or self.allow_insecure):
            raise ValueError(
                f"listening on {self.host} needs encryption (--tls-cert, --tls-key) and "
                "authentication (--access-file or --client-ca), or else --allow-insecure"
            )
        if self.metrics_port is not None and not (
            is_loopback(self.metrics_host) or self.allow_insecure_metrics
        ):
            raise ValueError(
                f"metrics on {self.metrics_host} would be open to anyone who can reach it; "
                "pass --allow-insecure-metrics to accept that"
            )
        return self


def load_settings(file: Path | str | None = None, **flags: object) -> ServerSettings:
    """Merge the three sources. A flag of None was not given; an unknown name is an error."""
    environment = EnvSettingsSource(ServerSettings)
    # pydantic-settings passes over a misspelt variable, which might have been the one for TLS.
    prefix = ENVIRONMENT_PREFIX.lower()
    names = {name.removeprefix(prefix) for name in environment.env_vars if name.startswith(prefix)}
    _refuse_unknown(names - _OTHER_VARIABLES, f"the environment ({ENVIRONMENT_PREFIX}...)")
    if file is None:
        file = environment.env_vars.get(f"{prefix}config")
    filed = {} if file is None else _read_settings(file)
    given = {name: value for name, value in flags.items() if value is not None}
    try:
        return ServerSettings.model_validate(filed | environment() | given)
    except ValidationError as error:
        raise InvalidInputError(explain(error)) from None


def _read_settings(file: Path | str) -> dict[str, Any]:
    """pydantic-settings' own reader would pass over a missing file, and refuse one from Notepad."""
    try:
        path = Path(_typed_path(file))
    except ValueError as error:
        raise InvalidInputError(f"config: {error}") from None
    filed: dict[str, Any] = {}
    for key, value in read_toml(path).items():
        if (name := key.lower().replace("-", "_")) in filed:
            raise InvalidInputError(f"{path} sets {name} twice")
        filed[name] = value
    _refuse_unknown(filed, str(path))
    return filed


def read_toml(path: Path) -> dict[str, Any]:
    """Read a settings or access file."""
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InvalidInputError(f"{path} is larger than {_MAX_FILE_BYTES} bytes")
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"{path} is not TOML in UTF-8: {error}") from None


def explain(error: ValidationError) -> str:
    """Put a validation error on one line. Values are left out, since one may be a token."""
    return "; ".join(
        ": ".join(
            filter(None, (".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, ")))
        )
        for e in error.errors()
    )


def _refuse_unknown(names: Iterable[str], source: str) -> None:
    known = ServerSettings.model_fields
    for name in names:
        if name not in known:
            near = difflib.get_close_matches(name, known, n=1)
            hint = f"; did you mean {near[0]!r}?" if near else ""
            raise InvalidInputError(f"unknown setting {name!r} in {source}{hint}")
