"""Find out why the kernel refused a namespace or a link, and what the user can do about it."""

import re
from collections.abc import Sequence
from pathlib import Path

from ringway._core.errors import UsageError

_CAP_NET_ADMIN = 1 << 12
_CAP_SYS_ADMIN = 1 << 21
_MODULES = {"bridge": "bridge", "veth": "veth", "tbf": "sch_tbf"}
_MISSING = re.compile("unknown|not supported|no such file", re.I)


def privileged() -> bool:
    """Whether this process may make and wire network namespaces as it is."""
    needed = _CAP_NET_ADMIN | _CAP_SYS_ADMIN
    return int(_status(Path("/proc"), "CapEff"), 16) & needed == needed


def of_namespace(complaint: str, proc: Path = Path("/proc")) -> UsageError:
    """The error for `unshare` or `nsenter` having failed with `complaint`."""
    return _error(_namespace_cause(complaint, proc), complaint)


def of_link(complaint: str, commands: Sequence[str], proc: Path = Path("/proc")) -> UsageError:
    """The error for `ip` or `tc` having failed with `complaint` on one of a batch of commands."""
    line = re.search(r"Command failed -:(\d+)", complaint)
    failed = commands[int(line[1]) - 1] if line else ""
    for kind, module in _MODULES.items():
        if kind in failed.split() and _MISSING.search(complaint):
            cause = (
                f"this kernel has no {kind} loaded; run `sudo modprobe {module}` (on the host, "
                "if this is a container), or use a kernel that has it"
            )
            return _error(cause, complaint)
    if "not permitted" in complaint or "denied" in complaint:
        return of_namespace(complaint, proc)
    return _error(f"the kernel refused `{failed or commands[0]}`", complaint)


def _namespace_cause(complaint: str, proc: Path) -> str:
    def sysctl(name: str) -> str:
        path = proc / "sys" / name.replace(".", "/")
        return path.read_text().strip() if path.exists() else ""

    if "unrecognized option" in complaint:
        return "`unshare` is too old; install util-linux 2.36 or later, or run as root"
    if "No space left" in complaint:
        limits = ("user.max_user_namespaces", "user.max_net_namespaces")
        name = min(limits, key=lambda limit: int(sysctl(limit) or 0))
        return f"{name} is {sysctl(name)}, which allows no more; run `sudo sysctl {name}=15000`"
    if sysctl(name := "kernel.unprivileged_userns_clone") == "0":
        return f"user namespaces are turned off; run `sudo sysctl {name}=1`, or run as root"
    if _status(proc, "Seccomp") == "2" and "unshare failed" in complaint:
        return (
            "a seccomp filter forbids namespaces, as in most containers; start the container with "
            "`--security-opt seccomp=unconfined --security-opt apparmor=unconfined`"
        )
    if sysctl(name := "kernel.apparmor_restrict_unprivileged_userns") == "1":
        return f"AppArmor restricts user namespaces; run `sudo sysctl {name}=0`, or run as root"
    return (
        "the kernel or a security policy forbids namespaces here; run as root, outside any "
        "chroot or sandbox, or in a container started with `--privileged`"
    )


def _status(proc: Path, field: str) -> str:
    found = re.search(rf"^{field}:\s*(\S+)", (proc / "self/status").read_text(), re.M)
    return found[1] if found else "0"


def _error(cause: str, complaint: str) -> UsageError:
    first_line = complaint.strip().partition("\n")[0]
    return UsageError(f"cannot make shaped links: {cause} ({first_line})")
