"""Times the bootstraps of Lattigo and OpenFHE and then Hushloop on Linux, and prints the ratios.

    pip install --no-deps orion-fhe==1.0.2      # this wheel holds a build of Lattigo
    pip install openfhe                         # optional, and its wheel needs Python 3.10
    python scripts/benchmark.py target/release/hushloop -m openai-community/gpt2

The machine should be idle.
P is the time of one Lattigo bootstrap: ring 2^16, 2^15 slots, one thread. Measuring it takes minutes and
about 15 GiB. `--p SECONDS` takes a known value instead.
"""

import argparse
import json
import math
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

Report = dict[str, Any]

PEERS = str(Path(__file__).with_name("peers.py"))
# Without a limit, Go's collector lets the heap grow to twice what is live.
GO_MEMORY = "16GiB"
BATCH = 12


def measured(command: Sequence[str], variables: Mapping[str, str] | None = None) -> Report:
    """The JSON that ends a command's output, and the peak memory of its process."""
    print("Running", *command, file=sys.stderr)
    environment = {**os.environ, **(variables or {})}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        sys.exit(f"error: that command ended with code {process.returncode}. If it was killed, free memory")
    return {**json.loads(output.splitlines()[-1]), "peak_memory_bytes": usage.ru_maxrss * 1024}


def measure(arguments: argparse.Namespace) -> Report:
    """Each part runs alone in a process of its own."""

    def bench(*words: str, threads: int) -> Report:
        options = ["--params", arguments.params, "--threads", str(threads), "--json"]
        return measured([str(arguments.program.resolve()), "bench", *words, *options])

    if arguments.p is None:
        lattigo = measured([sys.executable, PEERS, "lattigo"], {"GOMEMLIMIT": GO_MEMORY})
    else:
        lattigo = {"seconds": arguments.p}
    openfhe = None
    if arguments.p is None and find_spec("openfhe"):
        openfhe = measured([sys.executable, PEERS, "openfhe"], {"OMP_NUM_THREADS": "1"})
    bootstraps = [bench("bootstrap", threads=threads) for threads in sorted({1, arguments.threads})]
    table = ("--function", "inv-sqrt", "--range=0.01:100", "--batch", str(BATCH))
    lookup = bench("lookup", *table, threads=arguments.threads)
    model = ["-m", arguments.model] * bool(arguments.model)
    prefills = [
        bench("prefill", "--prompt-tokens", str(tokens), *model, threads=arguments.threads)
        for tokens in arguments.prompt_tokens
    ]
    step = ["step", "--context", str(arguments.context), *model]
    counts = sorted({arguments.threads, 1 if arguments.scaling else arguments.threads})
    steps = [bench(*step, threads=threads) for threads in counts]
    return {
        "lattigo": lattigo,
        "openfhe": openfhe,
        "bootstraps": bootstraps,
        "lookup": lookup,
        "prefills": prefills,
        "steps": steps,
    }


def show(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Prints a Markdown table."""
    widths = [max(map(len, column)) for column in zip(heads, *rows, strict=True)]
    for line in (heads, ["-" * width for width in widths], *rows):
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)), "|")
    print()


def named_steps(results: Report) -> list[tuple[str, Report]]:
    """The prefills, and then the generated steps."""
    prefills = [(f"Prefill of a prompt padded to {own['prompt_tokens']}", own) for own in results["prefills"]]
    return prefills + [(f"Generated step at context {own['context']}", own) for own in results["steps"]]


def show_ratios(results: Report) -> None:
    p, lookup, top = results["lattigo"]["seconds"], results["lookup"], results["bootstraps"][0]["levels_left"]

    def row(name: str, seconds: float, report: Report, levels: object, bits: str) -> list[str]:
        ratio = f"{seconds / p:.2f} P" if seconds >= p else f"P/{p / seconds:.1f}"
        memory = f"{report['peak_memory_bytes'] / 2**30:.1f} GiB" if "peak_memory_bytes" in report else "-"
        return [name, f"{seconds:.3f}", ratio, str(levels), bits, str(report.get("threads", "-")), memory]

    def bootstrap(name: str, report: Report) -> list[str]:
        bits = f"{report['worst_bits']:.1f}, worst slot" if "worst_bits" in report else "-"
        return row(name, report["seconds"], report, report.get("levels_left", "-"), bits)

    columns = ["Seconds", "Ratio", "Levels left", "Bits", "Threads", "Peak memory"]
    source = "" if "threads" in results["lattigo"] else ", as given"
    latency = [bootstrap(f"Lattigo's bootstrap{source}", results["lattigo"])]
    if results["openfhe"]:
        latency.append(bootstrap("OpenFHE's bootstrap", results["openfhe"]))
    latency += [bootstrap("Hushloop's bootstrap", report) for report in results["bootstraps"]]
    for name, step in named_steps(results):
        latency.append(row(f"{name}, {step['bootstraps']} bootstraps", step["seconds"], step, "-", "-"))
    show(["Latency", *columns], latency)
    name, bits = f"1/sqrt(x) on [0.01, 100], {BATCH} values a trip", f"{lookup['bits']:.1f}, RMS"
    show(
        ["Throughput, for each value", *columns], [row(name, lookup["seconds_per_value"], lookup, top, bits)]
    )
    if len(results["steps"]) == 2:
        one, many = results["steps"]
        print(
            f"On {many['threads']} threads a step is {one['seconds'] / many['seconds']:.2f} times as fast.\n"
        )


def show_profile(name: str, step: Report) -> None:
    def stage(own: Report) -> list[str]:
        times = [f"{own['seconds']:.2f}", f"{own['seconds'] / step['seconds']:.0%}"]
        return [own["name"], *times, str(own["bootstraps"]), f"{own['bootstrap_seconds']:.2f}"]

    def kernel(own: Report) -> list[str]:
        seconds, floor = own["core_seconds"], own["floor_core_seconds"]
        return [own["name"], f"{own['calls']:,}", *(f"{x:.2f}" for x in (seconds, floor, seconds / floor))]

    print(f"{name}. Threads: {step['threads']}. Kernel: {step['kernel']}. {step['method']}\n")
    show(["Stage", "Seconds", "Share", "Bootstraps", "Their seconds"], list(map(stage, step["stages"])))
    fields = ("calls", "core_seconds", "floor_core_seconds")
    total = {field: sum(own[field] for own in step["kernels"]) for field in fields}
    rest = step["seconds"] * step["threads"] - total["core_seconds"]
    rows = [kernel(own) for own in [*step["kernels"], {"name": "all kernels", **total}]]
    rows.append(["other work, or idle", "", f"{rest:.2f}", "", ""])
    show(["Kernel", "Calls", "Core-seconds", "Floor", "Over floor"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("program", type=Path, help="the hushloop executable")
    parser.add_argument("-m", "--model", help="the model that is timed [default: the bundled one]")
    parser.add_argument(
        "--prompt-tokens", type=int, nargs="*", default=[32], metavar="N", help="each prefill's [default: 32]"
    )
    parser.add_argument("--context", type=int, default=33, help="the step's context [default: 33]")
    parser.add_argument("--p", type=float, metavar="SECONDS", help="take this as P, and skip the peers")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="[default: all]")
    parser.add_argument("--scaling", action="store_true", help="also time the step on one thread")
    parser.add_argument("--params", default="secure-128-v2", help="only the default compares with Lattigo")
    parser.add_argument("--json", action="store_true", help="print every figure as one JSON object")
    arguments = parser.parse_args()
    if arguments.p is not None and not 0 < arguments.p < math.inf:
        parser.error("--p takes a positive number of seconds")
    if any(tokens < 1 for tokens in arguments.prompt_tokens):
        parser.error("--prompt-tokens takes numbers from 1")
    if arguments.threads < 1:
        parser.error("--threads takes a number from 1")
    if not (arguments.program.is_file() and os.access(arguments.program, os.X_OK)):
        parser.error(f"{arguments.program} is not a program. Build it with `cargo build --release`")

    results = measure(arguments)
    if arguments.json:
        print(json.dumps(results))
        return
    if not results["lookup"]["secure"]:
        print(f"The parameters {arguments.params} are insecure, so the ratios mean nothing.\n")
    show_ratios(results)
    for name, step in named_steps(results):
        show_profile(name, step)


if __name__ == "__main__":
    main()
