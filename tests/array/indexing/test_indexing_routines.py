import numpy as np
import pytest
from support.arrays import same, sample
from support.calls import alike, each, refused_alike

import ringway.array as cp


@each("""
    xp.take(m, i)
    xp.take(t, [[1, 0], [2, 2]], axis=-2)
    xp.take(m, 2, 1)
    xp.take(s, [0, 0])
    xp.take(e, [], 0)
    xp.take(v, i, out=v[:4])
    xp.take(v, [-9, 9], mode='wrap')
    xp.take_along_axis(m, i[None], 1)
    xp.take_along_axis(m[:1], i[:, None], -1)
    xp.take_along_axis(t, i, None)
    xp.put_along_axis(m, i[None], v[:4], 1)
    xp.put_along_axis(v, i, 2, None)
    xp.nonzero(b)
    xp.argwhere(b)
    xp.argwhere(b[0, 0])
    xp.compress([True, False, True], m, 1)
    xp.extract(b, m)
    xp.put(m, i, v[:3])
    xp.put(v, [[1, 2]], 9)
    xp.put(v, i, [])
    xp.place(m, b, v[:3])
    xp.putmask(m, b, v)
    xp.fill_diagonal(m, v[:3])
    m.flat[3]
    m.flat[2:17:3]
    m.flat[i]
    m.flat[b.ravel()]
    list(m[:2, :2].flat)
    m.flat[::3] = v[:2]
    m.flat[-1] = 4
    v.flat[i] = [1, 2]
    t.flat = v
""")
def test_common_calls(text):
    alike(text)


@pytest.mark.broad
@each("""
    xp.take(v, [-9, 9, 2], mode='clip')
    xp.take(v, i, mode='raise')
    xp.take(v, b)
    xp.put(v, [-9, 20], v[1:3].copy(), mode='clip')
    xp.nonzero(xp.asarray(np.float32([0, -0.0, np.nan, 1e-30])))
    xp.nonzero(e)
    xp.argwhere(t)
    xp.compress([0, 1, 0, 0, 0, 0], m, 0)
    xp.choose(i, [v[:4], 1.5, m[:, :1], -v[3:]])
    xp.choose(n, [m, -m], mode='clip')
    xp.choose(n, m[:3], mode='wrap')
    xp.choose(b, [1, 2])
    i[0].choose(m)
    xp.select([b, m > 0], [m, v[:5]], -1)
    xp.select([b[0]], [1], 0.5)
    xp.place(m, n, 3)
    xp.place(m, b & False, [])
    xp.putmask(m, b, 2)
    xp.fill_diagonal(m.T[:, :2], v, wrap=True)
    xp.fill_diagonal(t[:, :2, :2], 9)
    xp.ix_([0, 1], b[0], [])
    m[xp.ix_(i, [4, 0])]
    xp.r_[1:4, 0, i]
    xp.r_[v, 1, 2.5]
    xp.r_[-1:1:5j, [0, 1]]
    xp.r_['0,2', i, i]
    xp.r_['1,2,0', i, i]
    xp.r_['0,3,1', i, i]
    xp.r_['-1', m, m]
    xp.c_[i, n, 1:5]
    xp.c_[n[:1], 0, 0]
    m[xp.s_[1:, ::2]]
    xp.unravel_index(i * 7, (2, 3, 4))
    xp.unravel_index([[5, 23]], shape=(2, 3, 4), order='F')
    xp.unravel_index(5, (2, 3))
    xp.ravel_multi_index((i, i[:, None], 1), (4, 5, 2), mode='raise')
    xp.ravel_multi_index(n[:2], (4, 5), mode=('clip', 'wrap'), order='F')
    xp.ravel_multi_index((n,), (7,), mode='wrap')
    xp.diag_indices(3, 3)
    xp.diag_indices_from(m[:, :4])
    xp.tril_indices(4, -1, 6)
    xp.triu_indices(4, 1)
    xp.tril_indices_from(m, 1)
    xp.triu_indices_from(m, -9)
    xp.mask_indices(3, xp.triu, 1)
""")
def test_other_calls(text):
    alike(text)


@pytest.mark.broad
@each("""
    xp.take(v, v)
    xp.take(v, i, 1)
    xp.take(e, [0], 0)
    xp.take(v, [7], mode='raise')
    xp.take(v, i - 8, mode='raise')
    xp.take(v, i, mode='fold')
    xp.take(v, i, out=v)
    xp.take_along_axis(m, i, 0)
    xp.take_along_axis(m, b, 0)
    xp.take_along_axis(m, n[:3], 1)
    xp.put(e, [0], 1)
    xp.put([1], [0], 1)
    xp.place(m, b, [])
    xp.putmask(m, b[0], 1)
    xp.putmask(n, b, m)
    xp.nonzero(s)
    xp.compress(b, m)
    xp.compress([0, 0, 0, 0, 1], m, 0)
    xp.choose(i, [1, 2])
    xp.choose([-1], [1, 2])
    xp.select([n], [m])
    xp.select([b], [])
    xp.fill_diagonal(t, 1)
    xp.ix_(n)
    xp.r_['x', i]
    xp.unravel_index(i, (3,))
    xp.unravel_index([-1], (3,))
    xp.ravel_multi_index((i, i), (3, 4), mode='raise')
    xp.ravel_multi_index((i,), (3, 4))
    m.flat[20]
    m.flat[1, 2]
""")
def test_bad_calls(text):
    refused_alike(text)


def test_take_and_put_wrap_by_default():
    a = sample(4)
    ours = cp.asarray(a)
    same(cp.take(ours, [5, -6]), a[[1, 2]], 0)
    cp.put(ours, [7], 9)
    same(ours, np.float32([*a[:3], 9]), 0)
