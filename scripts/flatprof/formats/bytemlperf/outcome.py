"""Which of a report's figures are measurements."""

from typing import Any

import numpy as np
import pyarrow as pa

from flatprof.table.columns import Floats


def outcome(latency_us: Floats, **rates: Floats) -> dict[str, Any]:
    """The status and number columns. ByteMLPerf writes 0 for whatever it did not measure."""
    ok = np.isfinite(latency_us) & (latency_us > 0)
    time_us = pa.array(latency_us, mask=~ok)
    return {
        "status": "ok" if ok.all() else pa.array(["failed", "ok"]).take(ok.astype(np.int8)),
        "time_us": time_us,
        **{
            name: pa.array(rate, mask=~(ok & np.isfinite(rate) & (rate > 0)))
            for name, rate in rates.items()
        },
    }
