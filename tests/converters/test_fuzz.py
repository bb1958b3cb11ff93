"""Seeded mutations of our own files: each is either read or refused by name, and never crashes.

ROADDATA_TRIALS multiplies the number of mutations.
"""

import json
import os
import random
import re
import shutil
import time

import pytest

import roaddata
from roaddata.converters.formats import TARGETS
from roaddata.demo.streets import streets

TRIALS = 60 * int(os.environ.get("ROADDATA_TRIALS", 1))
VALUES = [None, True, -1, 0, 1.5, 2**31, 10**30, 1e308, "", "x", "../..", "\0", [], [[]], [1], {}]
NUMBERS = [b"", b"-1", b"0", b"nan", b"inf", b"1e999", b"99999999999999999999", b"0.5", b"x"]


def places(value):
    """Every container in a JSON value with one of its keys, and few of those in long lists."""
    keys = value if isinstance(value, dict) else range(len(value))[:3]
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def mutated(path, rng):
    data = path.read_bytes()
    at, text = rng.randrange(len(data) + 1), path.suffix in (".json", ".xml", ".txt", ".yaml")
    if path.suffix == ".json" and rng.random() < 0.8:
        container, key = rng.choice(list(places(whole := json.loads(data))))
        container[key] = rng.choice(VALUES)
        if rng.random() < 0.15:
            del container[key]
        return json.dumps(whole).encode()
    if text and rng.random() < 0.6 and (numbers := list(re.finditer(rb"[\d.]+", data))):
        start, end = rng.choice(numbers).span()
        return data[:start] + rng.choice(NUMBERS) + data[end:]
    at = at % 60 if rng.random() < 0.3 else at  # headers matter most
    cuts = data[:at], data[:at] + data[at + 9 :], data[:at] + rng.randbytes(1) + data[at + 1 :]
    return rng.choice([*cuts, b"[" * 100_000])


@pytest.mark.parametrize("format", TARGETS)
def test_a_mutated_file_is_read_or_named(tmp_path, format):
    source, rng, refused = tmp_path / "source", random.Random(format), 0
    roaddata.save(streets(2, 0), source, format, workers=1)
    files = sorted(path for path in source.rglob("*") if path.is_file())
    for trial in range(TRIALS):
        (path,) = rng.choices(files, [1 if f.suffix in (".png", ".jpg") else 5 for f in files])
        clean, started = path.read_bytes(), time.process_time()
        path.write_bytes(mutated(path, rng))
        try:
            data = roaddata.load(source, format, workers=1)
            target = rng.choice(["coco", "coco", *TARGETS])
            summary = roaddata.save(data, tmp_path / "out", target, workers=1)
            assert summary.objects_in == summary.objects + summary.crowds + sum(
                summary.dropped.values()
            )
        except roaddata.RoadDataError:
            refused += 1
        except BaseException as error:
            error.add_note(f"trial {trial}, in {path}")
            raise
        assert time.process_time() - started < 10, path
        path.write_bytes(clean)
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
    assert TRIALS / 10 < refused < 0.85 * TRIALS
