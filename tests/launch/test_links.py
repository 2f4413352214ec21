"""Network namespaces behind shaped links."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import namespaces
from support.tools import require

from ringway._core.errors import UsageError
from ringway._launch import links, refusals


@pytest.fixture(params=["as we are", "unprivileged"])
def user(request):
    """A prefix for the launcher. Root becomes an ordinary user through a user namespace."""
    namespaces.require_namespaces()
    if request.param == "as we are":
        return []
    return [require("unshare"), "--map-user=1234", "--map-group=1234"]


def test_ranks_have_a_network_each_and_stay_themselves(launcher, user):
    script = launcher.script("""
        import json, socket
        open(f"file{rank}", "w")
        facts = [os.getuid(), os.stat(f"file{rank}").st_uid, os.environ["GLOO_SOCKET_IFNAME"]]
        print(json.dumps([os.readlink("/proc/self/ns/net"), *facts]))
    """)
    done = launcher.run("-n", 2, "--bandwidth", "1gbit", script, prefix=user)
    assert done.returncode == 0, done.stderr
    reports = [json.loads(line[4:]) for line in done.stdout.splitlines()]
    ours = str(Path("/proc/self/ns/net").readlink())
    assert len({ours, *(report[0] for report in reports)}) == 3
    uid = 1234 if user else os.getuid()
    assert [report[1:] for report in reports] == [[uid, uid, links.INTERFACE]] * 2
    assert (launcher.directory / "file1").stat().st_uid == os.getuid()


@pytest.mark.parametrize("senders", ["[0]", "[1, 2]"])
def test_a_link_limits_both_directions(launcher, senders):
    """Rank 0 trades with two peers at once, so only its own link can hold the total down."""
    namespaces.require_namespaces()
    script = launcher.script(f"""
        import socket
        from concurrent.futures import ThreadPoolExecutor
        SIZE, store = 1_000_000, (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))

        def trade(peer):
            if rank in {senders}:
                peer.sendall(bytes(SIZE)), peer.recv(1)
            else:
                assert len(peer.makefile("rb").read(SIZE)) == SIZE
                peer.send(b".")

        if rank == 0:
            server = socket.create_server(store)
            peers = [server.accept()[0] for _ in range(2)]
            start = time.monotonic()
            for peer in peers:
                peer.send(b".")
            list(ThreadPoolExecutor(2).map(trade, peers))
            print(2 * SIZE * 8 / (time.monotonic() - start))
        else:
            while (peer := socket.socket()).connect_ex(store):
                time.sleep(0.02)
            peer.recv(1)
            trade(peer)
    """)
    done = launcher.run("-n", 3, "--bandwidth", "50mbit", script)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout[4:]) < 50e6


def test_sigkill_leaves_no_process_to_hold_a_namespace(launcher, user):
    script = launcher.script("print('ready'); time.sleep(600)")
    process = launcher.start("-n", 2, "--bandwidth", "1gbit", script, prefix=user)
    assert all(process.stdout.readline() for _ in range(2))
    family = psutil.Process(process.pid).children(recursive=True)
    assert [member.name() for member in family].count("cat") >= 3
    process.kill()

    def gone(member):
        try:
            return member.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    launcher.wait_until(lambda: all(map(gone, family)))


@pytest.mark.parametrize("bandwidth", [10**4, 10**8, 5 * 10**8, 10**12])
def test_no_packet_is_too_large_for_the_shapers_bucket(bandwidth):
    with namespaces.hosts(1, bandwidth) as (host,):
        show = [require("ip"), "-json", "-details", "link", "show", links.INTERFACE]
        (link,) = json.loads(subprocess.check_output([*host.admin_prefix, *show]))
    assert 1514 <= link["gso_max_segs"] * 1514 < max(bandwidth / 8000, 2 * 1514)


def test_commands_share_a_host_whose_link_can_be_cut():
    serve = "import socket; s = socket.create_server(('', 5000)); print(flush=True); input()"
    call = "import socket, sys; socket.create_connection((sys.argv[1], 5000))"

    def reaches(host, address):
        command = [*host.prefix, sys.executable, "-c", call, address]
        return subprocess.run(command, capture_output=True).returncode == 0

    with namespaces.hosts(2) as (near, far):
        command = [*near.prefix, sys.executable, "-c", serve]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            server.stdout.readline()
            assert reaches(near, "127.0.0.1")
            assert not reaches(far, "127.0.0.1")
            assert reaches(far, near.address)
            cut = [require("ip"), "link", "set", links.INTERFACE, "down"]
            subprocess.run([*far.admin_prefix, *cut], check=True)
            assert not reaches(far, near.address)
            server.communicate(b"\n")


@pytest.mark.slow  # `ringway bench` has a quick test of Gloo on shaped links.
def test_gloo_works_across_the_links(launcher):
    namespaces.require_namespaces()
    script = launcher.script("""
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.all_reduce(total := torch.tensor(rank + 1))
        print(total.item())
        dist.destroy_process_group()
    """)
    done = launcher.run("-n", 2, "--bandwidth", "1gbit", script)
    assert sorted(done.stdout.splitlines()) == ["[0] 3", "[1] 3"], done.stderr


def test_a_kernel_that_allows_no_namespaces_is_explained(launcher):
    namespaces.require_namespaces()
    # The limit is per user namespace, so this changes it for the launcher alone.
    forbid = 'echo 0 > /proc/sys/user/max_net_namespaces && exec "$@"'
    prefix = [require("unshare"), "--map-root-user", "sh", "-c", forbid, "sh"]
    done = launcher.run("--bandwidth", "1gbit", "--no-python", "true", prefix=prefix)
    assert done.returncode == 2
    [line] = done.stderr.splitlines()
    assert "user.max_net_namespaces is 0" in line
    assert "sudo sysctl" in line


def test_a_missing_tool_is_named_with_its_package(monkeypatch):
    monkeypatch.setattr(links.shutil, "which", lambda *args, **options: None)
    with pytest.raises(UsageError, match="`unshare` is not installed; install util-linux"):
        links.network(2).__enter__()


DENIED = "unshare: unshare failed: Operation not permitted"
NO_MAP = "unshare: write failed /proc/self/uid_map: Operation not permitted"


@pytest.mark.parametrize(
    ("complaint", "seccomp", "sysctl", "advice"),
    [
        (DENIED, 0, ("unprivileged_userns_clone", "0"), "unprivileged_userns_clone=1"),
        (NO_MAP, 0, ("apparmor_restrict_unprivileged_userns", "1"), "AppArmor restricts"),
        (DENIED, 2, ("apparmor_restrict_unprivileged_userns", "1"), "seccomp=unconfined"),
        (DENIED, 0, ("unprivileged_userns_clone", "1"), "a security policy"),
        ("unshare: unrecognized option '--map-user=7'", 0, ("unrelated", ""), "too old"),
    ],
)
def test_a_refused_namespace_gets_advice(tmp_path, complaint, seccomp, sysctl, advice):
    files = {"self/status": f"Seccomp:\t{seccomp}\n", f"sys/kernel/{sysctl[0]}": sysctl[1]}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    message = str(refusals.of_namespace(complaint, tmp_path))
    assert advice in message
    assert complaint in message


@pytest.mark.parametrize(
    ("complaint", "advice"),
    [
        ("Error: Unknown device type.\nCommand failed -:1", "modprobe veth"),
        ("Error: Specified qdisc kind is unknown.\nCommand failed -:2", "modprobe sch_tbf"),
        ("RTNETLINK answers: Invalid argument\nCommand failed -:2", "refused `qdisc add"),
    ],
)
def test_a_refused_link_gets_advice(complaint, advice):
    commands = ["link add port0 type veth", "qdisc add dev port0 root tbf"]
    assert advice in str(refusals.of_link(complaint, commands))
