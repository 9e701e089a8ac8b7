"""What the agent's prompt says of its sandbox, so that it need not learn the limits by failing."""

from __future__ import annotations

from hutch.openhands._conversation import Layout

_EVERYWHERE = "0.0.0.0/0"
_LIMITS = {"memory": "memory", "cpus": "CPUs", "pids": "processes", "disk": "disk"}


def _network(layout: Layout) -> str:
    allowed = layout.options.get("allow_host") or []
    if allowed and _EVERYWHERE not in allowed:
        return f"The network reaches only these, through $http_proxy: {', '.join(allowed)}."
    if not allowed and layout.options.get("net", "none") == "none":
        return "There is no network, so nothing can be downloaded."
    return ""


def instructions(layout: Layout, level: str, viewer_url: str | None) -> str:
    options = layout.options
    limits = [f"{word} {options[name]}" for name, word in _LIMITS.items() if options.get(name)]
    lines = [_network(layout), f"The sandbox's limits: {', '.join(limits)}." if limits else ""]
    if level == "confined":
        lines.append(
            f"Your workspace is {layout.workspace}; use that path wherever /workspace is "
            "mentioned. You can write only there, in $HOME and in $TMPDIR (not /tmp). "
            "sudo and apt-get do not work; pip and npm do."
        )
        lines.append(f"The file viewer's server url is {viewer_url}." if viewer_url else "")
    return "\n".join(filter(None, lines))
