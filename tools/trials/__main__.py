"""Tries real brokers, alone or as a cluster of three, and prints a Markdown report.

weirlog is built with `cargo build --release` unless WEIRLOG_BIN names a binary. The exit status is
1 if a trial fails. A missed time is reported in the table and does not change it. Figures mean
something only if the run has the machine to itself. Needs Go, a JDK and Maven.
"""

import argparse
import os
import shutil
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import programs
from bench import machine
from bench.workloads import UNPACED
from brokers import weirlog_binary
from commands import add_option, chosen, ending_cleanly, positive, seconds
from processes import ROOT, ToolError, scratch
from trials import (
    endurance,
    failover,
    faults,
    franz,
    lifecycle,
    overload,
    power,
    scale,
    soak,
    streaming,
)
from trials.site import KINDS, Report, Site


def _arguments() -> argparse.Namespace:
    style = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser("tools/cluster", description=__doc__, formatter_class=style)
    trials = parser.add_subparsers(dest="trial", required=True, metavar="TRIAL")

    def trial(name: str, about: str | None) -> argparse.ArgumentParser:
        summary = str(about).splitlines()[0]
        added = trials.add_parser(name, help=summary, description=about, formatter_class=style)
        add_option(
            added, "--dir", Path, os.path.relpath(ROOT / "target"), "DIR", "for scratch data"
        )
        added.add_argument("--logs", type=Path, metavar="DIR", help="keep the brokers' logs here")
        return added

    def choice(parser: argparse.ArgumentParser, flag: str, known: Sequence[str], text: str) -> None:
        add_option(
            parser,
            flag,
            partial(chosen, {name: name for name in known}),
            ",".join(known),
            "LIST",
            text,
        )

    def either_broker(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
        text = "(default: %(default)s)"
        parser.add_argument("--broker", choices=KINDS, default=KINDS[0], help=text)
        return parser

    one = trial("failover", failover.__doc__)
    choice(one, "--brokers", KINDS, "whose cluster to measure")
    choice(one, "--faults", failover.FAULTS, "what happens to the victim")
    choice(
        one, "--victims", failover.VICTIMS, "a leader that is not the controller, or one that is"
    )
    add_option(one, "--rounds", positive, "10", "N", "how often to measure each")
    text = "at most this many for Kafka's freeze and cut"
    add_option(one, "--kafka-silent-rounds", positive, "2", "N", text)
    text = "the producer's in a freeze or a cut; its own default is 30000"
    add_option(one, "--request-timeout", positive, "1000", "MS", text)

    one = trial("soak", soak.__doc__)
    add_option(one, "--duration", seconds, "300", "SECONDS", "the length of the load")
    text = "those of tools/compare, which run at the same time"
    workloads = partial(chosen, {each.name: each for each in UNPACED})
    add_option(one, "--workloads", workloads, "chatty,bulk", "LIST", text)

    one = either_broker(trial("franz", franz.__doc__))
    add_option(one, "--records", positive, "500000", "N", "for each group test; franz-go's default")
    add_option(one, "--run", str, "Test", "TEXT", "only the tests with this in their names")

    one = either_broker(trial("streams", streaming.__doc__))
    add_option(one, "--rounds", positive, "3", "N", "how often to cause each fault")
    add_option(one, "--seed", int, "0", "N", "for the order of the faults")

    one = either_broker(trial("faults", faults.__doc__))
    add_option(one, "--duration", seconds, "3600", "SECONDS", "for how long to cause faults")
    add_option(one, "--seed", int, "0", "N", "for the faults, their victims and their lengths")

    one = either_broker(trial("power", power.__doc__))
    add_option(one, "--cuts", positive, "100", "N", "for a lone broker, and as many for three")
    add_option(one, "--seed", int, "0", "N", "for the times between cuts")

    one = trial("overload", overload.__doc__)
    choice(one, "--floods", overload.NAMES, "in this order")
    add_option(one, "--duration", seconds, "30", "SECONDS", "the length of each")

    one = trial("endurance", endurance.__doc__)
    add_option(one, "--duration", seconds, "1800", "SECONDS", "the length of the load")

    trial("scale", scale.__doc__)
    trial("lifecycle", lifecycle.__doc__)
    return parser.parse_args()


def _try(arguments: argparse.Namespace) -> Report:
    if missing := [name for name in ("go", "javac", "mvn") if not shutil.which(name)]:
        raise ToolError(f"not on PATH: {', '.join(missing)}")
    kinds = vars(arguments).get("brokers") or [vars(arguments).get("broker", "weirlog")]
    binary = weirlog_binary() if "weirlog" in kinds else None
    programs.build()
    with scratch("cluster", arguments.dir) as directory:
        machine.check_is_on_disk(directory)
        site = Site(binary, directory, arguments.logs)
        match arguments.trial:
            case "failover":
                plan = failover.Plan(
                    kinds,
                    arguments.faults,
                    arguments.victims,
                    arguments.rounds,
                    arguments.kafka_silent_rounds,
                    arguments.request_timeout,
                )
                return failover.run(site, plan)
            case "soak":
                return soak.run(site, arguments.workloads, arguments.duration)
            case "franz":
                return franz.run(site, arguments.broker, arguments.records, arguments.run)
            case "streams":
                return streaming.run(site, arguments.broker, arguments.rounds, arguments.seed)
            case "faults":
                return faults.run(site, arguments.broker, arguments.duration, arguments.seed)
            case "power":
                return power.run(site, arguments.broker, arguments.cuts, arguments.seed)
            case "overload":
                return overload.run(site, arguments.floods, arguments.duration)
            case "endurance":
                return endurance.run(site, arguments.duration)
            case "scale":
                return scale.run(site)
            case _:
                return lifecycle.run(site)


def main() -> None:
    with ending_cleanly("tools/cluster"):
        report = _try(_arguments())
    print(report.markdown)
    if report.failures:
        sys.exit("\n".join(f"tools/cluster: {failure}" for failure in report.failures))


main()
