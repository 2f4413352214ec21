"""What can be saved, and the errors for what cannot."""

import collections
import types

import numpy as np
import pytest
import torch
from support.values import Elsewhere, same
from torch import nn
from torch.utils.data import DataLoader
from train.job import generations

import ringway
from ringway._train.checkpoints.randomness import Randomness


def test_every_kind_of_tensor_comes_back_on_every_rank(trio, tmp_path):
    def tensors(number):
        return {
            "scalar": torch.tensor(number),
            "empty": torch.empty(0, 3),
            "bfloat16": torch.full((3,), number, dtype=torch.bfloat16),
            "bool": torch.tensor([number > 0]),
            "gaps": torch.arange(12.0).view(3, 4).add(number)[:1, 2],
            "conjugate": torch.tensor([number + 1j]).conj(),
            "sparse": torch.eye(3).mul(number + 1).to_sparse(),
            "nested": [(torch.ones(2), {3: torch.tensor(-0.0 if number else 0.0)})],
        }

    def check(rank):
        values = tensors(rank // 2)
        checkpointer = ringway.Checkpointer(tmp_path, values=values)
        checkpointer.save(1)
        values.clear()
        checkpointer.resume()
        same(values, tensors(rank // 2))
        assert values["nested"][0][1][3].signbit() == rank // 2

    trio.run(check)


def test_plain_values_come_back_in_place(tmp_path):
    saved = {"name": "a", "none": None, "set": {1}, "lr": np.float64(0.1), "dtype": torch.int8}
    ringway.Checkpointer(tmp_path, values=saved).save(1)
    values = {"stale": 1}
    ringway.Checkpointer(tmp_path, values=values).resume()
    assert values == saved


def test_generators_and_a_scaler_come_back(tmp_path):
    ours, mersenne = torch.Generator(), np.random.Generator(np.random.MT19937())
    numpy, scaler = np.random.default_rng(), torch.amp.GradScaler("cpu", init_scale=8)

    def draw():
        return torch.rand(1, generator=ours).item(), numpy.random(), mersenne.random()

    generators = {"ours": ours, "numpy": numpy, "mersenne": mersenne}
    ringway.Checkpointer(tmp_path, scaler=scaler, **generators).save(1)
    expected, scaler = draw(), torch.amp.GradScaler("cpu")
    ringway.Checkpointer(tmp_path, scaler=scaler, **generators).resume()
    assert (draw(), scaler.get_scale()) == (expected, 8)


def test_a_devices_generator_follows_the_rank_to_another_index(monkeypatch):
    states = {0: "first", 1: "second"}
    stand_in = types.SimpleNamespace(
        get_rng_state=lambda device: states[device.index],
        set_rng_state=lambda state, device: states.update({device.index: state}),
    )
    monkeypatch.setattr(torch, "xpu", stand_in)
    saved = Randomness({}, [torch.device("xpu:1"), torch.device("cpu")]).state_dict()
    Randomness({}, [torch.device("xpu:0")]).load_state_dict(saved)
    assert states == {0: "second", 1: "second"}


def test_a_tensor_from_another_device_is_stored_on_the_cpu(tmp_path):
    ringway.Checkpointer(tmp_path, values={"x": Elsewhere(torch.arange(3.0))}).save(1)
    stored = torch.load(generations(tmp_path)[0] / "rank-0.pt")["objects"]["values"]["x"]
    assert type(stored) is torch.Tensor
    same(stored, torch.arange(3.0))


def test_wrappers_leave_no_trace_and_layers_keep_their_versions(shared, tmp_path):
    def save(rank):
        model = nn.BatchNorm1d(2)
        nn.init.constant_(model.weight, 3)
        wrapped = torch.compile(nn.parallel.DistributedDataParallel(model), backend="eager")
        ringway.Checkpointer(tmp_path, model=wrapped, other={}).save(1)

    def load(rank):
        model, versions = nn.BatchNorm1d(2), []
        model.register_load_state_dict_pre_hook(lambda *args: versions.append(args[3]["version"]))
        ringway.Checkpointer(tmp_path, model=model).resume()
        assert (model.weight.tolist(), versions) == ([3, 3], [2])

    shared(2).run(save)
    shared(2).run(load)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.zeros(2), r"values\['x'\]\[0\] is a numpy.ndarray, which torch.load"),
        (collections.defaultdict(list), "is a collections.defaultdict"),
        (lambda: 1, "is a function"),
        ({np.float64(1): 1}, r"a key of values\['x'\]\[0\] is a numpy.float64"),
        (torch.empty(1, device="meta"), "has no data yet"),
        (nn.UninitializedBuffer(), "has no data yet"),
    ],
)
def test_what_could_not_be_loaded_is_refused_when_saving(tmp_path, value, message):
    with pytest.raises(ValueError, match=message):
        ringway.Checkpointer(tmp_path, values={"x": [value]}).save(1)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"keep": 0}, "keep must be a whole number of at least 1, not 0"),
        ({"best": 0.5}, r"best must have state_dict\(\) .* but is a float"),
        ({"loader": DataLoader([1])}, r"checkpointer.batches\(loader, epoch\)"),
    ],
)
def test_bad_arguments(tmp_path, arguments, message):
    with pytest.raises(ValueError, match=message):
        ringway.Checkpointer(tmp_path, **arguments)


def test_a_state_dict_is_not_taken_for_its_owner(tmp_path):
    model = nn.Linear(2, 2)
    optimizer = torch.optim.Adam(model.parameters())
    for owner in (model, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 1)):
        with pytest.raises(ValueError, match=r"x is the result of state_dict.*the object itself"):
            ringway.Checkpointer(tmp_path, x=owner.state_dict())


def test_a_trained_tensor_belongs_in_a_module(tmp_path):
    scale = nn.Parameter(torch.tensor(2.0))
    with pytest.raises(ValueError, match=r"extra\['scale'\] is a trained tensor.*ParameterDict"):
        ringway.Checkpointer(tmp_path, extra={"scale": scale})
    checkpointer = ringway.Checkpointer(tmp_path, extra=nn.ParameterDict({"scale": scale}))
    checkpointer.save(1)
    nn.init.zeros_(scale)
    checkpointer.resume()
    assert scale.item() == 2


@pytest.mark.parametrize("step", [-1, 1.0, True, "1"])
def test_bad_steps(tmp_path, step):
    with pytest.raises(ValueError, match=f"step must be a whole number .* not {step!r}"):
        ringway.Checkpointer(tmp_path).save(step)


def test_a_checkpoint_of_something_else(tmp_path):
    ringway.Checkpointer(tmp_path, model=nn.Linear(2, 2)).save(1)
    with pytest.raises(ValueError, match=r"has no teacher\. It holds: model\."):
        ringway.Checkpointer(tmp_path, teacher=nn.Linear(2, 2)).resume()
    with pytest.raises(ValueError, match=r"(?s)does not fit model: .*size mismatch for weight"):
        ringway.Checkpointer(tmp_path, model=nn.Linear(3, 2)).resume()


def test_a_loop_that_ignores_the_saved_epoch(tmp_path):
    checkpointer = ringway.Checkpointer(tmp_path)
    assert list(checkpointer.batches([1, 2], 0)) == [1, 2]
    checkpointer.save(2)
    checkpointer.resume()
    with pytest.raises(ValueError, match="is in epoch 1, but the loop asks for epoch 0"):
        next(checkpointer.batches([1, 2], 0))


def test_a_second_loader_in_one_epoch(tmp_path):
    checkpointer = ringway.Checkpointer(tmp_path)
    assert list(checkpointer.batches([1, 2], 0)) == [1, 2]
    with pytest.raises(ValueError, match=r"asks for epoch 0, .* the training loader alone"):
        next(checkpointer.batches([3, 4], 0))
    assert checkpointer.epoch == 1


@pytest.mark.parametrize("start", [enumerate, iter])
def test_a_loader_that_has_started(tmp_path, start):
    with pytest.raises(ValueError, match="must start the loader itself"):
        next(ringway.Checkpointer(tmp_path).batches(start(DataLoader([1])), 0))


def test_a_loader_that_restores_its_own_position(tmp_path):
    loader = DataLoader([1])
    loader.state_dict, loader.load_state_dict = dict, lambda state: None
    with pytest.raises(ValueError, match="data restores its own position"):
        ringway.Checkpointer(tmp_path, data=loader).batches(loader, 0)
