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

from ringway._bench import idx, records
from ringway._bench.tasks import TASKS
from ringway._bench.training import deal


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


def test_evaluation_scores_each_sample_once_when_shards_are_uneven(tmp_path):
    script = tmp_path / "evaluate.py"
    script.write_text(
        "import torch, torch.distributed as dist\n"
        "from ringway._bench import tasks, training\n"
        "dist.init_process_group('gloo')\n"
        "guesses = torch.eye(2)[torch.arange(1003) % 2]\n"
        "held_out = tasks.Samples(guesses, torch.zeros(1003).long())\n"
        "quality = training.evaluate(tasks.TASKS['digits'], torch.nn.Identity(), held_out)\n"
        "assert quality == 502 / 1003, quality\n"
        "dist.barrier()\n"
        "dist.destroy_process_group()\n"
    )
    assert subprocess.run([tools.require("ringway"), "run", "-n", "2", script]).returncode == 0


@pytest.fixture
def fashion_mnist():
    folder = idx.SYSTEM_FOLDER / "fashion-mnist"
    if not folder.is_dir():
        tools.unavailable("Debian's dataset-fashion-mnist is not installed")
    return folder


def test_fashion_mnist_is_the_published_data(fashion_mnist):
    training, held_out = TASKS["fashion-mnist"].data(fashion_mnist)
    assert training.inputs.shape == (60_000, 784)
    assert (training.inputs.min(), training.inputs.max()) == (0, 1)
    assert held_out.labels.bincount().tolist() == [1000] * 10


def test_another_data_sets_files_are_refused(bench, fashion_mnist):
    done = bench(f"mnist --data-dir {fashion_mnist}", status=2)
    assert "train-images-idx3-ubyte.gz is truncated, altered or not mnist's" in done.stderr


@pytest.mark.slow
def test_fashion_mnist_reaches_its_target(bench, fashion_mnist):
    (record,) = bench(f"fashion-mnist --backend ringway --data-dir {fashion_mnist} --json").records
    assert record["status"] == "reached"
    assert record["quality"] >= 0.86
