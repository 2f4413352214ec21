"""Solve triangular systems: halve them with matmul until substitution has only a few rows."""

from ringway.array._base.ndarray import ndarray
from ringway.array._kernels.kernel import Kernel
from ringway.array.linalg import _panels
from ringway.array.linalg._matrices import subtract_product

# An item has LANES right-hand sides, which a CPU computes as one vector.
_SUBSTITUTE = Kernel(
    "substitute",
    "raw T triangles, int64 t[3], raw T sides, int64 s[3], int64 count, int64 rows, "
    "int64 columns, int64 unit",
    """
    const long runs = (columns + LANES - 1) / LANES, item = get_global_id(0);
    const long matrix = item / runs, first = item % runs * LANES;
    if (matrix >= count) return;
    global const T* const triangle = triangles + matrix * t[0];
    global T* const side = sides + matrix * s[0] + first * s[2];
    const int lanes = min((long)LANES, columns - first);
    T x[WIDTH][LANES];
    #define SOLVE(LENGTH) for (int i = 0; i < rows; i++) { \\
        T rest[LANES]; \\
        for (int l = 0; l < LENGTH; l++) rest[l] = side[i * s[1] + l * s[2]]; \\
        for (int j = 0; j < i; j++) { \\
            const T factor = triangle[i * t[1] + j * t[2]]; \\
            for (int l = 0; l < LENGTH; l++) rest[l] -= times<T>(factor, x[j][l]); \\
        } \\
        const T diagonal = triangle[i * (t[1] + t[2])]; \\
        if (!unit) for (int l = 0; l < LENGTH; l++) rest[l] = over(rest[l], diagonal); \\
        for (int l = 0; l < LENGTH; l++) side[i * s[1] + l * s[2]] = x[i][l] = rest[l]; \\
    }
    if (lanes == LANES) { SOLVE(LANES) } else { SOLVE(lanes) }
    """,
    _panels.ARITHMETIC,
)


def solve_in_place(triangles: ndarray, sides: ndarray, *, lower: bool, unit: bool = False) -> None:
    """Both are stacks of the same length and dtype. With `unit`, the diagonal counts as ones."""
    rows = triangles.shape[-1]
    if not sides.size:
        return
    if rows > _panels.WIDTH:
        middle = _panels.middle(0, rows, _panels.WIDTH)
        early, late = (slice(middle), slice(middle, None))[:: 1 if lower else -1]
        solve_in_place(triangles[:, early, early], sides[:, early], lower=lower, unit=unit)
        subtract_product(sides[:, late], triangles[:, late, early], sides[:, early])
        solve_in_place(triangles[:, late, late], sides[:, late], lower=lower, unit=unit)
        return
    if not lower:  # Read backwards, an upper triangle is a lower one.
        triangles, sides = triangles[:, ::-1, ::-1], sides[:, ::-1]
    here = sides._context
    lanes, group = (16, 1) if here.serial else (1, 64)
    built = _SUBSTITUTE.on(
        here, group, LANES=lanes, WIDTH=_panels.WIDTH, **_panels.arithmetic_of(sides.dtype)
    )
    groups = built.groups_for(len(sides) * -(-sides.shape[-1] // lanes))
    built.launch(groups, triangles, triangles._steps, sides, sides._steps, *sides.shape, int(unit))
