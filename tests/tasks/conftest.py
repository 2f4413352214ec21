from bench.conftest import _no_settings, bench, sabotage  # noqa: F401
