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

from admin import Admin
from clusters import SETTLE_TIMEOUT_S, Cluster
from processes import ToolError, run, wait_until
from programs import GO_SOURCES
from security import add_listener, sasl_settings

PACKAGE = "github.com/twmb/franz-go/pkg/kgo"
# The reasons for which a test may skip itself. Kafka, too, advertises Produce from version 0.
_ALLOWED_SKIPS = re.compile("share groups|KIP-848|OAUTHBEARER|still takes produce v2")
_SCRAM_LISTENER = "SASL_PLAINTEXT"
_USER, _PASSWORD = "franz", "franz-secret"


class Result(NamedTuple):
    # pass, fail or skip.
    verdict: str
    output: str

    @property
    def reason(self) -> str:
        """Why it skipped itself."""
        return str(re.findall(r"_test\.go:\d+: (.*)", self.output)[0])

    @property
    def is_failure(self) -> bool:
        """A skip for want of a feature that weirlog has is one too."""
        if self.verdict == "skip":
            return not _ALLOWED_SKIPS.search(self.reason)
        return self.verdict == "fail"


def version() -> str:
    return run(["go", "list", "-f", "{{.Module.Version}}", PACKAGE], cwd=GO_SOURCES).strip()


def integration_tests() -> list[str]:
    """The tests that use the brokers that they are given. The package's others use no broker."""
    folder = Path(run(["go", "list", "-f", "{{.Dir}}", PACKAGE], cwd=GO_SOURCES).strip())
    source = "".join(file.read_text() for file in sorted(folder.glob("*_test.go")))
    tests = re.findall(r"^func (Test\w+)\((.*?)^}", source, re.MULTILINE | re.DOTALL)
    helpers = (
        r"\b(newTestClient|testClientOpts|getSeedBrokers|tmp[A-Z]\w+|adm)\(|(scram|oauth)Seeds"
    )
    return [name for name, body in tests if re.search(helpers, body)]


def add_scram_listeners(cluster: Cluster) -> list[str]:
    """To brokers that have not started. Returns the addresses."""
    for broker in cluster.brokers:
        broker.settings |= sasl_settings(_SCRAM_LISTENER, {})
    return [add_listener(broker, _SCRAM_LISTENER) for broker in cluster.brokers]


def run_tests(
    names: Iterable[str], admin: Admin, scram_seeds: Iterable[str], records: int, limit_s: int
) -> dict[str, Result]:
    """Each test's result, and each subtest's. One that never ended has failed."""
    names = list(names)
    _add_user(admin)
    command = ["go", "test", "-json", "-count=1", "-vet=off", f"-timeout={limit_s}s"]
    # They mostly wait, and by default only as many run at once as there are CPUs.
    command += ["-parallel=8", f"-run=^({'|'.join(names)})$", PACKAGE]
    settings = {
        "KGO_SEEDS": admin.cluster.bootstrap,
        "KGO_TEST_RF": "3",
        "KGO_TEST_RECORDS": str(records),
        "KGO_TEST_SCRAM": f"{_USER}:{_PASSWORD}",
        "KGO_TEST_SCRAM_SEEDS": ",".join(scram_seeds),
    }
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


def _add_user(admin: Admin) -> None:
    credential = f"--add-config=SCRAM-SHA-256=[password={_PASSWORD}]"
    admin.run("configs", "--alter", "--user", _USER, credential)
    describe = ["configs", "--describe", "--user", _USER]
    wait_until(lambda: "SCRAM" in admin.run(*describe), f"the user {_USER}", SETTLE_TIMEOUT_S)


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
