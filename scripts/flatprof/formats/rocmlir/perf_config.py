"""The fields of a perf config. A prefix alone is ambiguous, so the field count decides too."""

import re

_TILE = "mPerBlock nPerBlock kpackPerBlock mPerWave"
_THREADS = "blockSize mPerBlock nPerBlock kPerBlock mPerThread nPerThread"
_ATTENTION = "mPerBlockG0 mPerBlockG1 nPerBlockG0 kpackPerBlock mPerWave"
_SCHEDULE = "splitKFactor scheduleVersion outputSwizzle"
_LAYOUTS = [
    ("", _THREADS),
    ("v2:", f"{_THREADS} splitKFactor"),
    ("v3:", f"{_THREADS} {_SCHEDULE}"),
    ("", f"{_TILE} nPerWave kpack forceUnroll bCopyMore"),
    ("v2:", f"{_TILE} nPerWave kpack splitKFactor forceUnroll bCopyMore"),
    ("v3:", f"{_TILE} nPerWave kpack {_SCHEDULE} forceUnroll bCopyMore"),
    ("v4:", f"{_TILE} nPerWave mnPerXdl kpack {_SCHEDULE} forceUnroll bCopyMore"),
    (
        "v4:",
        f"{_TILE} nPerWave mnPerXdl kpack {_SCHEDULE} wavesPerEU gridGroupSize "
        "forceUnroll bCopyMore",
    ),
    ("attn:v1:", f"{_ATTENTION} mnPerXdl kpack forceUnroll"),
    ("attn:v2:", f"{_ATTENTION} mnPerXdl kpack {_SCHEDULE} forceUnroll"),
    ("attn:v3:", f"{_ATTENTION} nPerWave mnPerXdl kpack {_SCHEDULE} forceUnroll"),
    ("attn:v3:", f"{_ATTENTION} nPerWave mnPerXdl kpack {_SCHEDULE} wavesPerEU forceUnroll"),
]
_FIELDS = {(prefix, len(names.split())): names.split() for prefix, names in _LAYOUTS}

_TRITON = (
    "kPerBlock kpack numCTAs numWaves matrixInstrNonkdim splitKFactor numStages wavesPerEU "
    "gridGroupSize"
)
_TRITON_FIELDS = {
    "gemm": f"mPerBlock nPerBlock {_TRITON}".split(),
    "attn": f"mPerBlockG0 nPerBlockG0 {_TRITON}".split(),
}

_VALUE = r"-?[0-9]{1,9}"
_POSITIONAL = re.compile(rf"((?:(gemm|attn):)?v[0-9]+:|)({_VALUE}(?:,{_VALUE})*)")
_NAMED = re.compile(rf"(?:gemm|attn):(\w+={_VALUE}(?:,\w+={_VALUE})*)")


def decode(config: str) -> dict[str, int] | None:
    """A config's fields by name, or None if its form is unknown."""
    if named := _NAMED.fullmatch(config):
        pairs = (pair.split("=") for pair in named[1].split(","))
        return {name: int(value) for name, value in pairs}
    positional = _POSITIONAL.fullmatch(config)
    if not positional:
        return None
    prefix, family, text = positional.groups()
    values = [int(value) for value in text.split(",")]
    if names := _FIELDS.get((prefix, len(values))):
        return dict(zip(names, values, strict=True))
    names = _TRITON_FIELDS.get(family, [])
    switches = values[len(names) :]
    if not names or len(values) < len(names) or not set(switches) <= {-1, 0, 1}:
        return None
    numbered = [f"switch{number}" for number, _ in enumerate(switches, 1)]
    return dict(zip(names + numbered, values, strict=True))
