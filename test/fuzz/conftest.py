"""A seeded fuzzer for our parsers. `make fuzz` runs each for FUZZ_SECONDS, from FUZZ_SEED."""

import os
import random
import re
import resource
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest

from reflect_depth_ros import InputError

DURATION_S = float(os.environ.get("FUZZ_SECONDS", 0))
SEED = int(os.environ.get("FUZZ_SEED", 0))
MEMORY_LIMIT_BYTES = 2 * 10**9

_WORDS = [bytes(4), b"\xff" * 4, b"\xff" * 8, b"\xff\xff\xff\x7f", b"\x7f\xff\xff\xff"]
_WORDS += [b"\0\0\xc0\x7f", b"\0\0\x80\x7f", b"\0\0\0\x80", b"\1\0\0\0", b"\0\0\0\1"]
_TOKENS = b'0 -1 1 2.5 1e-320 1e308 -1e999 NaN Infinity null true [] {} "" "../x" *a ~ , # \n \0'
_TOKENS = [*_TOKENS.split(b" "), b"65536", b"4294967296", b"9" * 30, b"9" * 5000, b"[" * 3000]
_TOKEN = re.compile(rb'-?\d[\d.e+-]*|"[^"\n]*"|[A-Za-z_]{3,}')


def mutate_bytes(data, rng):
    """Return `data` with one to three random corruptions, such as a changed word or token."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 3])):
        offset = rng.randrange(
            min(len(data), rng.choice([64, len(data)])) + 1
        )  # headers matter most
        end, mutation = offset + rng.choice([1, 4, 30]), rng.randrange(8)
        if mutation == 0:
            data[offset : offset + 1] = bytes([rng.randrange(256)])
        elif mutation in (1, 2):
            offset -= offset % 4 * (mutation == 1)
            word = rng.choice(_WORDS)
            data[offset : offset + len(word)] = word
        elif mutation == 3:
            del data[offset : rng.choice([end, None])]
        elif mutation == 4:
            data[offset:offset] = data[offset:end] * rng.choice([1, 100])
        elif token := _TOKEN.search(data, offset):
            data[token.start() : token.end()] = rng.choice(_TOKENS)
    return bytes(data)


@contextmanager
def _limit_memory():
    """Make allocations beyond the current size plus `MEMORY_LIMIT_BYTES` raise MemoryError."""
    original_limits = resource.getrlimit(resource.RLIMIT_AS)
    used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used_bytes + MEMORY_LIMIT_BYTES, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, original_limits)


def _catch_input_error(parse, *inputs):
    started_s = time.process_time()
    try:
        with _limit_memory():
            parse(*inputs)
    except InputError as error:
        cpu_s = time.process_time() - started_s
        assert not DURATION_S or cpu_s < 1, f"the rejection took {cpu_s:.1f} s"
        assert not isinstance(error.__cause__, MemoryError), (
            "only the memory limit stopped the parser"
        )
        return str(error)
    return None


@pytest.fixture
def catch_input_error():
    """`catch_input_error(parse, *inputs)` returns the InputError's message, or None.

    `parse` runs under a memory limit. `make fuzz` also limits a rejection to 1 s of CPU time.
    """
    return _catch_input_error


@pytest.fixture
def fuzz(tmp_path):
    """`fuzz(parse, *samples)` requires `parse` to return or raise InputError on mutated bytes.

    `parse` should assert the invariants of whatever it accepts. A failing input is saved to a file.
    """

    def run_fuzzer(parse, *samples, rounds=200):
        for sample in samples:
            parse(sample)
        rng, rejected_count, end_s = random.Random(SEED), 0, time.monotonic() + DURATION_S
        for round_index in count():
            if round_index >= rounds and time.monotonic() > end_s:
                break
            data = mutate_bytes(samples[round_index % len(samples)], rng)
            try:
                rejected_count += _catch_input_error(parse, data) is not None
            except Exception as error:
                (failing_path := tmp_path / "failing_input").write_bytes(data)
                raise AssertionError(
                    f"Seed {SEED}, round {round_index}: see {failing_path}"
                ) from error
        assert rejected_count, "no mutated input was rejected"

    return run_fuzzer
