from support.fixtures import one_thread, shared, trio  # noqa: F401
