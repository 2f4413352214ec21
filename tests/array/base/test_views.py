import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from support.arrays import DTYPES, agree, mirror, same, sample, shapes, views

import ringway.array as cp

pytestmark = pytest.mark.portable


@given(views(), st.sampled_from("CFAK"))
def test_any_view_comes_back_with_its_values(a, order):
    same(mirror(a), a, 0)
    agree("ravel", a, order)


@given(st.data())
def test_basic_indexing_gives_numpys_view(data):
    a = data.draw(views())
    key = data.draw(hnp.basic_indices(a.shape, allow_newaxis=True))
    agree(lambda xp, a: a[key], a)


@given(st.data())
def test_a_reshape_copies_only_where_numpys_does(data):
    a = data.draw(views(shapes(min_side=1, max_side=4)))
    factors = data.draw(st.permutations([f for n in a.shape for f in ([2, 2] if n == 4 else [n])]))
    shape = (*factors[: data.draw(st.integers(0, len(factors)))], -1)
    order = data.draw(st.sampled_from("CF"))
    ours = mirror(a)
    result = ours.reshape(shape, order=order)
    same(result, a.reshape(shape, order=order), 0)
    assert (result._memory is ours._memory) == np.shares_memory(a, a.reshape(shape, order=order))


@given(st.data())
def test_operands_broadcast_in_any_layout(data):
    first, second = data.draw(hnp.mutually_broadcastable_shapes(num_shapes=2)).input_shapes
    agree("add", data.draw(views(first)), data.draw(views(second)), tolerance=0)


@given(views(shapes(max_side=11, max_dims=2)))
def test_a_vector_body_covers_the_ends_of_rows(a):
    agree("exp", a)


@given(st.data())
def test_an_operator_in_place_reads_before_it_writes(data):
    length = data.draw(st.integers(1, 40))
    starts = st.integers(0, 60 - length)
    target, source, step = data.draw(st.tuples(starts, starts, st.sampled_from([1, -1])))

    def update(xp, a):
        a[target : target + length] += a[source : source + length][::step]
        return a

    agree(update, sample(60), tolerance=0)


@pytest.mark.broad
@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("source", DTYPES)
def test_each_dtype_converts_to_each_other(source):
    a = np.abs(sample(9, source)).astype(source)
    for target in DTYPES:
        agree(lambda xp, a, target=target: a.astype(target), a, tolerance=0)


@pytest.mark.broad
def test_more_axes_than_fit_in_a_kernels_arguments():
    many = [sample((2,) * 7, seed=seed).T for seed in range(14)]
    names = [f"x{k}" for k in range(14)]
    total = cp._kernels.map.Map(
        "total", ", ".join(f"T {name}" for name in names), "T z", f"z = {' + '.join(names)};"
    )
    same(total(*mirror(many)), sum(many))


@pytest.mark.big
def test_a_large_array_is_shared_among_work_items():
    agree("add", sample((301, 7, 53)), sample((7, 1)), tolerance=0)
