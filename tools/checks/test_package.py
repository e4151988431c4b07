"""The Debian package, unpacked outside the checkout, works without root under default limits."""

import configparser
import gzip
import json
import os
import shlex
import socket
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from brokers import HOST, free_port
from conftest import Brokers
from processes import ROOT, run, scratch

NOBODY = 65534
LIMITS = ["prlimit", "--nofile=1024", f"--memlock={8 << 20}"]


@dataclass(frozen=True)
class Package:
    file: Path
    root: Path
    home: Path

    def command(self, *words: object) -> list[str]:
        user = [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        prefix = [*LIMITS, "setpriv", *(user if os.geteuid() == 0 else []), "--pdeathsig=KILL"]
        return [str(word) for word in (*prefix, self.root / "usr/bin/weirlog", *words)]

    def unit(self) -> configparser.SectionProxy:
        # A unit may repeat a key.
        unit = configparser.ConfigParser(strict=False, interpolation=None)
        unit.read(self.root / "lib/systemd/system/weirlog.service")
        return unit["Service"]


@pytest.fixture(scope="module")
def package(brokers: Brokers) -> Iterator[Package]:
    if brokers.weirlog is None:
        pytest.skip("the package is weirlog's")
    # Any user can reach /var/tmp, and it is on a disk.
    with scratch("weirlog-package", Path("/var/tmp")) as directory:
        directory.chmod(0o755)
        settings = [f"WEIRLOG_BIN={brokers.weirlog}", "DPKG_DEB_COMPRESSOR_TYPE=none"]
        file = Path(run(["env", *settings, ROOT / "tools/package", directory]).strip())
        built = Package(file, directory / "root", directory / "home")
        run(["dpkg-deb", "--extract", file, built.root])
        built.home.mkdir()
        if os.geteuid() == 0:
            # The groups are what postinst sets, for the package's own user.
            os.chown(built.home, NOBODY, NOBODY)
            os.chown(built.root / "etc/weirlog/server.properties", 0, NOBODY)
        yield built


def test_the_units_command_says_when_it_is_ready_and_when_it_stops(package: Package) -> None:
    assert package.unit()["Type"] == "notify"
    program, verb, settings = shlex.split(package.unit()["ExecStart"])
    assert program == "/usr/bin/weirlog"
    address = f"{HOST}:{free_port()}"
    serve = package.command(
        *(verb, package.root / settings.lstrip("/"), "--shards", 2),
        *("--data-dir", package.home / "data", "--listen", address),
        *("--admin-listen", f"{HOST}:{free_port()}"),
    )
    path = package.home / "notify"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
        notices.bind(str(path))
        path.chmod(0o666)
        notices.settimeout(30)
        with subprocess.Popen(serve, cwd=package.home, env={"NOTIFY_SOCKET": path}) as broker:
            try:
                assert b"READY=1" in notices.recv(4096).splitlines()
                # It is the listener that must be open by now, and a client would wait for it.
                socket.create_connection((HOST, int(address.split(":")[1])), 5).close()
                run(package.command("produce", "cities", "--bootstrap", address), "Lisbon\n")
                consume = ["consume", "cities", "--from-beginning", "--exit-at-end"]
                assert run(package.command(*consume, "--bootstrap", address)) == "Lisbon\n"
                assert (package.home / "data/identity").stat().st_uid != 0
                broker.terminate()
                assert b"STOPPING=1" in notices.recv(4096).splitlines()
                assert broker.wait(30) == 0
            finally:
                broker.kill()


def test_load_runs_on_a_broker_of_its_own(package: Package) -> None:
    report = package.home / "load.json"
    flags = ["--duration", "500ms", "--warmup", "0s", "--rate", 2000, "--json", report]
    run(package.command("load", *flags), cwd=package.home)
    found = json.loads(report.read_text())
    assert (found["verified"], found["errors"]) == (True, 0)
    assert found["acknowledged"] > 0


def test_settings_are_kept_on_upgrade_and_closed_to_others(package: Package) -> None:
    assert run(["dpkg-deb", "--info", package.file, "conffiles"]).split() == [
        "/etc/weirlog/server.properties"
    ]
    assert (package.root / "etc/weirlog/server.properties").stat().st_mode & 0o777 == 0o640
    assert "libc6 (>= " in run(["dpkg-deb", "--field", package.file, "Depends"])


def test_every_command_has_a_man_page_and_completions(package: Package) -> None:
    share = package.root / "usr/share"
    listing = run(package.command("--help")).split("Commands:\n")[1].split("\n\n")[0]
    commands = {line.split()[0] for line in listing.splitlines() if line[2] != " "} - {"help"}
    assert {"serve", "doctor"} <= commands
    scripts = [
        (share / path).read_text()
        for path in (
            "bash-completion/completions/weirlog",
            "zsh/vendor-completions/_weirlog",
            "fish/vendor_completions.d/weirlog.fish",
        )
    ]
    for command in commands:
        page = gzip.decompress((share / f"man/man1/weirlog-{command}.1.gz").read_bytes())
        assert b".SH EXAMPLES" in page
        assert all(command in script for script in scripts)
