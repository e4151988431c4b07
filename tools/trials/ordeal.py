"""What the trials of faults and of power cuts share: a judged round, and its report."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from admin import Admin
from processes import ToolError
from reporting import bullets, table
from trials.replicas import compare_replicas
from trials.site import Report, Site, progress
from witness import witnessing

Fault = tuple[str, Callable[[], None]]


@dataclass
class Ordeal:
    site: Site
    faults: Counter[str] = field(default_factory=Counter)
    lines: Counter[str] = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)

    def undergo(self, admin: Admin, faults: Iterable[Fault]) -> None:
        """One round on a new cluster. Each fault leaves every broker running again."""
        cluster, file = admin.cluster, self.site.directory / "history"
        cluster.start(*range(len(cluster.brokers)))
        try:
            with witnessing(admin, file) as witness:
                for name, cause in faults:
                    self.faults[name] += 1
                    progress(f"fault {self.faults.total()}: {name}")
                    cause()
                    witness.check()
                verdict = witness.finish()
        finally:
            if self.site.kept_logs and file.exists():
                self.site.kept_logs.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, self.site.kept_logs)
        self.lines += verdict.counts
        self.failures += verdict.failures()
        for node, broker in enumerate(cluster.brokers):
            panics = [line for line in broker.log() if "panicked" in line]
            self.failures += [f"broker {node}: {line}" for line in panics]
        try:
            compare_replicas(cluster)
        except ToolError as error:
            self.failures.append(str(error))

    def report(self, notes: Iterable[str]) -> Report:
        rows = [[name, f"{count:,}"] for name, count in sorted(self.faults.items())]
        summary = (
            f"{'**Failed**' if self.failures else 'Passed'}: {self.faults.total():,} faults, "
            f"{self.lines['acked']:,} acknowledged records, {self.lines['committed']:,} committed "
            f"transactions, {self.lines['stored']:,} committed offsets, {self.lines['kept']:,} "
            f"offsets read back, {self.lines['read']:,} "
            f"reads and {self.lines['error']:,} errors that reached a client's caller."
        )
        markdown = f"{table(['Fault', 'Times'], rows)}\n\n{bullets([summary, *notes])}"
        return Report(markdown, self.failures)
