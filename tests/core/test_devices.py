import pytest
import torch

import ringway
from ringway._core import devices
from ringway._core.errors import UsageError

VISIBLE = "CUDA_VISIBLE_DEVICES"


@pytest.mark.parametrize(
    ("text", "ranks", "given", "dealt", "visible"),
    [
        ("cpu", 2, {}, ["cpu", "cpu"], None),
        ("cuda", 2, {}, ["cuda", "cuda"], None),
        ("CUDA:2, cpu", 4, {}, ["cuda:0", "cuda:0", "cpu", "cpu"], "2"),
        ("cuda:3,cuda:1", 1, {}, ["cuda:0,cuda:1"], "3,1"),
        (
            "cuda:1,cuda:1,cuda:0",
            3,
            {VISIBLE: "5,GPU-a"},
            ["cuda:0", "cuda:0", "cuda:1"],
            "GPU-a,5",
        ),
    ],
)
def test_dealing(text, ranks, given, dealt, visible):
    found = devices.variables(devices.parse_all(text, "--device"), ranks, given)
    assert [each["RINGWAY_DEVICE"] for each in found] == dealt
    assert {each.get(VISIBLE) for each in found} == {visible}


def test_a_card_that_is_hidden_is_refused():
    with pytest.raises(UsageError, match=f"no cuda:1 with {VISIBLE}=4"):
        devices.variables([devices.Spec("cuda", 1)], 1, {VISIBLE: "4"})


def test_a_rank_gets_its_device_or_learns_that_it_is_missing(monkeypatch):
    monkeypatch.setenv("RINGWAY_DEVICE", "cpu,cuda:999")
    assert ringway.device() == ringway.device("cpu") == torch.device("cpu")
    monkeypatch.setenv("RINGWAY_DEVICE", "cuda:999")
    with pytest.raises(UsageError, match="there is no device cuda:999"):
        ringway.device()
    with pytest.raises(UsageError, match="a device must be one of cpu, cuda"):
        ringway.device("gpu")
