"""The history checker finds each kind of wrong that is planted in a sound history."""

import pytest

from history import Entry, judge

SOUND = """\
send p0.0 - plain 0 10
send p0.1 - plain 0 11
send p0.2 - plain 0 12
acked p0.0 0
acked p0.1 1
error p0.2 timed out
read reader plain 0 0 p0.0 10
read reader plain 0 1 p0.1 11
read member0 plain 0 0 p0.0 10
read member1 plain 0 1 p0.1 11
stored 0 2
send t0.0.0 t0.0 atomic 0 20
acked t0.0.0 0
send c0.0/p0.0 c0.0 copies 0 30
send c0.0/p0.1 c0.0 copies 0 31
acked c0.0/p0.0 0
acked c0.0/p0.1 1
committing c0.0
read reader copies 0 0 c0.0/p0.0 30
committed c0.0
read reader copies 0 1 c0.0/p0.1 31
asking
asking
latest plain 0 2
resumes 0 2
kept 7 7
=
plain 0 p0.0 10
plain 1 p0.1 11
copies 0 c0.0/p0.0 30
copies 1 c0.0/p0.1 31
"""
PLANTED = [
    ("An acknowledged record is lost", "=\nplain 0 p0.0 10\nplain 1 p0.1 11", "=\nplain 0 p0.0 10"),
    ("An acknowledged record is lost", "committing c0.0", "committing c0.0\ncommitted t0.0"),
    ("An acknowledged offset is wrong", "acked p0.1 1", "acked p0.1 0"),
    ("An acknowledged offset is wrong", "acked p0.1 1", "acked p0.1 7"),
    ("A record is there twice", "\ncopies 0", "\nplain 2 p0.1 11\ncopies 0"),
    ("A record was never sent so", "send p0.1 - plain 0 11", "send p0.1 - plain 0 99"),
    ("A record that was read changed", "member1 plain 0 1 p0.1 11", "member1 plain 0 1 p0.2 12"),
    ("A writer's records are out of order", "=\nplain 0 p0.0 10", "=\nplain 0 p0.2 12"),
    ("The reader skipped or repeated records", "read reader plain 0 0 p0.0 10\n", ""),
    ("The reader skipped or repeated records", "stored", "read reader plain 0 1 p0.1 11\nstored"),
    ("The group skipped a record", "read member0 plain 0 0 p0.0 10\n", ""),
    ("An aborted transaction shows", "=\n", "=\natomic 0 t0.0.0 20\n"),
    ("Only part of a transaction shows", "\ncopies 1 c0.0/p0.1 31", ""),
    ("An input has not exactly one copy", "\ncopies 1 c0.0/p0.1 31", ""),
    ("An input has not exactly one copy", "\ncopies 1", "\ncopies 5 c0.1/p0.0 32\ncopies 1"),
    (
        "A record was read before its commit",
        "committing c0.0\nread reader copies 0 0 c0.0/p0.0 30",
        "read reader copies 0 0 c0.0/p0.0 30\ncommitting c0.0",
    ),
    ("An end offset went back", "latest plain 0 2", "latest plain 0 1"),
    ("A committed offset went back", "resumes 0 2", "resumes 0 1"),
    ("A committed offset is lost", "kept 7 7", "kept 7 -1"),
    ("A client saw a log shrink", "stored", "loss reader plain 0 out of range\nstored"),
]


def broken_rules(text: str) -> set[str]:
    lines, _, final = text.partition("=\n")
    logs: dict[tuple[str, int], list[Entry]] = {}
    for topic, offset, name, crc in map(str.split, final.splitlines()):
        logs.setdefault((topic, 0), []).append(Entry(int(offset), name, int(crc)))
    return set(judge(lines.splitlines(), logs).violations)


def test_a_sound_history_passes() -> None:
    assert broken_rules(SOUND) == set()


@pytest.mark.parametrize(("rule", "right", "wrong"), PLANTED, ids=[case[0] for case in PLANTED])
def test_a_planted_wrong_is_named(rule: str, right: str, wrong: str) -> None:
    assert SOUND.count(right) == 1
    assert rule in broken_rules(SOUND.replace(right, wrong))
