"""Where an array's methods and attributes are more than the functions of their names."""

import operator
import warnings

import numpy as np
import pytest
from support.arrays import agree, mirror, same, sample

import ringway.array as cp


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "mul", "add", "imul"])
@pytest.mark.parametrize("kind", [list, tuple])
def test_an_operator_refuses_a_sequence_and_does_not_leave_it_to_python(name, kind):
    a, b, call = cp.asarray(2), kind([1, 2]), getattr(operator, name)
    for operands in ((a, b), (b, a)):
        with pytest.raises(TypeError, match=f"not builtins.{kind.__name__}; move it there"):
            call(*operands)


def test_an_operator_leaves_a_foreign_operand_its_turn():
    class Foreign:
        def __rmatmul__(self, other):
            return "foreign"

        __radd__ = __rmatmul__

    a = cp.asarray([1, 2])
    assert (a @ Foreign(), a + Foreign()) == ("foreign", "foreign")


@pytest.mark.broad
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_the_second_argument_of_a_search_is_out(name):
    a, out = sample((4, 3)), np.full(3, -1)
    agree(lambda xp, a, out: (getattr(a, name)(0, out), out), a, out)
    assert getattr(mirror(a), name)(0, None, "int8", True).dtype == "int8"


@pytest.mark.broad
def test_put_takes_numpys_keywords():
    agree(lambda xp, a: a.put(indices=[0, 2], values=[7, 8]) or a, sample(4))


@pytest.mark.broad
def test_only_a_complex_array_has_another_for_its_conjugate():
    a = mirror(sample(3, "bool"))
    assert a.conj() is a.conjugate() is a
    agree(lambda xp, z: z.conj(), sample(3, "complex64"))


@pytest.mark.broad
def test_dropping_imaginary_parts_warns_at_the_callers_line():
    z, a = mirror(values := sample(3, "complex64")), mirror(sample(3))
    with warnings.catch_warnings(record=True, action="always") as seen:
        a[:] = z
        same([a, z.astype("float32"), z.astype(bool)], [values.real, values.real, values != 0])
    assert [(w.category, w.filename) for w in seen] == [
        (cp.exceptions.ComplexWarning, __file__)
    ] * 2


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a.T, lambda a: a[0], lambda a: a[:, ::2]])
def test_flags_are_numpys(view):
    theirs, ours = view(np.empty((3, 4), "int8")).flags, view(cp.empty((3, 4), "int8")).flags
    for name in ("C", "F", "C_CONTIGUOUS", "F_CONTIGUOUS", "OWNDATA", "FNC", "FORC"):
        assert ours[name] == theirs[name]
    with pytest.raises(KeyError, match="no flag WRITEABLE"):
        ours["WRITEABLE"]


def test_a_shape_is_set_only_where_the_elements_can_stay():
    a = mirror(values := sample((2, 3)))
    a.shape = (3, -1)
    same(a, values.reshape(3, 2), 0)
    with pytest.raises(ValueError, match="size 6"):
        a.shape = 5
    with pytest.raises(AttributeError, match="without a copy"):
        a.T.shape = 6
