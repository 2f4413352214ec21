"""Which faults are looked for, where looking means waiting for the device."""

from contextvars import ContextVar

LINALG = ContextVar("linalg", default="raise")  # Or "ignore".
