"""Kills the instances and brokers of an exactly-once Kafka Streams application, many times over.

Every kill -9 or freeze falls while a transaction is open. A read_committed consumer must see each
key's counts as 1, 2, 3 and so on, up to the number of its records in the input.
"""

import random
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import streams
from reporting import bullets, spread, table
from trials.site import Report, Site, progress


def _faults(application: streams.Application) -> list[tuple[str, Callable[[], None]]]:
    each = (
        ("A broker", application.restart_broker, range(3)),
        ("An instance, which returns at once", application.restart_instance, streams.INSTANCES),
        ("An instance, which loses its state", application.replace_instance, streams.INSTANCES),
        ("An instance, which only freezes", application.stall_instance, streams.INSTANCES),
    )
    singly = [(name, partial(fault, n)) for name, fault, victims in each for n in victims]
    return [*singly, ("Every broker", application.restart_cluster)]


def run(site: Site, kind: str, rounds: int, seed: int) -> Report:
    times_s: dict[str, list[float]] = defaultdict(list)
    with site.cluster(kind, streams.BROKER_SETTINGS) as admin:
        admin.cluster.start(0, 1, 2)
        with streams.counting(admin) as application:
            faults = _faults(application) * rounds
            random.Random(seed).shuffle(faults)
            for number, (name, fault) in enumerate(faults, start=1):
                progress(f"fault {number} of {len(faults)}: {name.lower()}")
                began_s = time.monotonic()
                fault()
                times_s[name].append(time.monotonic() - began_s)
            audit = application.finish()

    heading = ["Victim", "Times", "Seconds until it is back and counting has caught up"]
    rows = [[name, str(len(each)), spread(each, ".1f")] for name, each in sorted(times_s.items())]
    notes = [
        f"Two instances against three brokers of {admin.cluster[0].name}, seed {seed}.",
        f"Each of {audit.counted:,} records was counted once. The output also holds "
        f"{audit.aborted:,} aborted counts, which read_committed hides.",
    ]
    failures = [] if audit.aborted else ["no kill undid any counting"]
    return Report(f"{table(heading, rows)}\n\n{bullets(notes)}", failures)
