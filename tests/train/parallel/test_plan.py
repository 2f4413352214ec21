from hypothesis import given
from hypothesis import strategies as st

from ringway._train.parallel import plan

SIZES = st.lists(
    st.tuples(st.integers(1, 5000) | st.integers(1, 10**8), st.sampled_from([2, 4])), min_size=1
).map(lambda pairs: {i: plan.Size(length, width, width) for i, (length, width) in enumerate(pairs)})


def size(buckets, pieces):
    return sum((stop - start) * buckets[bucket].itemsize for bucket, start, stop in pieces)


@given(SIZES, st.booleans())
def test_each_element_has_one_place_in_one_slice(sizes, sliced):
    buckets = plan.buckets(sizes, sliced=sliced)
    assert sorted(number for bucket in buckets for number in bucket.starts) == list(sizes)
    for bucket in buckets:
        assert {sizes[number].kind for number in bucket.starts} == {bucket.itemsize}
        stops = [start + sizes[number].length for number, start in bucket.starts.items()]
        assert [*bucket.starts.values(), bucket.length] == [0, *stops]
        starts = [piece.start for piece in bucket.slices]
        assert [*starts, bucket.length] == [0, *(piece.stop for piece in bucket.slices)]
        assert sliced or len(bucket.slices) == 1
        assert not sliced or size(buckets, bucket.slices[:1]) <= 2 * plan.LARGEST_SLICE


@given(SIZES, st.booleans(), st.randoms())
def test_each_slice_leaves_once_and_first_layers_lead_after_the_backward_pass(sizes, hold, random):
    buckets = plan.buckets(sizes, sliced=True)
    readiness = [random.randrange(256) for _ in buckets]
    early, late = plan.order(buckets, readiness, hold=hold)
    everything = [piece for bucket in buckets for piece in bucket.slices]
    assert sorted(early + late) == everything
    for pieces, backwards in ((early, False), (late, True)):
        times = [readiness[piece.bucket] for piece in pieces]
        assert times == sorted(times, reverse=backwards)
    held = [piece for piece in late if piece.bucket != late[0].bucket]
    assert size(buckets, held) <= hold * size(buckets, everything) / 3


def test_small_gradients_are_fused_and_large_ones_sliced():
    many = plan.buckets({i: plan.Size(256, 4, 0) for i in range(4096)}, sliced=True)
    assert 8 <= sum(len(bucket.slices) for bucket in many) <= 16
    large, _ = plan.buckets({0: plan.Size(10**7, 4, 0), 1: plan.Size(10, 4, 0)}, sliced=True)
    assert list(large.starts) == [0] and len(large.slices) >= plan.SLICES - 1


def test_equal_layers_hold_back_nearly_a_third():
    buckets = plan.buckets({i: plan.Size(10**6, 4, 0) for i in range(64)}, sliced=True)
    _, late = plan.order(buckets, [0] * len(buckets), hold=True)
    assert 0.2 < size(buckets, late) / (64 * 4 * 10**6) < 0.35
