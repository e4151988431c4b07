"""Builds the programs under drivers/, each once a run, and says how to start them."""

import shutil
import sys
from functools import cache
from pathlib import Path

from brokers import KAFKA
from processes import ROOT, run

_SOURCES = Path(__file__).parent / "drivers"
GO_SOURCES = _SOURCES / "go"
_BUILT = ROOT / "target" / "drivers"


@cache
def build() -> None:
    run(["go", "build", "-o", f"{_BUILT}/", "./..."], timeout_s=900, cwd=GO_SOURCES)
    jars = run([KAFKA, "classpath"], timeout_s=900).strip()
    sources = sorted((_SOURCES / "java").glob("*.java"))
    options = ["-J-XX:TieredStopAtLevel=1", "--release", 17, "-proc:none", "-cp", jars]
    run(["javac", *options, "-d", _BUILT, *sources], timeout_s=300)
    # Connect finds the connectors by these lists.
    shutil.copytree(_SOURCES / "java" / "META-INF", _BUILT / "META-INF", dirs_exist_ok=True)


def go(name: str) -> list[object]:
    return [_BUILT / name]


def java(main_class: str) -> list[object]:
    return [KAFKA, "java", _BUILT, main_class]


def node(name: str) -> list[object]:
    return ["node", _SOURCES / "node" / f"{name}.js"]


def python(name: str) -> list[object]:
    return [sys.executable, _SOURCES / "python" / f"{name}.py"]
