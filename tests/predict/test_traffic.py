"""The model's bytes and buckets, against what real ranks send and real DDP makes."""

import math
from itertools import pairwise

import pytest
import torch
import torch.distributed as dist
from support.ranks import Ranks
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ringway._bench.predict import traffic
from ringway._bench.predict.figures import Costs, Gradient, Link
from ringway._bench.predict.steps import ddp_buckets
from ringway._core import methods
from ringway._train import codecs
from ringway._train.codecs.contract import Part

CODECS = ("none", "bf16", "fp16", "int8", "sign", "topk:0.05", "topk:0.5", "powersgd:8")
BUCKETS = {
    "matrices": [(700, 900), (700,), (64, 32, 3, 3), (3, 500)],
    "a vector": [(100_000,)],
}


@pytest.fixture(scope="module", params=[2, 4])
def ranks(request):
    with Ranks(request.param, env={"RINGWAY_TRANSPORT": "tcp"}) as made:
        yield made.join()


def bytes_sent(_rank, codec, shapes):
    lengths, group = list(map(math.prod, shapes)), dist.group.WORLD
    parts = [Part(str(i), sum(lengths[:i]), shape) for i, shape in enumerate(shapes)]
    flat, method, before = torch.randn(sum(lengths)), methods.compression(codec), group.bytes_sent
    if method:
        codecs.make(method).average(flat, parts, group)
    else:
        dist.all_reduce(flat)
    return group.bytes_sent - before


@pytest.mark.parametrize("bucket", BUCKETS)
@pytest.mark.parametrize("codec", CODECS)
def test_a_codec_sends_the_bytes_that_the_model_says(ranks, codec, bucket):
    sent = ranks.run(bytes_sent, codec, BUCKETS[bucket])
    gradients = [Gradient(name="", shape=shape, needed=0, ready=0) for shape in BUCKETS[bucket]]
    costs = Costs(copying=0, call=0, upkeep={}, codecs={codec: {"fixed": 0, "each": 0}})
    network = traffic.Network(len(sent), len(sent), Link(rate=1, latency=0, work=0), costs)
    stages = network.exchange(methods.compression(codec), gradients)
    modelled = sum(stage.sending for stage in stages)
    assert modelled <= max(sent) <= modelled + 2000  # Headers.


def regrouped(_rank, cap):
    widths = [600, 600, 100, 3000, 3000, 10]
    model = nn.Sequential(*(nn.Linear(a, b) for a, b in pairwise(widths)))
    ddp = DistributedDataParallel(model, bucket_cap_mb=cap)
    order, buckets = [], []

    def note(_, bucket):
        buckets.append(bucket.buffer().nbytes)
        (future := torch.futures.Future()).set_result(bucket.buffer())
        return future

    ddp.register_comm_hook(None, note)
    for parameter in model.parameters():
        parameter.register_post_accumulate_grad_hook(lambda each: order.append(tuple(each.shape)))
    for _ in range(3):
        order.clear(), buckets.clear()
        ddp(torch.ones(1, 600)).sum().backward()
    return order, buckets


@pytest.mark.parametrize("cap", [None, 1])
def test_buckets_are_those_of_ddp(ranks, cap):
    order, buckets = ranks.run(regrouped, cap)[0]
    gradients = [Gradient(name="", shape=s, needed=0, ready=i) for i, s in enumerate(order)]
    modelled = ddp_buckets(gradients, cap and cap * 2**20)
    assert [sum(each.size for each in bucket) for bucket in modelled] == buckets
