"""franz-go's own integration tests, from the module that the Go drivers use."""

import json
import os
import re
import signal
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from brokers import ToolError, run
from programs import GO_SOURCES

PACKAGE = "github.com/twmb/franz-go/pkg/kgo"
LEFT_OUT = {"TestTxnEtl": "needs transactions"}


class Result(NamedTuple):
    # pass, fail or skip.
    verdict: str
    output: str

    @property
    def reason(self) -> str:
        """Why it skipped itself."""
        return str(re.findall(r"_test\.go:\d+: (.*)", self.output)[0])


def version() -> str:
    return run(["go", "list", "-f", "{{.Module.Version}}", PACKAGE], cwd=GO_SOURCES).strip()


def integration_tests() -> list[str]:
    """The tests that reach for the brokers in KGO_SEEDS. The package's others use no broker."""
    folder = Path(run(["go", "list", "-f", "{{.Dir}}", PACKAGE], cwd=GO_SOURCES).strip())
    source = "".join(file.read_text() for file in sorted(folder.glob("*_test.go")))
    tests = re.findall(r"^func (Test\w+)\((.*?)^}", source, re.MULTILINE | re.DOTALL)
    helpers = r"\b(newTestClient|testClientOpts|getSeedBrokers|tmp[A-Z]\w+|adm)\("
    return [name for name, body in tests if re.search(helpers, body)]


def run_tests(
    names: Iterable[str], bootstrap: str, records: int, limit_s: int
) -> dict[str, Result]:
    """Each test's result, and each subtest's. One that never ended has failed."""
    names = list(names)
    command = ["go", "test", "-json", "-count=1", "-vet=off", f"-timeout={limit_s}s"]
    # They mostly wait, and by default only as many run at once as there are CPUs.
    command += ["-parallel=8", f"-run=^({'|'.join(names)})$", PACKAGE]
    settings = {"KGO_SEEDS": bootstrap, "KGO_TEST_RF": "3", "KGO_TEST_RECORDS": str(records)}
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("KGO_")}
    status, stdout, stderr = _run_with_children(command, inherited | settings)
    verdicts = dict.fromkeys(names, "fail")
    outputs: dict[str, list[str]] = defaultdict(list)
    for event in map(json.loads, stdout.splitlines()):
        name = event.get("Test", "")
        outputs[name].append(event.get("Output", ""))
        if name and event["Action"] in ("run", "pass", "fail", "skip"):
            verdicts[name] = event["Action"].replace("run", "fail")
    if (status != 0 and "fail" not in verdicts.values()) or set(outputs) <= {""}:
        raise ToolError(f"go test failed:\n{''.join(outputs[''])[-3000:]}{stderr[-3000:]}")
    return {name: Result(verdict, "".join(outputs[name])) for name, verdict in verdicts.items()}


def _run_with_children(command: list[str], environment: dict[str, str]) -> tuple[int, str, str]:
    """Killing `go test` alone would leave the test program running."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, cwd=GO_SOURCES, env=environment, stdout=pipe, stderr=pipe, process_group=0
    ) as process:
        try:
            stdout, stderr = process.communicate()
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    return process.returncode, stdout.decode(), stderr.decode(errors="replace")
