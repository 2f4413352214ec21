"""A real Slurm: a login node with the controller, and four nodes, each a network namespace.

It runs from the packages that `.ci/cluster-tools` has unpacked. The nodes share the disk, and none
can resolve another's name, so only the addresses in Slurm's configuration lead anywhere.
"""

import contextlib
import os
import subprocess
import sysconfig

from support import namespaces
from support.daemons import daemon, require_root, until
from support.tools import BIN, unavailable

NODES = ("n1", "n2", "n3", "n4")

_USR = BIN.parent / "slurm/usr"
_LIB = _USR / "lib" / sysconfig.get_config_var("MULTIARCH")
_CONFIGURATION = """
ClusterName=test
SlurmctldHost=login({login})
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
PluginDir={lib}/slurm-wlm
PlugStackConfig={folder}/plugstack.conf
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmdLogFile={folder}/steps-%n.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
KillWait=15
MinJobAge={memory}
{nodes}
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=closed Nodes=ALL State=DOWN
"""


class Slurm:
    def __init__(self, folder, hosts):
        self.folder = folder
        self.login, *self._nodes = hosts
        self.env = {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "PATH": f"{_USR}/bin:{BIN}:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": f"{_LIB}:{_LIB}/slurm-wlm",
        }

    def run(self, *command, env=None, **options):
        """On the login node."""
        return subprocess.run(
            [*self.login.prefix, *map(str, command)],
            env=os.environ | self.env | (env or {}),
            **{"capture_output": True, "text": True, "timeout": 180} | options,
        )

    def address(self, node):
        return self._nodes[NODES.index(node)].address

    @contextlib.contextmanager
    def forgetful(self):
        self._configure(memory=2)
        self.run("scontrol", "reconfigure").check_returncode()
        try:
            yield
        finally:
            self._configure()
            self.run("scontrol", "reconfigure").check_returncode()

    def _configure(self, memory=600):
        """`memory` is the seconds for which Slurm remembers a job."""
        nodes = "\n".join(
            f"NodeName={name} NodeAddr={host.address} CPUs=4 RealMemory=4096 Gres=gpu:2"
            for name, host in zip(NODES, self._nodes, strict=True)
        )
        values = {"folder": self.folder, "lib": _LIB, "login": self.login.address}
        text = _CONFIGURATION.format(nodes=nodes, memory=memory, **values)
        (self.folder / "slurm.conf").write_text(text)

    def clear(self):
        self.run("scancel", "--user=root").check_returncode()
        until(lambda: not self.run("squeue", "--noheader").stdout, self.folder)

    def _daemon(self, host, name, *command):
        (hosts := self.folder / f"{name}.hosts").write_text(
            f"127.0.0.1 localhost\n{host.address} {name}\n"
        )
        boot = f'hostname {name} && mount --bind {hosts} /etc/hosts && exec "$@"'
        # When this init of a PID namespace goes, so does every process that a job has left.
        alone = ["unshare", "--uts", "--mount", "--pid", "--mount-proc", "--kill-child"]
        command = [
            *host.prefix,
            *alone,
            "sh",
            "-c",
            '"$@"; exit',
            "sh",
            *(["sh", "-c", boot, "sh"]),
            *command,
        ]
        return daemon(command, self.folder / f"{name}.log", os.environ | self.env)

    def _start(self, running):
        folder = self.folder
        (folder / "munge.key").write_bytes(os.urandom(64))
        for index, device in enumerate(("/dev/null", "/dev/zero")):
            (folder / f"gpu{index}").symlink_to(device)
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # Loaded, and not used.
        for name in ("slurmctld", "slurmd", "slurmstepd"):  # Each knows what it is by its name.
            (folder / name).symlink_to(_USR / f"sbin/{name}-wlm")
        self._configure()
        files = [f"--{what}-file={folder}/munge.{what}" for what in ("key", "pid", "seed")]
        munged = [_USR / "sbin/munged", "--foreground", "--force", *files]
        munged = [*self.login.prefix, *munged, f"--socket={folder}/munge.socket"]
        running.enter_context(daemon(munged, folder / "munge.log", os.environ | self.env))
        until((folder / "munge.socket").exists, folder)
        running.enter_context(self._daemon(self.login, "login", folder / "slurmctld", "-D"))
        slurmd = [folder / "slurmd", "-D", "-d", folder / "slurmstepd"]
        for name, host in zip(NODES, self._nodes, strict=True):
            running.enter_context(self._daemon(host, name, *slurmd, "-N", name))
        idle = ["sinfo", "--noheader", "--partition=main", "--states=idle", "--format=%D %t"]
        until(lambda: self.run(*idle).stdout == f"{len(NODES)} idle\n", folder)


@contextlib.contextmanager
def built(folder):
    require_root()
    if not _USR.exists():
        unavailable("Slurm is not in .venv; run `make cluster-tools`")
    with namespaces.hosts(len(NODES) + 1) as hosts, contextlib.ExitStack() as running:
        slurm = Slurm(folder, hosts)
        slurm._start(running)
        yield slurm
