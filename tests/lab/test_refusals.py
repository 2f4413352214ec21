"""What is found out before any rank starts, and the cure that is given."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from support.lab import ALL
from support.tools import slow

import ringway

TOUCH = ["--no-python", "touch", "started"]


def refusal(desk, *args, **options):
    done = desk.run(*args, **options)
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    assert "Traceback" not in done.stderr
    desk.wait_until(lambda: not desk.survivors())
    return done.stderr


def python_with(lab, desk, name, path):
    """Flags for alpha and this host, whose Python looks in that folder first."""
    wrapper = lab.folder / f"python-{path.name}"
    wrapper.write_text(f'#!/bin/sh\nPYTHONPATH={path} exec {sys.executable} "$@"\n')
    wrapper.chmod(0o755)
    (desk.directory / "hosts").write_text(f"alpha\n{name} python={wrapper}\n")
    return ["--hostfile", "hosts"]


def test_every_host_that_ssh_cannot_reach_is_named_with_its_cure(desk):
    said = refusal(desk, "--hosts", "alpha,keyless,unknown,down", *TOUCH)
    keyless, unknown, down = said.split("ringway: ssh cannot reach ")[1:]
    assert "Permission denied" in keyless and "ssh-copy-id keyless" in keyless
    assert "Run `ssh unknown` once" in unknown
    assert "Connection refused" in down and "`ssh down`" in down


def test_a_python_that_is_missing_or_has_no_ringway(desk):
    bare = shutil.which("python3", path=str(Path(sys.base_prefix) / "bin"))
    (desk.directory / "hosts").write_text(f"alpha python=/no/python\nbeta python={bare}\n")
    alpha, beta = refusal(desk, "--hosts", "hosts", *TOUCH).split("cannot start Ringway on ")[1:]
    assert "no such program: /no/python" in alpha
    assert "No module named 'ringway'" in beta and "Install Ringway" in beta


def test_another_release_of_ringway(lab, desk, tmp_path):
    (tmp_path / "ringway-9.9.dist-info").mkdir()
    (tmp_path / "ringway-9.9.dist-info/METADATA").write_text("Name: ringway\nVersion: 9.9\n")
    said = refusal(desk, *python_with(lab, desk, "beta", tmp_path), *TOUCH)
    assert re.search(f"beta has Ringway 9.9 .* is {re.escape(ringway.__version__)} ", said)


@pytest.mark.parametrize(("release", "noted"), [(None, False), ("2.1.0", True)])
def test_builds_of_pytorch_may_differ(lab, desk, tmp_path, release, noted):
    from importlib.metadata import version

    theirs = f"{release or version('torch').partition('+')[0]}+rocm6.4"
    (tmp_path / f"torch-{theirs}.dist-info").mkdir()
    (tmp_path / f"torch-{theirs}.dist-info/METADATA").write_text(
        f"Name: torch\nVersion: {theirs}\n"
    )
    done = desk.run(*python_with(lab, desk, "beta", tmp_path), "--no-python", "true")
    assert (done.returncode, "2.1 on beta" in done.stderr, bool(done.stderr)) == (0, noted, noted)


@pytest.mark.slow
def test_code_is_compared_as_far_as_the_script_imports(lab, desk):
    script = desk.script("import model")
    (desk.directory / "model.py").write_text("WIDTH = 1\n")
    (desk.directory / "notes.py").write_text("unrelated\n")
    for name in ("alpha", "beta"):
        shutil.copytree(desk.directory, lab.disk(name, desk.directory))
    on_beta = lab.disk("beta", desk.directory)
    (on_beta / "notes.py").unlink()
    (on_beta / "model.py").write_bytes(b"WIDTH = 1\r\n")
    assert desk.run("--hosts", "alpha,beta", desk.directory / script).returncode == 0

    (on_beta / "model.py").write_text("WIDTH = 2\n")
    beta, gamma = refusal(desk, "--hosts", ALL, script).splitlines()
    assert f"code in beta:{desk.directory} is not the same as here: model.py;" in beta
    assert f"gamma has no folder {desk.directory}; add --copy" in gamma

    (desk.directory / script).unlink()
    assert "same as on alpha: model.py" in refusal(desk, "--hosts", "alpha,beta", script)
    assert "alpha has no other.py in" in refusal(desk, "--hosts", "alpha", "other.py")


def test_what_only_a_host_can_tell_names_that_host(desk):
    assert "on alpha, beta: cannot run 'nothing'" in refusal(
        desk, "--hosts", "alpha,beta", "--no-python", "nothing"
    )
    assert "on beta: 2 devices cannot be dealt evenly among 3 ranks" in refusal(
        desk, "--hosts", "alpha,beta:3", "--device", "cuda:0,cuda:1", *TOUCH
    )


@pytest.mark.parametrize("ports", [slow(None), "40000-40009"])
def test_a_blocked_host_is_named_and_the_rule_that_is_given_cures_it(lab, desk, ports):
    env = {"RINGWAY_PORTS": ports or ""}
    for name in ("alpha", "gamma"):
        lab.firewall(name, ports or "29500-29599")
    lab.firewall("beta", None)
    if ports:  # It refuses at once, which spares a second wait.
        lab.admin("beta", "nft", "add rule inet filter input reject").check_returncode()
    said = refusal(desk, "--hosts", ALL, *TOUCH, env=env)
    port = re.match(r"ringway: alpha, gamma cannot reach beta on port (\d+)\n", said)[1]
    assert port.startswith("4000" if ports else "295")
    assert f"{lab.addresses['beta']} port {port}: " in said

    rule = shlex.split(re.search("sudo (nft .*)", said)[1])
    lab.admin("beta", *rule).check_returncode()
    assert desk.run("--hosts", ALL, "--no-python", "true", env=env).returncode == 0


@pytest.mark.slow
def test_gloo_behind_a_firewall_is_ended_with_the_cause_and_the_cure_works(desk):
    script = desk.script("""
        import torch.distributed as dist
        dist.init_process_group("gloo")
        dist.barrier()
    """)
    flags = ["--hosts", "alpha,beta", "--copy"]
    done = desk.run(*flags, script)
    verdict = done.stderr.splitlines()[-1]
    assert done.returncode == 1 and not desk.survivors()
    assert "gloo did not connect" in verdict and "open on alpha, beta. Add --replace" in verdict
    done = desk.run(*flags, "--replace", script)
    assert done.returncode == 0 and "any port" not in done.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--hosts", "alpha", "--bandwidth", "1gbit"], "cannot go with --hosts"),
        (["--hosts", "alpha", "--nnodes", "2"], "leave out --nnodes"),
        (["--copy"], "needs --hosts"),
        (["--hosts", "alpha", "-x", "NOT_SET_ANYWHERE"], "is not exported"),
        (["--hosts", "alpha", "-x", "NAME=caf\udce9"], r"'caf\udce9' is not UTF-8"),
    ],
)
def test_flags_that_do_not_go_together(desk, flags, cause):
    assert cause in refusal(desk, *flags, *TOUCH)
