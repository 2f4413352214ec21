"""How ranks find each other."""

import contextlib
import os
import socket
import subprocess
import time

import psutil
import pytest
import torch
import torch.distributed as dist
from support import namespaces
from support.ranks import Ranks, join
from support.tools import require

from ringway import JobError
from ringway._collectives.mesh.board import Board


def total(rank):
    dist.all_reduce(tensor := torch.ones(1))
    return tensor.item(), dist.group.WORLD.transport


def listeners(process):
    return [c for c in process.net_connections("tcp") if c.status == psutil.CONN_LISTEN]


def test_strangers_can_neither_join_nor_disturb_and_ports_stay_in_range():
    def late(rank, path):
        from ringway._collectives.mesh import build

        if rank == 1:  # Holds the job in the state in which every listener is open.
            call = build._Builder._call

            def held(*args):
                while not (path / "go").exists():
                    time.sleep(0.01)
                return call(*args)

            build._Builder._call = held
        join(rank, 2, path / "store")
        return total(rank)

    env = {"RINGWAY_TRANSPORT": "tcp", "RINGWAY_PORTS": "24100-24199"}
    with Ranks(2, env=env) as ranks, contextlib.ExitStack() as strangers:
        ranks.submit(late, ranks.folder)
        while not (found := listeners(ranks.processes[0])):
            time.sleep(0.01)
        [(address, port)] = [listener.laddr for listener in found]
        assert address == "127.0.0.1" and 24100 <= port <= 24199
        claim = (1).to_bytes(4, "little") + bytes(49)  # Well formed, as rank 1, with no key.
        for said in [b"", b"GET / HTTP/1.1\r\n\r\n", os.urandom(5000), claim] * 80:
            strangers.enter_context(socket.create_connection((address, port))).sendall(said)
        socket.create_connection((address, port)).close()
        (ranks.folder / "go").touch()
        assert ranks.outcomes() == [(2, "tcp")] * 2
        assert not any(listeners(process) for process in ranks.processes)


@pytest.mark.parametrize(
    ("name", "value"),
    [("RINGWAY_TOKEN", "secret"), ("RINGWAY_TRANSPORT", "tcp"), ("RINGWAY_ALGORITHM", "ring")],
)
def test_settings_that_differ_are_named(name, value):
    def check(rank, path):
        if rank == 1:
            os.environ[name] = value
        with pytest.raises(JobError, match=f"{name} must be the same on all ranks"):
            join(rank, 2, path)

    with Ranks(2) as ranks:
        ranks.run(check, ranks.folder / "store")


def test_ranks_that_never_come_are_listed():
    with Ranks(2) as ranks:
        errors = ranks.attempt(join, 4, ranks.folder / "store", "ringway", 0.5)
    assert [str(error) for error in errors] == [
        "ranks 2, 3 did not join the group within 0.5 s"
    ] * 2


def test_groups_can_be_made_again_on_one_store_and_leak_nothing():
    def check(rank, path):
        store, counts = dist.FileStore(str(path), 2), []
        for _ in range(5):
            dist.init_process_group("ringway", store=store, rank=rank, world_size=2)
            dist.all_reduce(torch.ones(2, 50_000).T, async_op=True).get_future().wait()
            dist.destroy_process_group()
            me = psutil.Process()
            shared = [
                entry for entry in me.memory_maps(grouped=False) if "memfd:ringway" in entry.path
            ]
            counts.append((me.num_fds(), me.num_threads(), len(shared)))
        assert counts[-1][:2] <= counts[0][:2] and counts[-1][2] == 0

    with Ranks(2) as ranks:
        ranks.run(check, ranks.folder / "store")


@pytest.fixture(scope="module")
def lab():
    """Three hosts. Each also has a decoy bridge, with the same address on all."""
    with namespaces.hosts(3) as hosts:
        for host in hosts:
            commands = "link add a0 type bridge\naddr add 172.17.0.1/16 dev a0\nlink set a0 up\n"
            subprocess.run(
                [*host.admin_prefix, require("ip"), "-batch", "-"],
                input=commands,
                text=True,
                check=True,
            )
        with Ranks(3, setup=[namespaces.entry(host) for host in hosts]) as ranks:
            yield hosts, ranks


def meet(rank, method, env):
    os.environ.update(env)
    try:
        dist.init_process_group("ringway", method, rank=rank, world_size=3)
        return total(rank)
    finally:
        for name in env:
            del os.environ[name]
        if dist.is_initialized():
            dist.destroy_process_group()


def test_no_interface_needs_naming_when_the_stores_host_calls_itself_localhost(lab):
    hosts, ranks = lab

    def check(rank, address):
        return meet(rank, f"tcp://{address if rank else 'localhost'}:29600", {})

    assert ranks.run(check, hosts[0].address) == [(3, "tcp")] * 3


def test_no_interface_needs_naming_with_a_file_for_a_store(lab):
    _, ranks = lab
    assert ranks.run(meet, f"file://{ranks.folder}/a", {}) == [(3, "tcp")] * 3


def test_the_advertised_address_is_the_one_that_is_called(lab):
    hosts, ranks = lab

    def check(rank, name, addresses):
        return meet(rank, f"file://{ranks_folder}/{name}", {"RINGWAY_ADDRESS": addresses[rank]})

    ranks_folder, right = ranks.folder, [host.address for host in hosts]
    assert ranks.run(check, "b", right) == [(3, "tcp")] * 3
    for error in ranks.attempt(check, "c", ["172.17.0.1", *right[1:]]):
        assert "cannot reach rank 0" in str(error) and "172.17.0.1 port" in str(error)


def test_shared_memory_cannot_be_forced_across_hosts(lab):
    _, ranks = lab
    for error in ranks.attempt(meet, f"file://{ranks.folder}/d", {"RINGWAY_TRANSPORT": "shm"}):
        assert isinstance(error, JobError) and "cannot share memory" in str(error)


def test_a_rank_that_awaits_callers_gives_up_once_the_store_is_gone(monkeypatch):
    monkeypatch.setenv("RINGWAY_SILENCE", "2")
    listener = socket.create_server(("127.0.0.1", 0))
    where = listener.getsockname()
    holder = dist.TCPStore(*where, None, True, master_listen_fd=listener.detach())
    board = Board(dist.TCPStore(*where), 1, range(3), timeout=20)
    del holder
    with pytest.raises(JobError, match="holds the store went away"):
        while True:
            board.check([2])
            time.sleep(0.05)
    assert board.waited > 2
