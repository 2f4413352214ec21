"""What `import cupyx` finds under --as-cupy."""

from ringway._compat import as_cupy

as_cupy.stand_in_for(__name__)
