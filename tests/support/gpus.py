"""A stand-in for nvidia-smi."""

import os
import uuid


def pretend_gpus(project, names, driver="580.1"):
    # Fresh UUIDs, so that tests running side by side do not wait for each other's GPUs.
    rows = [f"{index}, GPU-{uuid.uuid4()}, {name}, {driver}" for index, name in enumerate(names)]
    listing = "\n".join(rows)
    script = project.write(
        "stand-ins/nvidia-smi",
        f"#!/bin/sh\n[ $# = 0 ] && echo CUDA Version: 13.0 && exit\ncat <<END\n{listing}\nEND\n",
    )
    script.chmod(0o755)
    project.env["PATH"] = f"{script.parent}{os.pathsep}{project.env['PATH']}"
