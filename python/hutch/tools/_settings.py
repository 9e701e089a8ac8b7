"""The caller's index, proxy and certificate settings, for the installer's pip and uv.

Runs on the host. Only the installer gets these: no other sandbox, and not the cache.
"""

import configparser
import os
import ssl
import sys
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from hutch.errors import ToolError

_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_UV_PREFIXES = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX", "UV_INSECURE_HOST", "UV_HTTP_")
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")


@dataclass
class Settings:
    env: dict[str, str] = field(default_factory=dict)
    files: set[str] = field(default_factory=set)

    def share(self, path: str) -> str:
        """Has the installer see a file of the host, and returns its path there."""
        real = os.path.realpath(os.path.expanduser(path))
        if os.path.exists(real):
            self.files.add(real)
        return real

    def locate(self, place: str) -> str:
        """A URL or a path, as the installer can use it."""
        if "://" in place and not place.startswith("file:"):
            return place
        path = unquote(urlsplit(place).path) if place.startswith("file:") else place
        return f"file://{self.share(path)}"


def _pip_files() -> list[str]:
    """In pip's order: a later one wins."""
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    if chosen == os.devnull:
        return []
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    own = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    personal = [] if os.path.exists(chosen) else ["~/.pip/pip.conf", f"{own}/pip/pip.conf"]
    files = [*(f"{folder}/pip/pip.conf" for folder in shared), "/etc/pip.conf", *personal]
    return [os.path.expanduser(path) for path in (*files, f"{sys.prefix}/pip.conf", chosen)]


def _pip_options() -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(_pip_files(), encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        # Its message quotes lines, which may hold a password.
        where = getattr(error, "source", "pip.conf")
        raise ToolError(f"cannot read pip's settings in {where}; see `pip config list`") from None
    pairs = [
        pair for name in ("global", "install") if name in parser for pair in parser.items(name)
    ]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in pairs if value}


def _add_indexes(settings: Settings, pip: dict[str, str]) -> None:
    env = settings.env
    for option, name in (("index-url", "INDEX_URL"), ("extra-index-url", "EXTRA_INDEX_URL")):
        if places := [settings.locate(place) for place in pip.get(option, "").split()]:
            env[f"PIP_{name}"] = env[f"UV_{name}"] = " ".join(places)
    links = [settings.locate(place) for place in pip.get("find-links", "").split()]
    # pip passes over a folder that is missing, and uv does not.
    links = [link for link in links if link[:5] != "file:" or os.path.exists(link[7:])]
    if links:
        env["PIP_FIND_LINKS"], env["UV_FIND_LINKS"] = " ".join(links), ",".join(links)
    if pip.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        env["PIP_NO_INDEX"] = env["UV_OFFLINE"] = "1"
    if hosts := " ".join(pip.get("trusted-host", "").split()):
        env["PIP_TRUSTED_HOST"] = env["UV_INSECURE_HOST"] = hosts
    if retries := pip.get("retries"):
        env["PIP_RETRIES"] = env["UV_HTTP_RETRIES"] = retries
    # As pip does. With that, uv no longer says when an index refuses a login.
    if "UV_EXTRA_INDEX_URL" in env:
        env["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    env.update({name: os.environ[name] for name in os.environ if name.startswith(_UV_PREFIXES)})
    if index := env.get("UV_DEFAULT_INDEX") or env.get("UV_INDEX_URL"):
        env.setdefault("PIP_INDEX_URL", index)


def _add_trust(settings: Settings, pip: dict[str, str]) -> None:
    chosen = [pip.get("cert"), *(os.environ.get(name) for name in _CA_VARIABLES[:3])]
    for path in (*chosen, *_SYSTEM_BUNDLES, ssl.get_default_verify_paths().cafile):
        if path and os.path.isfile(os.path.expanduser(path)):
            settings.env.update(dict.fromkeys(("PIP_CERT", *_CA_VARIABLES), settings.share(path)))
            break
    if client := pip.get("client-cert"):
        settings.env["PIP_CLIENT_CERT"] = settings.env["SSL_CLIENT_CERT"] = settings.share(client)
    if os.path.isfile(logins := os.path.expanduser(os.environ.get("NETRC", "~/.netrc"))):
        settings.env["NETRC"] = settings.share(logins)


def callers_settings() -> Settings:
    settings, pip = Settings(), _pip_options()
    for name in _PROXIES:
        own = pip.get("proxy") if name in ("http_proxy", "https_proxy") else None
        if value := own or os.environ.get(name) or os.environ.get(name.upper()):
            settings.env[name] = settings.env[name.upper()] = value
    _add_indexes(settings, pip)
    _add_trust(settings, pip)
    return settings
