"""RINGWAY_COMPRESSION gives stock DDP a codec. A model with an explicit hook is the oracle."""

import contextlib
import copy
import io
import os
import pickle
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from support.ranks import Ranks
from support.tools import slow
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel

import ringway
from ringway._collectives import notes
from ringway._core.errors import UsageError

CODEC = "topk:0.1"
USED = f"ringway: compressing gradients with {CODEC}, as RINGWAY_COMPRESSION asks\n"
UNUSED = f"ringway: {{}}, so RINGWAY_COMPRESSION={CODEC} does not apply to it\n"
OWN_HOOK = UNUSED.format("a DDP model has a communication hook of its own")


@pytest.fixture(scope="module")
def pool():
    made = {}
    yield made
    for each in made.values():
        each.close()


@pytest.fixture(params=["ringway", slow("gloo")])
def ranks(request, pool):
    """They are forked after `import torch`, so they call the entry point again."""
    backend = request.param
    if backend in pool and not pool[backend].healthy:
        pool.pop(backend).close()
    if backend not in pool:
        setup = ["import ringway._plugin; ringway._plugin.register()"] * 3
        pool[backend] = Ranks(3, env={"RINGWAY_COMPRESSION": CODEC}, setup=setup).join(backend)
    return pool[backend]


def setting(text):
    return mock.patch.dict(os.environ, RINGWAY_COMPRESSION=text)


@contextlib.contextmanager
def saying(text):
    """Rank 0 says just this, and the others nothing."""
    notes._said.clear()
    with contextlib.redirect_stderr(io.StringIO()) as said:
        yield
    assert said.getvalue() == (text if dist.get_rank() == 0 else "")


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(48, 64), nn.Tanh(), nn.Linear(64, 40))


def stock(**options):
    return DistributedDataParallel(network(), **options)


def explicit(codec=CODEC, **options):
    with setting(""):
        model = stock(**options)
    if codec:
        model.register_comm_hook(*ringway.compression_hook(codec, options.get("process_group")))
    return model


def loss(model, step):
    generator = torch.Generator().manual_seed(100 * step + dist.get_rank())
    return model(torch.randn(16, 48, generator=generator)).square().mean()


def gradients(model, steps=range(3)):
    """Those of the last step, which depend on the residuals of the others."""
    for step in steps:
        model.zero_grad()
        loss(model, step).backward()
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


def test_each_model_gets_a_codec_of_its_own_and_rank_0_says_so_once(ranks):
    def body(rank):
        expected = gradients(explicit())
        assert not torch.equal(expected, gradients(explicit(None)))
        with saying(USED):
            models = [stock(), stock(init_sync=False), stock(find_unused_parameters=True)]
            for step in range(3):
                found = [gradients(model, [step]) for model in models]
        assert torch.equal(found[0], expected) and torch.equal(found[1], expected)
        assert torch.equal(found[2], gradients(explicit(find_unused_parameters=True)))
        with setting("none"), saying(""):
            assert torch.equal(gradients(stock()), gradients(explicit(None)))

    ranks.run(body)


def test_a_subgroup_compresses_and_one_rank_alone_does_not(ranks):
    def body(rank):
        pair, single = dist.new_group([1, 2]), dist.new_group([0])
        with saying(""):
            if rank == 0:
                assert torch.equal(gradients(stock(process_group=single)), gradients(network()))
            else:
                expected = gradients(explicit(process_group=pair))
                assert torch.equal(gradients(stock(process_group=pair)), expected)
        dist.barrier(dist.new_group())  # The ranks still number their groups alike.

    ranks.run(body)


def test_a_model_that_moves_to_another_group_compresses_there(ranks):
    def body(rank):
        model, pair = stock(), dist.new_group([0, 1])
        if rank < 2:
            model._update_process_group(pair)
            assert torch.equal(gradients(model), gradients(explicit(process_group=pair)))

    ranks.run(body)


@pytest.mark.parametrize("steps_before", [0, 2])
@pytest.mark.parametrize("builtin", [False, True])
def test_the_script_s_own_hook_wins(ranks, steps_before, builtin):
    def body(rank):
        oracle = explicit(None)
        oracle.register_comm_hook(None, default_hooks.fp16_compress_hook)
        with saying((USED if steps_before else "") + OWN_HOOK):
            model = stock()
            if steps_before:
                gradients(model, range(steps_before))
            if builtin:
                model._register_builtin_comm_hook(dist.BuiltinCommHookType.FP16_COMPRESS)
            else:
                model.register_comm_hook(None, default_hooks.fp16_compress_hook)
            assert torch.equal(gradients(model), gradients(oracle))
        with pytest.raises(RuntimeError, match="only be called once"):
            model.register_comm_hook(None, default_hooks.allreduce_hook)

    ranks.run(body)


def test_a_model_can_be_copied_and_pickled_by_one_rank_or_by_all(ranks):
    def body(rank):
        model = stock()
        gradients(model)
        if rank == 0:
            assert b"ringway" not in pickle.dumps(model)
            with torch.no_grad():
                assert loss(copy.deepcopy(model), 0) == loss(model.module, 0)
        expected = gradients(explicit())
        for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
            assert torch.equal(gradients(twin), expected)

    ranks.run(body)


def test_ranks_with_uneven_inputs_can_join(ranks):
    def body(rank):
        found = []
        for model in (stock(), explicit()):
            with model.join():
                for step in range(rank):
                    loss(model, step).backward()
            found.append(gradients(model))
        assert torch.equal(*found)

    ranks.run(body)


def test_a_checkpoint_keeps_the_residuals(ranks, tmp_path):
    def body(rank):
        model = stock()
        gradients(model)
        ringway.Checkpointer(tmp_path, model=model).save(3)
        resumed = stock()
        assert ringway.Checkpointer(tmp_path, model=resumed).resume() == 3
        expected = gradients(model, [3])
        assert torch.equal(gradients(resumed, [3]), expected)
        assert not torch.equal(gradients(stock(), [3]), expected)

    ranks.run(body)


@pytest.mark.parametrize(("other", "named"), [("int8", "int8"), ("", "none")])
def test_ranks_that_disagree_are_told(ranks, other, named):
    def body(rank):
        if rank < 2:
            with pytest.raises(UsageError, match=f"{rank} has {CODEC} where rank 2 has {named}"):
                stock()
        else:
            with setting(other), pytest.raises(UsageError) if other else contextlib.nullcontext():
                stock()

    ranks.run(body)


def test_a_setting_that_cannot_be_read_is_refused_by_name(ranks):
    def body(rank):
        with setting("zip"), pytest.raises(UsageError, match="RINGWAY_COMPRESSION cannot be read"):
            stock()

    ranks.run(body)


def test_parallelize_takes_the_setting_as_its_default(ranks):
    def found(**options):
        model = network()
        optimizer = torch.optim.SGD(model.parameters())
        return gradients(ringway.parallelize(model, optimizer, **options)[0])

    def body(rank):
        with setting(""):
            compressed, exact, own = found(compression=CODEC), found(), found(sync="local:8")
        assert not torch.equal(compressed, exact)
        with saying(USED):
            assert torch.equal(found(), compressed)
        with saying(UNUSED.format("parallelize was given compression='none'")):
            assert torch.equal(found(compression="none"), exact)
        with saying(UNUSED.format("parallelize averages weights, with sync local:8")):
            assert torch.equal(found(sync="local:8"), own)

    ranks.run(body)
