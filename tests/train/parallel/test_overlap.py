"""That work really overlaps, shown by its order and not by a clock; and how it is accounted for."""

import json
import time

import pytest
import torch
import torch.distributed as dist
from support.training import EXACT, WIDTH, batch, mlp, together
from torch import nn


def wide():
    return mlp(12)


@pytest.mark.parametrize("overlap", EXACT)
def test_gradients_leave_during_backward(trio, overlap):
    def train(rank):
        run, sent = together(wide, overlap=overlap), []
        run.steps(2)
        run.model.synchronize()
        dist.barrier()
        before = dist.group.WORLD.bytes_sent
        run.model[0].weight.register_hook(lambda _: sent.append(dist.group.WORLD.bytes_sent))
        run.step(2)
        run.model.synchronize()
        assert (sent[0] > before) == (overlap != "none")

    trio.run(train)


def test_in_full_overlap_a_step_returns_before_the_other_ranks_have_their_gradients(trio, tmp_path):
    def train(rank):
        run = together(wide, overlap="full")
        weight = run.model[0].weight
        run.steps(3)
        run.model.synchronize()
        while rank and not (tmp_path / "stepped").exists():
            time.sleep(0.01)
        run.step(3)
        run.optimizer.zero_grad()
        run.model.zero_grad()
        assert weight.shape == (WIDTH, WIDTH)
        (tmp_path / "stepped").touch()
        run.model.synchronize()

    trio.run(train, seconds=30)


def test_in_full_overlap_a_layer_waits_only_for_its_own_parameters(trio):
    def train(rank):
        run = together(wide, overlap="full")
        run.steps(3)
        run.model.synchronize()
        parameters = list(run.model.parameters())
        run.step(3)
        # As if no later layer's gradients had arrived.
        run.model._replica._flight.round.has_arrived = lambda _: False
        waiting = []
        for layer in run.model[::2]:
            layer.register_forward_hook(
                lambda *_: waiting.append(
                    sum(type(each) is not nn.Parameter for each in parameters)
                )
            )
        run.model(batch(0, 0))
        assert waiting == sorted(waiting, reverse=True)
        assert waiting[0] >= 20 and waiting[-1] == 0 and len(set(waiting)) > 4

    trio.run(train)


def test_full_overlap_holds_slices_back_unless_some_rank_reads_its_gradients(trio):
    def train(rank):
        def held():
            run.model.synchronize()
            return len({piece.bucket for piece in run.model._replica.order().late}) - 1

        run = together(wide, overlap="full")
        run.steps(3)
        assert held() > 0
        weight = run.model[4].weight
        for step in range(2):
            run.loss(step).backward()
            assert rank != 1 or weight.grad is not None
            run.optimizer.step()
        assert held() == 0

    trio.run(train)


def test_a_step_is_split_into_data_compute_and_communication(backends):
    def train(rank):
        run = together()
        run.steps(2)
        hook = run.model[2].weight.register_hook(lambda _: time.sleep(0.3 * (rank == 1)))
        start = time.monotonic()
        time.sleep(0.1)
        run.step(2)
        length = time.monotonic() - start
        hook.remove()
        assert len(run.model.timings) == 3
        data, compute, exposed, hidden = run.model.timings[-1]
        assert data >= 0.1 and data + compute + exposed == pytest.approx(length, rel=0.3)
        assert 0 <= hidden <= compute + data
        assert compute >= 0.3 if rank == 1 else exposed > 0.1

    backends.run(train)


def test_communication_beside_computation_counts_as_hidden(trio):
    def train(rank):
        run = together(wide)
        run.steps(2)
        # Rank 0's first transfers wait for rank 1, while rank 0 computes on.
        layer = {0: 2, 1: -2}.get(rank, 0)
        run.model[layer].weight.register_hook(lambda _: time.sleep(0.3 * (rank < 2)))
        run.step(2)
        assert rank != 0 or run.model.timings[-1].hidden > 0.1

    trio.run(train)


def test_a_trace_has_all_ranks_on_one_clock(trio, tmp_path):
    def train(rank):
        run = together(wide, overlap="full")
        with run.model.trace(tmp_path / "trace.json"):
            time.sleep(0.3 * (rank == 2))
            run.steps(3)
        with pytest.raises(FileNotFoundError, match="rank 0"), run.model.trace(tmp_path / "a/b"):
            pytest.fail("the steps would have been in vain")

    trio.run(train)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = [event["args"]["name"] for event in events if event["name"] == "process_name"]
    assert [name.split(" on ")[0] for name in names] == ["rank 0", "rank 1", "rank 2"]

    def spans(rank, name=None, track=0):
        ours = (e for e in events if e["ph"] == "X" and (e["pid"], e["tid"]) == (rank, track))
        return [(e["ts"], e["ts"] + e["dur"]) for e in ours if name in (None, e["name"])]

    late_start = spans(2, "forward")[0][0]
    assert late_start > 0.25e6
    for rank in range(3):
        assert all(spans(rank, name) for name in ("data", "forward", "backward", "update"))
        assert spans(rank, track=1)[0][1] > late_start - 0.05e6  # No transfer ends without it.
        for track in (0, 1):
            times = torch.tensor(spans(rank, track=track), dtype=torch.float64).flatten()
            assert (times.diff() > -0.01).all()
