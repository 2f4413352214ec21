"""Three workstations and a desk, each a network namespace, with a real sshd on each workstation.

The workstations are awkward in all the usual ways. Each has a disk of its own, a name that resolves
to loopback, a container bridge with the same address as the others', a /dev/shm of 64 MB, a login
script that prints, and a firewall that admits only ssh and Ringway's usual ports. Gamma is reached
through alpha, and no alias is a host's real name.
"""

import contextlib
import os
import pwd
import shlex
import subprocess
import time
import uuid

from support import namespaces
from support.launcher import PATIENCE, Launcher
from support.tools import require, unavailable

NAMES = ("alpha", "beta", "gamma")
ALL = ",".join(NAMES)
SSH_PORT = 2222  # An ordinary user may run these tests.

_RULES = """
flush ruleset
table inet filter {{
    chain input {{
        type filter hook input priority 0; policy drop;
        iif lo accept
        ct state established,related accept
        meta l4proto ipv6-icmp accept
        tcp dport {{ {ports} }} accept
    }}
}}
"""


class Lab:
    def __init__(self, folder, hosts, addresses):
        self.folder = folder
        *workstations, self.desk = hosts
        self.hosts = dict(zip(NAMES, workstations, strict=True))
        self.addresses = dict(zip(NAMES, addresses, strict=False))
        self.home = folder / "home"  # At this path, each sees its own.
        self.home.mkdir()
        self._mark = uuid.uuid4().hex

    def disk(self, name, path=None):
        """Where a workstation's view of a path within `home` lies."""
        return self.folder / name / (path or self.home).relative_to(self.home)

    def launcher(self):
        """At the desk, in a new folder that no workstation has."""
        (directory := self.home / f"project {uuid.uuid4().hex[:6]}").mkdir()
        env = {"RINGWAY_SSH": shlex.join(["ssh", "-F", str(self.folder / "ssh_config")])}
        return Launcher(directory, self._mark, self.desk.prefix, env)

    def admin(self, name, *command, input=None):
        host = self.hosts[name]
        command = [*host.admin_prefix, require(command[0]), *command[1:]]
        return subprocess.run(command, input=input, text=True, capture_output=True)

    def firewall(self, name, ports="29500-29599"):
        """Admit ssh and these ports, or with "all" everything."""
        rules = _RULES.format(ports=", ".join(filter(None, [str(SSH_PORT), ports])))
        done = self.admin(
            name, "nft", "-f", "-", input="flush ruleset" if ports == "all" else rules
        )
        if done.returncode:
            unavailable(f"nftables does not work here: {done.stderr}")

    def reset(self):
        for name in NAMES:
            self.firewall(name)

    def _configure_ssh(self):
        for key in ("host_key", "user_key"):
            keygen = [require("ssh-keygen"), "-q", "-t", "ed25519", "-N", ""]
            subprocess.run([*keygen, "-f", self.folder / key], check=True)
        (self.folder / "known").write_text("* " + (self.folder / "host_key.pub").read_text())
        (self.folder / "sshd_config").write_text(f"""
            Port {SSH_PORT}
            HostKey {self.folder}/host_key
            AuthorizedKeysFile {self.folder}/user_key.pub
            PasswordAuthentication no
            KbdInteractiveAuthentication no
            StrictModes no
            PidFile none
            SetEnv HOME={self.home} LAUNCH_TEST={self._mark}
            ForceCommand echo Welcome to the lab; eval "$SSH_ORIGINAL_COMMAND"
        """)
        aliases = "".join(f"Host {n}\nHostName {a}\n" for n, a in self.addresses.items())
        (self.folder / "ssh_config").write_text(f"""{aliases}
            ProxyJump alpha
            Host keyless
            HostName {self.addresses["beta"]}
            PubkeyAuthentication no
            Host unknown
            HostName {self.addresses["beta"]}
            UserKnownHostsFile /dev/null
            Host down
            HostName {self.addresses["beta"]}
            Port 29599
            Host *
            Port {SSH_PORT}
            IdentityFile {self.folder}/user_key
            UserKnownHostsFile {self.folder}/known
            KexAlgorithms curve25519-sha256
        """)

    @contextlib.contextmanager
    def _booted(self, name):
        bridge = "link add a0 type bridge\naddr add 172.17.0.1/16 dev a0\nlink set a0 up\n"
        self.admin(name, "ip", "-batch", "-", input=bridge).check_returncode()
        self.disk(name).mkdir()
        known = "".join(f"{address} {each}.lan\n" for each, address in self.addresses.items())
        known += f"127.0.0.1 localhost\n127.0.1.1 {name}-pc\n"
        (self.folder / f"{name}.hosts").write_text(known)
        log, config = self.folder / f"{name}.log", self.folder / "sshd_config"
        own_ids = f"unshare --map-user={os.geteuid()} --map-group={os.getegid()}"
        boot = f"""
            hostname {name}-pc
            mount --bind {self.disk(name)} {self.home}
            mount --bind {self.folder}/{name}.hosts /etc/hosts
            mount -t tmpfs -o size=64m shm /dev/shm
            mount -t tmpfs -o mode=755 run /run && mkdir -m 755 /run/sshd
            exec {own_ids if os.geteuid() else ""} {require("sshd")} -De -f {config}
        """
        command = [*self.hosts[name].admin_prefix, "unshare", "--uts", "--mount", "sh", "-ec", boot]
        with log.open("w") as stderr, subprocess.Popen(command, stderr=stderr) as sshd:
            try:
                deadline = time.monotonic() + PATIENCE
                while "Server listening" not in log.read_text():
                    assert sshd.poll() is None and time.monotonic() < deadline, log.read_text()
                    time.sleep(0.01)
                yield
            finally:
                sshd.kill()


@contextlib.contextmanager
def built(folder, *, ipv6_only=False, bandwidth=None):
    shells = [user.pw_shell for user in pwd.getpwall() if user.pw_uid == os.geteuid()]
    if shells and shells[0].endswith(("nologin", "false")):
        unavailable("sshd runs nothing for a user who has no login shell")
    with namespaces.hosts(len(NAMES) + 1, bandwidth) as hosts, contextlib.ExitStack() as running:
        addresses = [host.address for host in hosts]
        if ipv6_only:
            addresses = [f"fd00::{number}" for number in range(1, len(hosts) + 1)]
            for host, address in zip(hosts, addresses, strict=True):
                commands = f"addr del {host.address}/16 dev ring0\n"
                commands += f"addr add {address}/64 dev ring0 nodad\n"
                ip = [*host.admin_prefix, require("ip"), "-batch", "-"]
                subprocess.run(ip, input=commands, text=True, check=True)
        lab = Lab(folder, hosts, addresses)
        lab._configure_ssh()
        for name in NAMES:
            running.enter_context(lab._booted(name))
        lab.reset()
        yield lab
