import json
import os
import pty
import re
import signal
import subprocess
from contextlib import suppress

import pytest
import torch
from support import tools

from ringway._bench import records, tables
from ringway._bench.loading import built_in
from ringway._bench.task import deal


def test_digits_is_the_default_and_backends_train_it_alike(bench, tmp_path):
    done = bench("--results out")
    title, _, row = done.stdout.strip().splitlines()
    assert title == "digits: time to 97.5% held-out accuracy"
    assert "epoch 1, step 1/8" in done.stderr

    gloo, ringway = sorted(map(records.load, (tmp_path / "out").iterdir()), key=lambda r: r.backend)
    assert re.search(rf"{ringway.seconds:.2f} s .* {gloo.seconds:.2f} s .*x$", row)
    assert (ringway.status, ringway.transport) == ("reached", "shm")
    *before, last = (point.quality for point in ringway.training.curve)
    assert max(before) < 0.975 <= last == ringway.quality
    # Two ranks' sum is the same in either order.
    assert [point.quality for point in gloo.training.curve] == [*before, last]
    assert ringway.training.learning_rate == pytest.approx(1e-3 * 2**0.5)


@pytest.mark.slow
def test_a_codec_against_a_baseline(bench, tmp_path):
    done = bench("--overlap full --compression int8 --baseline flat --target 0.8 --results out")
    theirs, ours = sorted(map(records.load, (tmp_path / "out").iterdir()), key=lambda r: r.backend)
    assert [(r.backend, r.overlap, r.compression, r.sync, r.status) for r in (ours, theirs)] == [
        ("ringway", "full", "int8", "allreduce", "reached"),
        ("gloo", "flat", "none", "allreduce", "reached"),
    ]
    weights = sum(
        parameter.numel() for parameter in built_in("digits", light=False).model().parameters()
    )
    assert weights < ours.bytes_sent < 2 * weights
    assert ours.split.compute > 0
    assert theirs.split is None
    assert theirs.bytes_sent == pytest.approx(4 * weights, rel=0.01)

    _, heading, first, last = done.stdout.strip().splitlines()
    assert heading.split()[:6] == ["workers", "links", "backend", "overlap", "compression", "time"]
    assert float(first.split()[-1][:-1]) == pytest.approx(theirs.seconds / ours.seconds, rel=0.01)
    assert last.split()[2:5] == ["gloo", "flat", "none"]


@pytest.mark.slow
def test_every_way_trains_and_the_exact_ones_alike(bench):
    overlaps, syncs = "ddp,flat,none,backward,full,stale", "allreduce,local:4,neighbours"
    done = bench(f"--backend ringway --overlap {overlaps} --sync {syncs} --epochs 4 --json")
    qualities = {tables.label("", records.Record(**r)).strip(): r["quality"] for r in done.records}
    for exact in ("flat", "none", "backward", "full"):
        assert qualities[exact] == pytest.approx(qualities[""], abs=1.5 / 360)
    assert (
        min(qualities[name] for name in ("stale", "local:4", "neighbours")) > 0.5
    )  # Chance is 0.1.


@pytest.mark.slow
def test_compression_under_ddp_uses_the_hook(bench):
    done = bench("--backend ringway --compression none,bf16 --epochs 1 --json")
    whole, half = (record["bytes_sent"] for record in done.records)
    assert half == pytest.approx(whole / 2, rel=0.02)


@pytest.mark.slow
def test_a_missed_target_on_a_terminal():
    ours, theirs = pty.openpty()
    arguments = ["bench", "--backend", "gloo", "--workers", "1", "--epochs", "2", "--json"]
    with subprocess.Popen(
        [tools.require("ringway"), *arguments],
        stdout=subprocess.PIPE,
        stderr=theirs,
        env={**os.environ, "TERM": "xterm", "COLUMNS": "120"},
    ) as process:
        os.close(theirs)
        screen = b""
        with suppress(OSError):  # Linux reports the end of a terminal as an error.
            while piece := os.read(ours, 4096):
                screen += piece
        os.close(ours)
        record = json.loads(process.stdout.read())
    assert process.returncode == 0
    assert "━" in screen.decode()
    assert "epoch 2, step 15/15" in screen.decode()
    assert record["format"] == 1
    assert [record[key] for key in ("task", "backend", "transport", "workers", "status")] == [
        *("digits", "gloo", "none", 1, "missed")
    ]
    assert 0.5 < record["quality"] < 0.975
    assert record["seconds"] == record["training"]["curve"][1]["seconds"]


@pytest.mark.slow
def test_a_sweep_goes_on_after_a_failed_run(bench, sabotage):
    sabotage("os.kill(os.getpid(), 9)")
    done = bench("digits --workers 1 --json", status=1)
    assert [(r["backend"], r["status"], r["seconds"]) for r in done.records] == [
        ("ringway", "failed", None),
        ("gloo", "failed", None),
    ]


def test_ctrl_c_ends_the_whole_sweep(sabotage):
    sabotage("import time; print('ready'); time.sleep(600)")
    command = [tools.require("ringway"), "bench", "--workers", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("ready" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "gloo" not in process.stderr.read()
    assert process.returncode == 130


@pytest.mark.parametrize(("samples", "workers"), [(1200, 3), (1437, 2), (150, 4)])
def test_an_epoch_deals_out_every_sample_evenly(samples, workers):
    dealt = deal(samples, 100, workers, torch.Generator().manual_seed(0))
    assert (dealt.shape[0], dealt.shape[2]) == (workers, 100)
    uses = dealt.flatten().bincount(minlength=samples)
    assert uses.min() >= 1
    assert uses.max() - uses.min() <= 1
    assert dealt.numel() - samples < 100 * workers


@pytest.mark.slow
def test_evaluation_scores_each_sample_once_on_uneven_shards_with_rank_0s_buffers(tmp_path):
    script = tmp_path / "evaluate.py"
    script.write_text(
        "import torch, torch.distributed as dist\n"
        "from ringway._bench import loading, training\n"
        "dist.init_process_group('gloo')\n"
        "guesses = torch.eye(2)[torch.arange(1003) % 2]\n"
        "held_out = torch.utils.data.TensorDataset(guesses, torch.zeros(1003).long())\n"
        "model = torch.nn.BatchNorm1d(2)\n"
        "model.running_mean[1] = 5 * dist.get_rank()\n"
        "task = loading.built_in('digits', light=False)\n"
        "task.rank, task.workers = dist.get_rank(), 2\n"
        "quality = training.evaluate(task, model, held_out)\n"
        "assert quality == 502 / 1003, quality\n"
        "dist.barrier()\n"
        "dist.destroy_process_group()\n"
    )
    assert subprocess.run([tools.require("ringway"), "run", "-n", "2", script]).returncode == 0
