"""Turns results into Markdown."""

from statistics import median

from bench import disk
from bench.load import Measurement
from bench.machine import MIB
from bench.rounds import WARMUP_S, Results
from bench.workloads import Workload
from reporting import bullets, met, spread, table

# Below this share of its core, something other than Kafka set Kafka's rate.
SATURATED_CPU = 0.9
IDLE_RESIDENT_TARGET_MIB = 50


def markdown(results: Results) -> str:
    return "\n\n".join([_throughput(results), _starts(results), _method(results)])


def _best_fio(results: Results) -> tuple[str, list[float]]:
    """The fastest variant, and its rates in MB/s."""
    variant, rates = max(results.fio_bytes_per_second.items(), key=lambda item: median(item[1]))
    return variant, [rate / 1e6 for rate in rates]


def _throughput(results: Results) -> str:
    heading = ["Workload", "weirlog", "Kafka", "fio", "Ratio", "Target"]
    heading += ["weirlog CPU", "Kafka CPU", "Generator CPU, with Kafka"]
    return table(heading, (_row(results, workload) for workload in results.plan.workloads))


def _row(results: Results, workload: Workload) -> list[str]:
    ours, kafka = (results.loads[workload.name][name] for name in ("weirlog", "Kafka"))
    beside_fio = workload.baseline == "fio"

    def rates(measurements: list[Measurement]) -> list[float]:
        produced = [measurement.report["produce"] for measurement in measurements]
        if beside_fio:
            return [each["bytes_per_second"] / 1e6 for each in produced]
        return [each["records_per_second"] for each in produced]

    baselines = {"Kafka": rates(kafka)}
    if beside_fio:
        baselines["fio"] = _best_fio(results)[1]
    ratios = {name: median(rates(ours)) / median(theirs) for name, theirs in baselines.items()}
    return [
        f"{workload.name}, {'MB/s' if beside_fio else 'records/s'}",
        spread(rates(ours)),
        spread(rates(kafka)),
        spread(baselines["fio"]) if beside_fio else "",
        ", ".join(f"{ratio:.2f} of {name}" for name, ratio in ratios.items()),
        _verdict(workload, ratios[workload.baseline], kafka),
        spread((each.broker_cpu for each in ours), ".0%"),
        spread((each.broker_cpu for each in kafka), ".0%"),
        spread((each.generator_cpu for each in kafka), ".0%"),
    ]


def _verdict(workload: Workload, ratio: float, kafka: list[Measurement]) -> str:
    if any(each.broker_cpu < SATURATED_CPU for each in kafka):
        return "**does not count**: Kafka not saturated"
    if workload.target is None:
        return "none"
    return f"{workload.target:.2f} of {workload.baseline}: {met(ratio >= workload.target)}"


def _starts(results: Results) -> str:
    sides = [results.starts[name] for name in ("weirlog", "Kafka")]
    times_ms = [[start.first_answer_s * 1000 for start in side] for side in sides]
    sizes_mib = [[start.idle_resident_bytes / MIB for start in side] for side in sides]
    is_small = max(sizes_mib[0]) < IDLE_RESIDENT_TARGET_MIB
    verdict = f"under {IDLE_RESIDENT_TARGET_MIB}: {met(is_small)}"
    return table(
        ["Empty broker", "weirlog", "Kafka", "Target"],
        [
            ["Start to first answer, ms", *map(spread, times_ms), "none"],
            ["Idle resident memory, MiB", *map(spread, sizes_mib), verdict],
        ],
    )


def _method(results: Results) -> str:
    plan = results.plan
    notes = [
        f"Median (range) of {plan.rounds} interleaved round(s) of {plan.duration_s} s, each after "
        f"{WARMUP_S} s of warm-up, with acks=all and a full page cache.",
        f"{results.machine}. Broker on CPU {plan.broker_cpu}, "
        f"generator on CPU {plan.generator_cpu}.",
        "Durability: weirlog acknowledges a record once it is on stable storage. Kafka, at its "
        "defaults, acknowledges from the page cache without a sync, so a power cut loses records.",
        f"{results.kafka}, warmed up for {plan.jvm_warmup_s} s on both CPUs. Its start excludes "
        "formatting. weirlog starts afresh for every measurement, while Kafka is frozen.",
        "CPU is the process's share of one core, without the kernel's write-back threads. A row "
        f"counts only if Kafka used at least {SATURATED_CPU:.0%} in every round.",
    ]
    if results.fio_bytes_per_second:
        variants = "; ".join(
            f"{variant}: {spread(rate / 1e6 for rate in rates)} MB/s"
            for variant, rates in results.fio_bytes_per_second.items()
        )
        notes.append(
            f"fio: {disk.METHOD} ({variants}). The table has the fastest: {_best_fio(results)[0]}."
        )
    return bullets(notes)
