import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringway._core.errors import UsageError
from ringway._core.units import (
    format_bandwidth,
    format_ranks,
    format_size,
    parse_bandwidth,
    parse_seconds,
    parse_size,
)


@pytest.mark.parametrize(
    ("text", "bits"),
    [
        ("1gbit", 10**9),
        ("1Gbps", 10**9),
        ("1gbps", 10**9),
        (" 1 Gb/s ", 10**9),
        ("1GBit/s", 10**9),
        ("100mbit", 10**8),
        ("2.5G", 25 * 10**8),
        (".1kbit", 100),
        ("9600bps", 9600),
    ],
)
def test_bandwidths(text, bits):
    assert parse_bandwidth(text) == bits


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("1000", "has no unit; write 1000mbit or 1000gbit"),
        ("125MB/s", "may mean bytes.*125mbit for bits, or 1000mbit for as many bytes"),
        ("1GBps", "may mean bytes"),
        ("1gb", "may mean bytes"),
        ("0gbit", "at least 1 bit"),
        ("-1gbit", "must look like 1gbit"),
        ("fast", "must look like 1gbit"),
        ("", "must look like 1gbit"),
    ],
)
def test_bad_bandwidths_say_why(text, why):
    with pytest.raises(UsageError, match=why):
        parse_bandwidth(text)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("0", 0),
        ("8", 8),
        ("8B", 8),
        ("4KiB", 4096),
        ("64k", 65536),
        ("1M", 1 << 20),
        ("1MB", 10**6),
        ("128 MiB", 128 << 20),
        ("1.5Gi", 3 << 29),
    ],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    ("text", "why"),
    [("1.5", "whole number"), ("1mbit", "must look like"), ("-4k", "must look"), ("", "must look")],
)
def test_bad_sizes_say_why(text, why):
    with pytest.raises(UsageError, match=why):
        parse_size(text)


def test_formats_round_into_the_next_unit():
    assert format_bandwidth(25 * 10**8) == "2.5 Gb/s"
    assert format_bandwidth(999_999_999) == "1 Gb/s"
    assert format_size(1023) == "1023 B"
    assert format_size((1 << 20) - 1) == "1 MiB"


@given(st.integers(1, 10**16))
def test_a_formatted_bandwidth_reads_back(bits):
    assert parse_bandwidth(format_bandwidth(bits)) == pytest.approx(bits, rel=1e-3)


@given(st.integers(0, 45))
def test_a_formatted_power_of_two_reads_back(power):
    assert parse_size(format_size(1 << power)) == 1 << power


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), (" 90 s ", 90), ("1.5min", 90), ("2 Minutes", 120), ("1h", 3600), ("2500ms", 2.5)],
)
def test_times(text, seconds):
    assert parse_seconds(text, "--timeout", 1) == seconds


@pytest.mark.parametrize("text", ["", "0.5", "-3", "nan", "1,5", "soon", "1e9", "999h"])
def test_times_that_are_refused(text):
    with pytest.raises(UsageError, match="--timeout must be a time from 1 s"):
        parse_seconds(text, "--timeout", 1)


def test_ranks_in_words():
    assert format_ranks([3]) == "rank 3"
    assert format_ranks({8, 7, 5, 2, 1, 0}) == "ranks 0-2, 5, 7, 8"
