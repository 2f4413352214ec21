"""Imitate hosts on a switch: network namespaces on a bridge, behind links that the kernel shapes.

    host 0 [ring0] --veth-- [port0] switch [port1] --veth-- [ring0] host 1

Each end of each veth pair has a token bucket, so a host can neither send nor receive faster than
its link. The bridge has a namespace too, and the real network is never touched.

No namespace has a name. Each is held by a `cat` that reads a pipe from this process, so when this
process dies, however it dies, they exit and the kernel takes everything down.

An ordinary user gets the right to do all this from a user namespace in which they are root.
Commands run in a second one, nested in it, where they have their own ids again.
"""

import contextlib
import ipaddress
import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ringway._core.errors import UsageError
from ringway._core.units import format_bandwidth
from ringway._launch import refusals

INTERFACE = "ring0"
BURST_SECONDS = 0.001  # Of its rate, which an idle link lets through at once.

# Set aside for benchmarks, so a name server or a proxy is unlikely to have an address in it.
_SUBNET = ipaddress.IPv4Network("198.18.0.0/16")
_BRIDGE_PORTS = 1023
_FRAME = 1514
_MOST_FRAMES = 65535  # In one packet, before the card cuts it up.
_BANDWIDTHS = range(10**4, 10**12 + 1)
_PACKAGES = {"unshare": "util-linux", "nsenter": "util-linux", "ip": "iproute2", "tc": "iproute2"}


@dataclass(frozen=True)
class Host:
    """One network namespace. Any number of commands may run in it at a time."""

    address: str
    prefix: tuple[str, ...]
    """Put this before a command to run it inside, under the same pid, as the real user."""
    admin_prefix: tuple[str, ...]
    """The same, with the right to change the network, as `ip link set ring0 down` needs."""

    @property
    def env(self) -> dict[str, str]:
        """Variables that override whatever describes the real network."""
        libraries = {f"{name}_SOCKET_IFNAME": INTERFACE for name in ("GLOO", "NCCL", "TP")}
        return libraries | {"RINGWAY_ADDRESS": ""}


@contextlib.contextmanager
def network(count: int, bandwidth: int | None = None) -> Iterator[list[Host]]:
    """Make `count` hosts that reach only each other, at `bandwidth` bits a second each way.

    With no bandwidth the links are not shaped. Where the kernel or the system's tools do not
    allow it, a UsageError says why and what to do.
    """
    if not 1 <= count <= _BRIDGE_PORTS:
        raise UsageError(f"a bridge joins 1 to {_BRIDGE_PORTS} network namespaces, not {count}")
    if bandwidth is not None and bandwidth not in _BANDWIDTHS:
        raise UsageError(
            f"a link's bandwidth must be from {format_bandwidth(_BANDWIDTHS[0])} to "
            f"{format_bandwidth(_BANDWIDTHS[-1])}, not {format_bandwidth(bandwidth)}"
        )
    unshare, nsenter = _tool("unshare"), _tool("nsenter")

    with contextlib.ExitStack() as held:
        # Real root needs no user namespace, and in one would lose access to other users' files.
        if refusals.privileged():
            switch = held.enter_context(_holder([unshare, "--net"]))
            as_admin: tuple[str, ...] = (nsenter,)
            as_user: tuple[str, ...] = ()
        else:
            switch = held.enter_context(_holder([unshare, "--map-root-user", "--net"]))
            as_admin = (nsenter, "--preserve-credentials", f"--user=/proc/{switch}/ns/user")
            own_ids = [f"--map-user={os.geteuid()}", f"--map-group={os.getegid()}"]
            user = held.enter_context(_holder([*as_admin, unshare, *own_ids]))
            as_user = (nsenter, "--preserve-credentials", f"--user=/proc/{user}/ns/user", "--")

        def inside(pid: int) -> tuple[str, ...]:
            return (*as_admin, f"--net=/proc/{pid}/ns/net", "--")

        pids = [held.enter_context(_holder([*as_admin, unshare, "--net"])) for _ in range(count)]
        hosts = [
            Host(_address(index), inside(pid) + as_user, inside(pid))
            for index, pid in enumerate(pids)
        ]
        _batch(inside(switch), "ip", _switch_commands(pids))
        for index, host in enumerate(hosts):
            _batch(host.admin_prefix, "ip", _host_commands(index, count))
        if bandwidth is not None:
            _batch(inside(switch), "tc", (_shape(f"port{i}", bandwidth) for i in range(count)))
            for host in hosts:
                _batch(host.admin_prefix, "tc", [_shape(INTERFACE, bandwidth)])
                _batch(host.admin_prefix, "ip", [_fit_packets(bandwidth)])
        yield hosts


def _address(index: int) -> str:
    return str(_SUBNET[index + 1])


def _mac(index: int) -> str:
    return "02:00:" + _SUBNET[index + 1].packed.hex(":")


def _switch_commands(pids: Sequence[int]) -> Iterator[str]:
    yield "link add switch up type bridge"
    for index, pid in enumerate(pids):
        peer = f"name {INTERFACE} address {_mac(index)} netns {pid}"
        yield f"link add port{index} up master switch type veth peer {peer}"


def _host_commands(index: int, count: int) -> Iterator[str]:
    yield "link set lo up"
    yield f"address add {_address(index)}/{_SUBNET.prefixlen} dev {INTERFACE}"
    yield f"link set {INTERFACE} up"
    # All namespaces share one table of 1,024 learnt neighbours, which 33 hosts would overflow.
    for other in range(count):
        if other != index:
            yield f"neighbour add {_address(other)} lladdr {_mac(other)} dev {INTERFACE}"


def _burst(bandwidth: int) -> int:
    """A smaller bucket loses tokens to late timers. A larger one lets whole messages through."""
    return max(int(bandwidth / 8 * BURST_SECONDS), 2 * _FRAME)


def _fit_packets(bandwidth: int) -> str:
    """The shaper cuts a packet that exceeds its bucket into frames, at many times the CPU time."""
    frames = min(_burst(bandwidth) * 2 // 3 // _FRAME, _MOST_FRAMES)
    return f"link set {INTERFACE} gso_max_segs {frames}"


def _shape(device: str, bandwidth: int) -> str:
    bytes_per_ms, burst = bandwidth // 8000, _burst(bandwidth)
    queue = min(max(50 * bytes_per_ms, 256 * _FRAME), 1 << 30)
    return f"qdisc add dev {device} root tbf rate {bandwidth}bit burst {burst} limit {queue}"


def _tool(name: str) -> str:
    search = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])
    if path := shutil.which(name, path=search):
        return path
    raise UsageError(
        f"cannot make shaped links: `{name}` is not installed; install {_PACKAGES[name]}"
    )


@contextlib.contextmanager
def _holder(prefix: Sequence[str]) -> Iterator[int]:
    """The pid of a process that keeps the namespaces that `prefix` makes."""
    with subprocess.Popen(
        [*prefix, "/bin/sh", "-c", "echo ready; exec /bin/cat"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={"LC_ALL": "C"},
        text=True,
        start_new_session=True,
    ) as process:
        assert process.stdout is not None
        with process.stdout:
            if (answer := process.stdout.readline()) != "ready\n":
                raise refusals.of_namespace(answer)
        try:
            yield process.pid
        finally:
            process.kill()  # Closing the pipe is not enough: a fork of ours may hold it too.


def _batch(prefix: Sequence[str], tool: str, commands: Iterable[str]) -> None:
    lines = list(commands)
    done = subprocess.run(
        [*prefix, _tool(tool), "-batch", "-"],
        input="".join(f"{line}\n" for line in lines),
        capture_output=True,
        env={"LC_ALL": "C"},
        text=True,
    )
    if done.returncode:
        raise refusals.of_link(done.stderr, lines)
