import pytest

from ringway._core import settings
from ringway._core.errors import UsageError


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("TRANSPORT", " ", "auto"),
        ("TRANSPORT", "TCP", "tcp"),
        ("ALGORITHM", "two_level", "two-level"),
        ("REPLACE", "", set()),
        ("REPLACE", "Gloo, nccl", {"gloo", "nccl"}),
        ("PORTS", "", None),
        ("PORTS", "5000-5009", range(5000, 5010)),
        ("PORTS", "5000", range(5000, 5001)),
        ("ADDRESS", "", None),
        ("ADDRESS", "node-b.lab", "node-b.lab"),
        ("ADDRESS", "[fd00::1]", "fd00::1"),
        ("TOKEN", "secret", b"secret"),
    ],
)
def test_values(monkeypatch, name, text, value):
    monkeypatch.setenv(f"RINGWAY_{name}", text)
    assert getattr(settings, name.lower())() == value


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("TRANSPORT", "rdma"),
        ("ALGORITHM", "tree"),
        ("REPLACE", "gloo,mpi"),
        ("PORTS", "9-5"),
        ("PORTS", "0-10"),
        ("PORTS", "60000-70000"),
        ("ADDRESS", "node-b:5000"),
        ("ADDRESS", "a b"),
    ],
)
def test_a_bad_value_is_named_with_its_variable(monkeypatch, name, text):
    monkeypatch.setenv(f"RINGWAY_{name}", text)
    with pytest.raises(UsageError, match=f"RINGWAY_{name} must .* not '{text}'"):
        settings.validate()


def test_a_misspelt_name_is_refused_and_a_foreign_one_is_not(monkeypatch):
    monkeypatch.setenv("RINGWAY_MY_DATA", "here")
    settings.validate()
    monkeypatch.setenv("RINGWAY_TRANSPRT", "tcp")
    with pytest.raises(UsageError, match="did you mean RINGWAY_TRANSPORT"):
        settings.validate()
