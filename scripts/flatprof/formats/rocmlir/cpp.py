"""Lists as C++, in the block form of rocMLIR's QuickTuningPerfconfigs.inc."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from flatprof.formats.rocmlir.ops import short_dtype

_ESCAPES = {ord(character): f"\\{character}" for character in '"\\?'}
_FUSED_OPS = ("attention", "gemm_gemm", "conv_gemm")


def string_literal(text: str) -> str:
    """Octal escapes end after three digits. Hexadecimal ones would swallow what follows."""
    spelled = (
        _ESCAPES.get(byte, chr(byte)) if 32 <= byte < 127 else f"\\{byte:03o}"
        for byte in text.encode()
    )
    return f'"{"".join(spelled)}"'


def include_file(lists: Mapping[tuple[str, str, str], Sequence[str]]) -> str:
    """The lists by device, op and dtype."""
    guarded: dict[str, list[str]] = defaultdict(list)
    for (device, op, dtype), configs in lists.items():
        device, op, dtype = (_identifier(word) for word in (device, op, short_dtype(dtype)))
        family = _family(device, op, dtype)
        owner = "PopulateParams" + family.removeprefix("NonAccel")
        suffix = dtype.capitalize() + op.title().replace("_", "") + device.capitalize()
        array, count = f"initParameters{suffix}", f"nInitParameters{suffix}"
        block = f"{op.upper()}_{family}_{dtype}_{device}"
        entries = ",\n".join(f"    {string_literal(config)}" for config in configs)

        definition = f"const StringRef {owner}::{array}[] = {{\n{entries}\n}};"
        guarded[f"{family}_DEFINITIONS_GEN"].append(_marked(f"{block}_DEFS", definition))
        declaration = (
            f"static constexpr size_t {count} = {len(configs)};\n"
            f"static const StringRef {array}[{count}];"
        )
        guarded[f"{family}_DECLARATIONS_GEN"].append(_marked(f"{block}_DECS", declaration))
        table = "Accel" if family in ("XDL", "Wmma") else family
        lookup = f'{{"{device}_{op}_{dtype}", {{{owner}::{array}, {owner}::{count}}}}},'
        guarded[f"{table}_LOOKUP_TABLE_GEN"].append(lookup)

    parts = ["// Written by flatprof's quicktune export.\n// clang-format off"]
    for guard, blocks in sorted(guarded.items()):
        parts += [f"#ifdef {guard}", *blocks, f"#endif // {guard}"]
    return "\n\n".join(parts) + "\n"


def _family(device: str, op: str, dtype: str) -> str:
    if op in _FUSED_OPS:
        return "GemmGemm"
    if device.startswith("gfx9"):
        return "XDL"
    return "Wmma" if device.startswith("gfx1") and dtype != "f32" else "NonAccel"


def _identifier(word: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "_", word)


def _marked(name: str, text: str) -> str:
    return f"// BEGIN_{name}\n{text}\n// END_{name}"
