"""Runs franz-go's own integration tests, and lists those that skip themselves.

With `--broker kafka` it shows whether a test that fails would pass against Kafka.
"""

import time
from collections import Counter

import kgo
from processes import ToolError
from reporting import bullets, table
from trials.site import Report, Site, progress

LIMIT_S = 900


def run(site: Site, kind: str, records: int, part_of_name: str) -> Report:
    names = [name for name in kgo.integration_tests() if part_of_name in name]
    if not names:
        raise ToolError(f"no test to run has {part_of_name!r} in its name")
    with site.cluster(kind) as admin:
        scram_seeds = kgo.add_scram_listeners(admin.cluster)
        admin.cluster.start(0, 1, 2)
        progress(f"running {len(names)} tests")
        began_s = time.monotonic()
        results = kgo.run_tests(names, admin, scram_seeds, records, LIMIT_S)
        elapsed_s = time.monotonic() - began_s
        admin.cluster.check_running()

    rows = []
    failures = []
    for name, result in sorted(results.items()):
        if result.verdict == "skip":
            rows.append([name, "skips itself", result.reason])
            if result.is_failure:
                failures.append(f"{name} should not have skipped itself")
        elif result.verdict == "fail":
            rows.append([name, "**fails**", ""])
            failures.append(f"{name} failed")
            progress(f"{name} ends:\n{result.output[-3000:]}")
    counts = Counter(results[name].verdict for name in names)
    passed = sorted(name for name, result in results.items() if result.verdict == "pass")
    notes = [
        f"franz-go {kgo.version()}, pkg/kgo, against three brokers of {admin.cluster[0].name}: of "
        f"{len(names)} tests that use a broker, {counts['pass']} pass, {counts['fail']} fail and "
        f"{counts['skip']} skip themselves.",
        f"Replication factor 3, {records:,} records for each group test, {elapsed_s:.0f} s.",
        f"Passed, with subtests: {', '.join(passed)}.",
    ]
    return Report(f"{table(['Test', 'Result', 'Reason'], rows)}\n\n{bullets(notes)}", failures)
