"""Compiles the StableHLO that SHOAL_XLA_DUMP has kept for an NVIDIA GPU, on a machine that need not have one.

It prints the time and the memory of each module, and fails if XLA's CUDA compiler refuses any. Nothing is run.
Start it with an interpreter that has requirements-cuda.txt.
"""

import argparse
import importlib.resources
import re
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax._src import compiler
from jax._src.interpreters import mlir
from jax._src.lib import xla_client
from jax.experimental import topologies


def describe(gpu: str) -> str:
    """Returns a GPU's target config. The plugin holds those of the usual GPUs as C strings."""
    plugin = importlib.resources.files("jax_plugins.xla_cuda13").joinpath("xla_cuda_plugin.so").read_bytes()
    names = {m[1].decode(): m.start() for m in re.finditer(rb'device_description_str: "(NVIDIA [^"]+)"', plugin)}
    if gpu not in names:
        raise SystemExit(f"unknown GPU {gpu!r}; choose from: {', '.join(sorted(names))}")
    return plugin[plugin.rindex(b"gpu_device_info {", 0, names[gpu]) : plugin.index(b"\0", names[gpu])].decode()


def replicas_of(module: Path) -> int:
    return int(module.name.partition("-")[0])


def compile_module(module: Path, devices: list[Any]) -> str:
    options = compiler.get_compile_options(
        num_replicas=len(devices),
        num_partitions=1,
        device_assignment=np.array(devices).reshape(-1, 1),
        env_options_overrides={"xla_allow_excess_precision": False},
    )
    options.executable_build_options.use_spmd_partitioning = False
    options.executable_build_options.use_shardy_partitioner = False
    started = time.monotonic()
    with mlir.make_ir_context():
        parsed = mlir.ir.Module.parse(module.read_text())
    executable = devices[0].client.compile(parsed, xla_client.DeviceList(tuple(devices)), options)
    memory = executable.get_compiled_memory_stats()
    return (
        f"{time.monotonic() - started:.1f} s; {memory.argument_size_in_bytes >> 20:,} MiB of arguments, "
        f"{memory.alias_size_in_bytes >> 20:,} of them overwritten; {memory.temp_size_in_bytes >> 20:,} of temporaries"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gpu", default="NVIDIA H100 80GB HBM3")
    options = parser.parse_args()
    modules = sorted(options.folder.glob("[0-9]*-ranks-*.mlir"))
    if not modules:
        parser.error(f"{options.folder} has no modules; run shoal with SHOAL_XLA_DUMP={options.folder}")
    jax.config.update("jax_platforms", "cpu")
    topology = topologies.get_topology_desc(
        platform="cuda", target_config=describe(options.gpu), topology=f"1x1x{max(map(replicas_of, modules))}"
    )
    refused = 0
    for module in modules:
        try:
            outcome = compile_module(module, topology.devices[: replicas_of(module)])
        except jax.errors.JaxRuntimeError as error:
            outcome, refused = str(error), refused + 1
        print(f"{module.name}: {outcome}", flush=True)
    if refused:
        raise SystemExit(f"{refused} of {len(modules)} modules were refused")
    print(f"All {len(modules)} modules compile for the {options.gpu}.")


if __name__ == "__main__":
    main()
