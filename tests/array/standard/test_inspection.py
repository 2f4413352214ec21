import numpy as np
import pytest
from support.arrays import on_device, same, sample

import ringway.array as cp

pytestmark = pytest.mark.portable
INFO = cp.__array_namespace_info__()


def test_an_array_names_its_namespace_for_each_known_version():
    a = cp.empty(1, "int8")
    assert a.__array_namespace__() is a.__array_namespace__(api_version="2024.12") is cp
    with pytest.raises(ValueError, match=r"api_version must be one of .* not '2020.1'"):
        a.__array_namespace__(api_version="2020.1")


def test_the_listed_dtypes_are_those_that_the_device_accepts():
    for name in ("bool", "uint64", "float32", "float64", "complex64", "complex128"):
        if name in INFO.dtypes():
            assert cp.empty(1, INFO.dtypes()[name]).dtype == name
        else:
            with pytest.raises(TypeError, match=f"has no {name}"):
                cp.empty(1, name)
    assert [*INFO.dtypes(kind=("bool", "signed integer"))] == [
        *("bool", "int8", "int16", "int32", "int64")
    ]
    with pytest.raises(ValueError, match="whole"):
        INFO.dtypes(kind="whole")


def test_the_defaults_are_what_new_arrays_get():
    defaults = INFO.default_dtypes(device=INFO.default_device())
    for kind, number in {"real floating": 1.0, "complex floating": 1j, "integral": 1}.items():
        assert defaults[kind] == cp.asarray(number).dtype == on_device(type(number))
    assert cp.asarray(1).device == INFO.default_device()
    assert INFO.default_device() in INFO.devices()


def test_an_array_stands_for_its_dtype():
    a, b = cp.empty(1, "int8"), cp.empty(1, "float32")
    assert (cp.iinfo(a).max, cp.finfo(b).bits) == (127, 32)
    assert cp.result_type(a, 1, cp.uint8) == cp.int16
    assert (cp.common_type(b), cp.common_type(a, b)) == (cp.float32, on_device(float).type)
    assert (cp.min_scalar_type(b), cp.min_scalar_type(300)) == (cp.float32, cp.uint16)
    assert cp.can_cast(a, cp.int16) and not cp.can_cast(b, cp.int16)
    assert cp.astype(b, cp.float32, copy=False) is b
    assert cp.astype(b, cp.float32)._memory is not b._memory


def test_the_limits_of_pythons_float_are_those_of_the_default():
    assert cp.finfo(float).dtype == cp.finfo(complex).dtype == on_device(float)
    assert cp.finfo(cp.float64).bits == 64


def test_promotion_stops_at_what_an_arrays_device_has():
    a = cp.empty(1, "int32")
    assert cp.result_type(a, cp.float32) == on_device("float64")
    assert cp.can_cast(a, cp.float64) == ("float64" in INFO.dtypes())
    assert cp.result_type(cp.int32, cp.float32) == cp.float64


def test_dlpack_shares_the_memory_of_our_own_arrays():
    a = cp.asarray(sample((3, 4)))[::-1]
    assert cp.from_dlpack(a, copy=False, device=a.device)._memory is a._memory
    copy = cp.from_dlpack(a, copy=True)
    assert copy._memory is not a._memory
    same(copy, a.get(), 0)
    assert a.__dlpack_device__() == (4, a.device.id)


@pytest.mark.parametrize("dtype", ["bool", "int16", "complex64"])
def test_dlpack_goes_to_and_from_numpy(dtype):
    host = sample((3, 4), dtype).T
    a = cp.from_dlpack(host)
    same(a, host, 0)
    np.testing.assert_array_equal(np.from_dlpack(a, device="cpu"), host, strict=True)


@pytest.mark.slow
def test_dlpack_takes_a_tensor():
    import torch

    tensor = torch.arange(12.0).reshape(3, 4)[:, ::2]
    a = cp.from_dlpack(tensor)
    same(a, tensor.numpy(), 0)


def test_dlpack_never_copies_unasked():
    a = cp.asarray(sample(3))
    with pytest.raises(BufferError, match="only to the CPU"):
        np.from_dlpack(a)
    with pytest.raises(BufferError, match="only as a copy"):
        np.from_dlpack(a, device="cpu", copy=False)
    with pytest.raises(BufferError, match="only as a copy"):
        cp.from_dlpack(sample(3), copy=False)
