"""Times darknet.h beside its peers on the CPU, and prints Markdown tables. docs/performance.md gives the method."""

from __future__ import annotations

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import ncnn_model
import networks
import numpy as np
import onnx
import onnx_networks
import quantized_models
import training
from networks import Network
from timing import OURS, SETTLE_SECONDS, Engine, heading, row, start

PEERS = ["openvino", "onnxruntime", "ncnn", "opencv"]
HELD_TO_AVX2 = {  # ONNX Runtime and ncnn have no such switch
    "openvino": {"ONEDNN_MAX_CPU_ISA": "AVX2", "OV_CPU_MAX_ISA": "AVX2"},
    "opencv": {"OPENCV_CPU_DISABLE": "AVX512-SKX"},
}
TOLERANCE = 2e-3  # of the outputs' RMS


@dataclass(frozen=True)
class Setting:
    threads: int
    isa: str  # "best" or "avx2"; for us also "bf16", which is the best in that precision


def start_ours(args: argparse.Namespace, network: Network, setting: Setting, lean: bool = False) -> Engine:
    return start([args.tools / "worker", network.stem, network.source, setting.threads, setting.isa, int(lean)], {})


def start_peer(name: str, network: Network, setting: Setting) -> Engine:
    outputs = network.file("output_names").read_text()
    command = [sys.executable, Path(__file__).with_name("peer.py"), name, network.stem, setting.threads, outputs]
    return start(command, HELD_TO_AVX2[name] if setting.isa == "avx2" else {})


def export(args: argparse.Namespace, network: Network) -> None:
    subprocess.check_call([args.darknet, "export", *map(network.file, ["cfg", "weights", "onnx"])])
    network.file("output_names").write_text(
        ",".join(output.name for output in onnx.load(network.file("onnx")).graph.output)
    )
    if "ncnn" in args.peers:
        ncnn_model.convert(*map(network.file, ["onnx", "param", "bin"]))


def compare_outputs(network: Network, engines: dict[str, Engine]) -> float:
    """The largest difference between a peer and us, over the RMS. A peer that computes something else stops the run."""
    outputs = {}
    for name, engine in engines.items():
        engine.ask(f"outputs {network.file('outputs')}")
        outputs[name] = np.fromfile(network.file("outputs"), np.float32)
    ours = outputs.pop(OURS)
    errors = {name: float(np.abs(values - ours).max() / np.sqrt(np.mean(ours**2))) for name, values in outputs.items()}
    if not all(error < TOLERANCE for error in errors.values()):
        sys.exit(f"{network.name}: the outputs differ: {errors}")
    return max(errors.values())


def flops(args: argparse.Namespace, network: Network) -> float:
    table = subprocess.check_output([args.darknet, "info", network.file(network.source), "-nogpu"], text=True)
    return float(re.findall(r"Total BFLOPS (\S+)", table)[0]) * 1e9


def forward_table(args: argparse.Namespace, nets: list[Network], setting: Setting, peers: list[str]) -> None:
    ratios, worst, peak = [], 0.0, 0.0
    for network in nets:
        engines = {OURS: start_ours(args, network, setting)} | {
            name: start_peer(name, network, setting) for name in peers
        }
        if not peak:
            peak = float(subprocess.check_output([args.tools / "peak", str(setting.threads), engines[OURS].version]))
            title = (
                f"Forward pass in ms, {setting.threads} thread(s), {engines[OURS].version}; FMA peak {peak:.0f} GFLOP/s"
            )
            names = [OURS] + [f"{name} {engines[name].version}" for name in peers]
            heading(title, "Network", *names, "Times as fast", "Share of peak")
        worst = max(worst, compare_outputs(network, engines))
        for _ in range(args.rounds):
            for engine in engines.values():
                time.sleep(SETTLE_SECONDS)
                engine.times.append(engine.ask(f"forward {args.seconds}"))
        ours, *others = (min(engine.times) for engine in engines.values())
        ratios.append(min(others) / ours)
        row(network.name, ours, *others, ratios[-1], f"{flops(args, network) / ours / peak / 1e6:.0%}")
        for engine in engines.values():
            engine.stop()
    mean = statistics.geometric_mean(ratios)
    print(f"\nGeometric mean {mean:.2f}, least {min(ratios):.2f}. Outputs agree within {worst:.0e}.")


def start_table(args: argparse.Namespace, nets: list[Network], setting: Setting, peers: list[str]) -> None:
    title = "Process start to first result, in ms; in brackets, without Python's own start"
    heading(title, "Network", OURS, *peers, "Share of the fastest")
    for network in nets:
        starts: dict[str, list[Engine]] = {name: [] for name in [OURS, *peers]}
        for name in [*starts] * args.rounds:
            engine = start_ours(args, network, setting) if name == OURS else start_peer(name, network, setting)
            engine.stop()
            starts[name].append(engine)
        ours, *whole = (min(engine.process_ms for engine in engines) for engines in starts.values())
        own = [min(engine.own_ms for engine in starts[name]) for name in peers]
        cells = [f"{first:.0f} ({second:.0f})" for first, second in zip(whole, own, strict=True)]
        row(network.name, f"{ours:.0f}", *cells, f"{ours / min(whole):.2f} ({ours / min(own):.2f})")


def footprint_table(args: argparse.Namespace, nets: list[Network], setting: Setting) -> None:
    columns = ["Weights, MB", "Peak, MB", "Lean peak, MB", "Lean time", "Detect less forward, ms", "4 x threads"]
    heading("Memory and overheads; the times are over the default's", "Network", *columns)
    for network in nets:
        crowded = Setting(4 * setting.threads, setting.isa)
        engines = [
            start_ours(args, network, setting),
            start_ours(args, network, setting, True),
            start_ours(args, network, crowded),
        ]
        for engine in engines * args.rounds:
            engine.times.append(engine.ask(f"detect {args.seconds}"))
        usual, lean, many = (min(engine.times) for engine in engines)
        peaks = [engine.ask("memory -") / 1e6 for engine in engines[:2]]
        extra = engines[0].ask(f"extra {args.seconds * args.rounds}")
        row(network.name, network.file("weights").stat().st_size / 1e6, *peaks, lean / usual, extra, many / usual)
        for engine in engines:
            engine.stop()


def memory_table(args: argparse.Namespace, nets: list[Network], setting: Setting) -> None:
    title = "Peak memory, in MB; in brackets, without Python's own"
    heading(title, "Network", OURS, "onnxruntime", "Share")
    for network in nets:
        engines = [start_ours(args, network, setting), start_peer("onnxruntime", network, setting)]
        for engine in engines:
            engine.ask(f"forward {args.seconds}")
        ours, whole, own = engines[0].ask("memory -"), engines[1].ask("memory -"), engines[1].ask("memory own")
        row(network.name, ours / 1e6, f"{whole / 1e6:.0f} ({own / 1e6:.0f})", f"{ours / whole:.2f} ({ours / own:.2f})")
        for engine in engines:
            engine.stop()


def onnx_tables(args: argparse.Namespace, folder: Path, setting: Setting) -> None:
    """Models that we load from ONNX, as the peers do."""
    peers = [name for name in args.peers if name != "opencv"]
    nets = [onnx_networks.prepare(spec, folder, "ncnn" in peers) for spec in args.onnx]
    forward_table(args, nets, setting, peers)
    start_table(args, nets, setting, ["onnxruntime"])
    memory_table(args, nets, setting)


def low_precision_table(args: argparse.Namespace, title: str, rows: dict[str, dict[str, Callable[[], Engine]]]) -> None:
    """Each row has ours in fp32, ours in the low precision, and then the peers."""
    ratios: list[float] = []
    for network, starts in rows.items():
        exact, *engines = (start_engine() for start_engine in starts.values())
        if not ratios:
            heading(f"{title}, on {engines[0].version}", "Network", *starts, "Times as fast")
        for engine in [exact, *engines] * args.rounds:
            time.sleep(SETTLE_SECONDS)
            engine.times.append(engine.ask(f"forward {args.seconds}"))
        times = [min(engine.times) for engine in engines]
        ratios.append(min(times[1:]) / times[0])
        row(network, min(exact.times), *times, ratios[-1])
        for engine in exact, *engines:
            engine.stop()
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}.")


def precision_tables(args: argparse.Namespace, nets: list[Network], has_bf16: bool) -> None:
    """OpenVINO's int8 runs twice, with its float layers in fp32 and in bf16."""
    tools = {name: tool for name, tool in quantized_models.PEERS.items() if name in args.peers}
    peers = [*tools, *["openvino-bf16"] * (has_bf16 and "openvino" in tools)]
    quantized = {
        net: {OURS: quantized_models.by_darknet(net, args.darknet)} | {name: tool(net) for name, tool in tools.items()}
        for net in nets
    }
    for threads in sorted({1, args.threads}):
        best, bf16 = Setting(threads, "best"), Setting(threads, "bf16")
        in_int8: dict[str, dict[str, Callable[[], Engine]]] = {}
        in_bf16: dict[str, dict[str, Callable[[], Engine]]] = {}
        for net, models in quantized.items():
            exact = {"Ours in fp32": partial(start_ours, args, net, best)}
            in_int8[net.name] = exact | {OURS: partial(start_ours, args, models[OURS], best)}
            in_int8[net.name] |= {name: partial(start_peer, name, models[name.split("-")[0]], best) for name in peers}
            in_bf16[net.name] = exact | {OURS: partial(start_ours, args, net, bf16)}
            in_bf16[net.name]["openvino"] = partial(start_peer, "openvino-bf16", net, best)
        low_precision_table(args, f"int8 in ms, {threads} thread(s)", in_int8)
        if has_bf16:
            low_precision_table(args, f"bf16 in ms, {threads} thread(s)", in_bf16)
    heading("Peak memory, in MB", "Network", "fp32", "int8", "Share")
    for net, models in quantized.items():
        engines = [start_ours(args, model, Setting(args.threads, "best")) for model in (net, models[OURS])]
        peaks = [engine.ask("memory -") / 1e6 for engine in engines]
        row(net.name, *peaks, peaks[1] / peaks[0])
        for engine in engines:
            engine.stop()


def compile_time(args: argparse.Namespace, folder: Path) -> None:
    began = time.perf_counter()
    header = networks.ROOT / "darknet.h"
    subprocess.check_call([args.cc, "-O2", "-DDARKNET_IMPLEMENTATION", "-xc", "-c", header, "-o", folder / "darknet.o"])
    print(f"\nCompiling the header with {args.cc} -O2 takes {time.perf_counter() - began:.1f} s.")


def main() -> None:
    tables = ["cores", "one", "avx2", "start", "footprint", "onnx", "precisions", "train", "compile"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=networks.USUAL, help="NAME:SIZE from cfg/, or PATH.cfg:SIZE")
    parser.add_argument(
        "--onnx", nargs="+", default=onnx_networks.USUAL, help="Ultralytics' NAME:SIZE, or PATH.onnx:SIZE"
    )
    parser.add_argument("--darknet", type=Path, default=networks.ROOT / "darknet")
    parser.add_argument("--tools", type=Path, default=networks.ROOT / "build/bench", help="has the workers and peak")
    parser.add_argument("--cc", default="gcc")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.6, help="for each engine in each round")
    parser.add_argument("--peers", type=lambda text: text.split(","), default=PEERS, help=",".join(PEERS))
    parser.add_argument("--tables", type=lambda text: text.split(","), default=tables, help=",".join(tables))
    args = parser.parse_args()

    processor = Path("/proc/cpuinfo").read_text()
    print("Processor:", *re.findall(r"model name\s*: (.*)", processor)[:1])
    with tempfile.TemporaryDirectory() as folder:
        specs = args.networks if set(args.tables) - {"onnx", "train", "compile"} else []
        nets = [networks.prepare(spec, args.darknet, Path(folder)) for spec in specs]
        for network in nets:
            export(args, network)
        cores = Setting(args.threads, "best")
        if "cores" in args.tables:
            forward_table(args, nets, cores, args.peers)
        if "one" in args.tables:
            forward_table(args, nets, Setting(1, "best"), args.peers)
        if "avx2" in args.tables and "avx512f" in processor:  # elsewhere, the first table is that one
            forward_table(
                args, nets, Setting(args.threads, "avx2"), [name for name in args.peers if name in HELD_TO_AVX2]
            )
        if "start" in args.tables:
            start_table(args, nets, cores, args.peers)
        if "footprint" in args.tables:
            footprint_table(args, nets, cores)
        if "onnx" in args.tables:
            onnx_tables(args, Path(folder), cores)
        if "precisions" in args.tables:
            yolo11n = onnx_networks.prepare("yolo11n:640", Path(folder), "ncnn" in args.peers)
            precision_tables(args, [*nets, yolo11n], "avx512_bf16" in processor)
        if "train" in args.tables:
            training.table(args, [networks.prepare(spec, args.darknet, Path(folder)) for spec in training.USUAL])
        if "compile" in args.tables:
            compile_time(args, Path(folder))


if __name__ == "__main__":
    main()
