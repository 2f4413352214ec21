from support.fixtures import jobs, nursery  # noqa: F401
