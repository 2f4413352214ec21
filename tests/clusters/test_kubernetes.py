"""What is Kubernetes' own, against its real control plane."""

import json
import re

import pytest
import yaml
from support import awkward
from support.daemons import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

SLEEP = "print('working'); time.sleep(600)"
TINY_SWEEP = ["bench", "allreduce", "--sizes=1K", "--budget=0.05", "--backend=ringway"]


def test_the_printed_manifests_are_valid_and_keep_their_text(cluster, laptop):
    flags = ["--dry-run", "-N3", "--gpus=2", "--cpus=3", "--memory=1.5GiB", "--time=1:00:00"]
    text = laptop.ok(*laptop.scheduler, *flags, laptop.script(""), *awkward.WORDS)
    assert not cluster.objects()
    strict = ["--validate=strict", "--dry-run=server", "--warnings-as-errors", "--output=json"]
    job, _ = json.JSONDecoder().raw_decode(cluster.kubectl("create", "-f-", *strict, input=text))
    (read,) = job["spec"]["template"]["spec"]["containers"]
    (meant,) = next(yaml.safe_load_all(text))["spec"]["template"]["spec"]["containers"]
    assert read["args"] == meant["args"]
    assert read["resources"]["limits"] == {"cpu": "3", "memory": "1536Mi", "nvidia.com/gpu": "2"}


def test_pods_spread_out_have_only_the_copy_and_go_with_their_job(cluster, laptop):
    (laptop.directory / "src").mkdir()
    (laptop.directory / "src/.ringwayignore").write_text("*.pt\n")
    for name in ("src/config.yaml", "src/weights.pt", "elsewhere.txt"):
        (laptop.directory / name).touch()
    script = laptop.script("print(sorted(os.listdir()), sorted(os.listdir('src')))", "src/a.py")
    output = laptop.ok(*laptop.scheduler, "-N3", "--wait", laptop.directory / script)
    assert output.count("['src'] ['.ringwayignore', 'a.py', 'config.yaml']\n") == 3
    assert len({pod["spec"]["nodeName"] for pod in cluster.objects("pods")}) == 3
    assert len(cluster.objects("secrets,services")) == 3

    job = cluster.objects("jobs")[0]["metadata"]["name"]
    cluster.kubectl("delete", "job", job)
    until(lambda: not cluster.objects())
    assert laptop.status(job)["state"] == "succeeded"
    assert "the cluster no longer has" in laptop.submit("logs", job).stderr
    laptop.ok("delete", job)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [(["--image=typo"], "ErrImagePull: no image typo"), (["--gpus=8"], "Insufficient nvidia")],
)
def test_a_job_that_cannot_start_says_why_and_can_be_cancelled(cluster, laptop, flags, reason):
    job = laptop.ok(*laptop.scheduler, "-N2", *flags, laptop.script("")).strip()
    laptop.await_state(job, "pending", reason)
    laptop.ok("cancel", job)
    assert laptop.status(job)["state"] == "cancelled"
    until(lambda: not cluster.objects("pods"))


def test_a_quota_is_named(cluster, laptop):
    cluster.kubectl("create", "quota", "few", "--hard=pods=0", user="admin")
    until(lambda: cluster.objects("quota")[0]["status"].get("used"))
    job = laptop.ok(*laptop.scheduler, laptop.script("")).strip()
    laptop.await_state(job, "pending", "exceeded quota: few")


def test_a_job_that_is_refused_in_part_leaves_nothing(cluster, laptop):
    cluster.kubectl("create", "quota", "few", "--hard=services=0", user="admin")
    until(lambda: cluster.objects("quota")[0]["status"].get("used"))
    done = laptop.submit(*laptop.scheduler, "-N2", "--gpus=8", laptop.script(""))
    assert (done.returncode, "exceeded quota" in done.stderr) == (2, True), done
    until(lambda: not cluster.objects())
    assert laptop.ok("status") == ""


def test_another_namespace_is_refused_in_kubernetes_words(laptop):
    done = laptop.submit(*laptop.scheduler, "--namespace=default", laptop.script(""))
    assert done.returncode == 2
    assert 'cannot create resource "jobs"' in done.stderr


def test_the_time_limit_keeps_the_output(laptop):
    done = laptop.submit(*laptop.scheduler, "--time=15s", "--wait", laptop.script(SLEEP))
    assert done.returncode == 143, done
    assert "its time ran out" in done.stderr
    assert "[0] working" in laptop.ok("logs")


def test_an_evicted_pod_ends_the_job_and_the_other_says_why(cluster, laptop):
    job = laptop.ok(*laptop.scheduler, "-N2", laptop.script(SLEEP)).strip()
    laptop.await_output(job, "working", 2)
    cluster.kubectl("delete", "pod", "--selector=batch.kubernetes.io/job-completion-index=1")
    assert laptop.await_state(job, "failed")["detail"] == "a pod was deleted"
    done = laptop.submit("logs", job)
    assert "SIGTERM" in done.stdout
    assert "1 of the pods" in done.stderr


def test_a_stream_that_drops_loses_and_repeats_no_line(cluster, laptop, monkeypatch):
    monkeypatch.setattr(cluster.kubelet, "streams_last", 1)
    script = laptop.script("for step in range(200): print(step % 100); time.sleep(0.05)")
    output = laptop.ok(*laptop.scheduler, "--wait", script)
    assert re.findall(r"\[0\] (\d+)", output) == [str(step % 100) for step in range(200)]


def test_a_log_that_cannot_be_read_is_an_error_and_keeps_its_job(cluster, laptop, monkeypatch):
    monkeypatch.setattr(cluster.kubelet, "serves_logs", False)
    done = laptop.submit(*laptop.scheduler, "--name=mute", "--wait", laptop.script(""))
    assert (done.returncode, "could not be read to its end" in done.stderr) == (2, True), done
    assert "could not read the log" in laptop.submit("delete", "mute").stderr
    assert cluster.objects("pods")


def test_a_patch_is_merged_by_kubernetes_rules(cluster, laptop):
    patch = """\ufeff
        spec:
          template:
            spec:
              nodeSelector: {kubernetes.io/hostname: worker-c}
              containers: [{name: ringway, env: [{name: EXTRA, value: given}]}]
    """
    (laptop.directory / "patch.yaml").write_text(patch, newline="\r\n")
    flags = ["--patch=patch.yaml", "--no-copy", "--no-python", "--wait"]
    output = laptop.ok(*laptop.scheduler, *flags, "printenv", "EXTRA", "_RINGWAY_NODE")
    assert output == "[0] given\n[0] worker-c\n"


def test_records_on_a_volume_outlast_the_job_and_come_back_too(cluster, laptop, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    disk.chmod(0o777)
    size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadWriteMany"]}
    volume = modes | {"capacity": size, "hostPath": {"path": str(disk)}}
    claim = modes | {"resources": {"requests": size}}
    for kind, spec in (("PersistentVolume", volume), ("PersistentVolumeClaim", claim)):
        made = {"apiVersion": "v1", "kind": kind, "metadata": {"name": "shared"}, "spec": spec}
        cluster.kubectl("create", "-f-", user="admin", input=json.dumps(made))
    flags = ["--volume=shared:/mnt/shared", "--wait"]
    laptop.ok(*laptop.scheduler, *flags, *TINY_SWEEP, "--results=/mnt/shared/out")
    (stored,) = (disk / "out").glob("*.json")
    assert laptop.records() == [json.loads(stored.read_text())]


def test_a_sweep_outlives_a_node_and_records_what_it_could_not_run(cluster, laptop):
    sweep = ["bench", "digits", "--backend=ringway", "--workers=2,3,1", "--target=1"]
    flags = ["-N2", "--env=OMP_NUM_THREADS=1"]
    job = laptop.ok(*laptop.scheduler, *flags, *sweep, "--epochs=60").strip()
    second = f"{job}-1-"
    containers = cluster.kubelet.containers
    until(lambda: any(b"epoch" in line for c in list(containers.values()) for _, line in c.lines))
    next(c for name, c in containers.items() if name.startswith(second)).process.kill()
    laptop.await_state(job, "failed")
    laptop.ok("fetch")
    outcomes = [(record["workers"], record["status"]) for record in laptop.records()]
    assert outcomes == [(2, "failed"), (3, "failed"), (1, "missed")]
