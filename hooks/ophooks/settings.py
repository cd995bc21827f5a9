"""Read the settings from the environment. Every error names the setting that is wrong."""

import os
import re
import ssl
import stat
import time
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit

from ophooks.base.metadata_keys import Copying, parse_switch
from ophooks.base.problems import quoted

Environment = Mapping[str, str]

# The service and the doctor both warn of a hook token with fewer characters.
STRONG_TOKEN_LENGTH = 32

_MAX_SECONDS = 365 * 24 * 3600
_HEADER_SAFE = re.compile(r"[ -~]+")
_TOKEN_NAME = re.compile(r"[A-Za-z0-9][-A-Za-z0-9_.]*")
# The value is not quoted: a token may have been put there by mistake.
_NEEDS_HOST = "Set OP_CONNECT_HOST to a base URL such as http://onepassword-connect:8080."
_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


class SettingError(Exception):
    """The service cannot start. The message never holds a token."""


@dataclass(frozen=True)
class Tokens:
    """A setting that holds tokens, one a line: directly, or in files checked at each use."""

    name: str
    text: str = field(default="", repr=False)
    path: Path | None = None

    def read(self) -> tuple[str, ...]:
        try:
            text = _read_text(self.path) if self.path else self.text
        except OSError as error:
            raise SettingError(f"{self.name} cannot be read: {error.strerror}.") from None
        return _parse_tokens(self.name, text)

    def one(self) -> "Tokens":
        """Return the one token as it is now, whatever becomes of its file."""
        token, *others = self.read()
        if others:
            raise SettingError(f"{self.name} must hold one token, on one line.")
        return Tokens(self.name, token)


@lru_cache(maxsize=1024)
def _parse_tokens(name: str, text: str) -> tuple[str, ...]:
    tokens = tuple(dict.fromkeys(filter(None, map(str.strip, text.splitlines()))))
    if not tokens:
        raise SettingError(f"{name} holds no token.")
    if not all(_HEADER_SAFE.fullmatch(token) for token in tokens):
        raise SettingError(f"{name} holds a character that is not printable ASCII.")
    return tokens


def file_version(info: os.stat_result) -> Hashable:
    """Return what changes with a file's content, or None if that cannot be told yet.

    File times are coarse, so two writes in quick succession may have the same one.
    """
    return (info.st_ino, info.st_ctime_ns) if time.time() - info.st_ctime > 2 else None


def _read_text(path: Path, *, in_folder: bool = False) -> str:
    """Return the text of a file, or of a folder's files. An unchanged file costs one `stat`."""
    try:
        info = path.stat()
    except FileNotFoundError:
        if in_folder:  # The link of a key that the kubelet has just removed leads nowhere.
            return ""
        raise
    load = _load if (version := file_version(info)) else _load.__wrapped__
    content = load(path, stat.S_ISDIR(info.st_mode) and not in_folder, version)
    if isinstance(content, str):
        return content
    return "\n".join(_read_text(file, in_folder=True) for file in content)


@lru_cache(maxsize=1024)
def _load(path: Path, is_folder: bool, _version: Hashable) -> str | list[Path]:
    # A folder is a mounted Secret, in which the kubelet hides its own entries.
    return sorted(path.glob("[!.]*")) if is_folder else path.read_text("utf-8-sig", "replace")


@dataclass(frozen=True)
class Connect:
    host: str
    token: Tokens
    ca_file: Path | None
    host_name: str = "OP_CONNECT_HOST"  # Where the host is set, for messages.


@dataclass(frozen=True)
class ServiceAccount:
    token: Tokens


Source = Connect | ServiceAccount


@dataclass(frozen=True)
class Settings:
    hook_tokens: Tokens
    source: Source | None  # The install's own token. Teams and generated secrets need none.
    kubeconfig: str | None
    polling_interval: int
    watch_interval: int | None  # None takes the default for each kind of token.
    namespaces: frozenset[str]  # Empty means all.
    allow_empty_values: bool
    auto_restart: bool
    copying: Copying
    policy_file: Path | None = None
    team_tokens: Path | None = None
    connect_host: str = ""
    ca_file: Path | None = None
    allow_writes: bool = False
    max_read_lag: int = 10  # Seconds until every read of 1Password shows a write.
    restart_delay: int = 3  # Seconds without a further change. Argo CD's waves are 2 s apart.
    own_namespace: str = "ophooks"
    tls: tuple[str, str] | None = None  # The files of the certificate and of its key.

    def serves(self, namespace: str) -> bool:
        return not self.namespaces or namespace in self.namespaces

    def source_for(self, name: str, connect_host: str) -> Source:
        """Return a team's token as it is now, or the install's own if the name is empty."""
        if not name:
            if self.source is None:
                raise SettingError(
                    "ophooks runs without 1Password credentials of its own. Give it "
                    "OP_CONNECT_HOST and OP_CONNECT_TOKEN, or OP_SERVICE_ACCOUNT_TOKEN, or name a "
                    "token in the policy."
                )
            return replace(self.source, token=self.source.token.one())
        folder, described = self.team_tokens, f"TEAM_TOKENS_DIR/{name}"
        if not (folder and _TOKEN_NAME.fullmatch(name) and os.path.isfile(folder / name)):  # noqa: PTH113
            raise SettingError(
                f"The policy names the token {quoted(name)}, but TEAM_TOKENS_DIR has no such file. "
                "Ask whoever runs ophooks to add it."
            )
        token = Tokens(described, path=folder / name).one()
        if token.text.startswith("ops_"):
            if connect_host:
                raise SettingError(f"{described} is a service account's. Remove connectHost.")
            return ServiceAccount(token)
        if connect_host:
            return Connect(connect_host, token, self.ca_file, "the policy's connectHost")
        if not self.connect_host:
            raise SettingError(
                f"{described} is a token of Connect, and no server is set. Add connectHost to the "
                "policy's rule, or set OP_CONNECT_HOST."
            )
        return Connect(self.connect_host, token, self.ca_file)


def load(environment: Environment) -> Settings:
    """Return the settings. An empty variable counts as unset."""
    env = {name: text for name, value in environment.items() if (text := value.strip())}
    if (hook_tokens := _tokens(env, "HOOK_TOKEN")) is None:
        raise SettingError(
            "Set HOOK_TOKEN or HOOK_TOKEN_FILE to the token that Metacontroller sends. "
            "Without one, any pod could ask for any item."
        )
    ca_file = _ca_file(env) if env.keys() & {"OP_CONNECT_HOST", "TEAM_TOKENS_DIR"} else None
    connect_host = base_url(env.get("OP_CONNECT_HOST", ""))
    if "OP_CONNECT_HOST" in env and not connect_host:
        raise SettingError(_NEEDS_HOST)
    return Settings(
        hook_tokens=hook_tokens,
        source=_source(env, connect_host, ca_file),
        kubeconfig=env.get("KUBECONFIG"),
        polling_interval=_seconds(env, "POLLING_INTERVAL", 600),
        watch_interval=_seconds(env, "WATCH_INTERVAL", 0) or None,
        namespaces=_namespaces(env),
        allow_empty_values=_switch(env, "ALLOW_EMPTY_VALUES"),
        auto_restart=_switch(env, "AUTO_RESTART"),
        copying=Copying(_switch(env, "ENABLE_ANNOTATIONS"), _list(env, "TRACKING_LABELS")),
        policy_file=_path(env, "POLICY_FILE"),
        team_tokens=_path(env, "TEAM_TOKENS_DIR"),
        connect_host=connect_host,
        ca_file=ca_file,
        allow_writes=_switch(env, "ALLOW_WRITES"),
        max_read_lag=_seconds(env, "MAX_READ_LAG", Settings.max_read_lag),
        restart_delay=_seconds(env, "RESTART_DELAY", Settings.restart_delay, 0, 15),
        own_namespace=env.get("POD_NAMESPACE", Settings.own_namespace),
        tls=_tls(env),
    )


def _tokens(env: Environment, name: str) -> Tokens | None:
    file_name = f"{name}_FILE"
    if name in env and file_name in env:
        raise SettingError(f"Set {name} or {file_name}, not both.")
    if not (path := _path(env, file_name)) and name not in env:
        return None
    tokens = Tokens(file_name, path=path) if path else Tokens(name, env[name])
    tokens.read()
    return tokens


def _source(env: Environment, host: str, ca_file: Path | None) -> Source | None:
    connect, account = _tokens(env, "OP_CONNECT_TOKEN"), _tokens(env, "OP_SERVICE_ACCOUNT_TOKEN")
    for token in filter(None, (connect, account)):
        token.one()
    if connect and account and host:
        raise SettingError(f"Set {connect.name} or {account.name}, not both.")
    if account:
        return ServiceAccount(account)
    if connect and not host:
        raise SettingError(_NEEDS_HOST)
    if host and not connect and "TEAM_TOKENS_DIR" not in env:
        raise SettingError(
            "Set OP_CONNECT_HOST and OP_CONNECT_TOKEN, or else OP_SERVICE_ACCOUNT_TOKEN."
        )
    return Connect(host, connect, ca_file) if connect else None


def base_url(text: str) -> str:
    """Return a server's URL with no final slash, or "" if the text is none."""
    try:
        url = urlsplit(text)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        return ""
    has_extras = url.username is not None or url.query or url.fragment
    return url.geturl().rstrip("/") if usable and not has_extras else ""


def _ca_file(env: Environment) -> Path | None:
    name = "REQUESTS_CA_BUNDLE" if "REQUESTS_CA_BUNDLE" in env else "SSL_CERT_FILE"
    if name in env and not Path(env[name]).is_file():
        raise SettingError(f"{name} is {quoted(env[name])}, which is not a file.")
    return _path(env, name)


def _path(env: Environment, name: str) -> Path | None:
    return Path(env[name]) if name in env else None


def _tls(env: Environment) -> tuple[str, str] | None:
    files = env.get("TLS_CERT_FILE", ""), env.get("TLS_KEY_FILE", "")
    if not any(files):
        return None
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*files, password="")
    except OSError:
        raise SettingError(
            "TLS_CERT_FILE and TLS_KEY_FILE must name a PEM certificate and its unencrypted key."
        ) from None
    return files


def _seconds(
    env: Environment, name: str, default: int, least: int = 1, most: int = _MAX_SECONDS
) -> int:
    if (text := env.get(name)) is None:
        return default
    if not re.fullmatch(r"[0-9]{1,9}", text) or not least <= int(text) <= most:
        raise SettingError(
            f"{name} is {quoted(text)}. Write whole seconds, from {least} to {most}."
        )
    return int(text)


def _switch(env: Environment, name: str) -> bool:
    if (value := parse_switch(env.get(name, "false"))) is None:
        raise SettingError(f"{name} is {quoted(env[name])}. Write true or false.")
    return value


def _list(env: Environment, name: str) -> frozenset[str]:
    return frozenset(entry for part in env.get(name, "").split(",") if (entry := part.strip()))


def _namespaces(env: Environment) -> frozenset[str]:
    namespaces = _list(env, "WATCH_NAMESPACE")
    for namespace in sorted(namespaces):
        if not _NAMESPACE.fullmatch(namespace):
            raise SettingError(
                f"WATCH_NAMESPACE has {quoted(namespace)}, which is not a namespace's name. "
                "Separate names with commas."
            )
    return namespaces
