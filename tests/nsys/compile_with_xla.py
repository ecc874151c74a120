"""Compiles a sharded function for two H100s without a GPU, and prints the scheduled module.

Run by test_real_tools.py in an environment with JAX. The argument describes the GPU.
"""

import contextlib
import importlib.util
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import xla_bridge
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

# Without a driver, JAX does not load its CUDA plugin by itself.
folders = importlib.util.find_spec("jax_plugins").submodule_search_locations
library = next(path for folder in folders for path in Path(folder).glob("*/xla_cuda_plugin.so"))
with contextlib.suppress(jax.errors.JaxRuntimeError):
    xla_bridge.register_plugin("cuda", library_path=str(library))

target = Path(sys.argv[1]).read_text()
topology = topologies.get_topology_desc(platform="cuda", topology="1x1x2", target_config=target)
rows = NamedSharding(Mesh(np.array(topology.devices), ["x"]), PartitionSpec("x"))


def f(a, b):
    return jnp.sum(a * a, axis=0), jnp.tanh(b)


shape = jax.ShapeDtypeStruct((1024, 1024), jnp.float32, sharding=rows)
print(jax.jit(f).lower(shape, shape).compile().as_text())
