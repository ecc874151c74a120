import pytest

from flatprof.config.parse import check, read_document, to_config
from flatprof.errors import FlatprofError

GOOD = """\
sources:
  run:
    format: table
    path: raw
profiles:
  p:
    sources: [run]
"""
COLLECTED = GOOD.replace("path: raw", "collect: {command: [x, 1.10], revision: 1.10}")
ANCHOR_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.fixture
def parse(tmp_path):
    def parse(text, encoding="utf-8"):
        (tmp_path / "config.yaml").write_bytes(text.encode(encoding))
        document = read_document([tmp_path / "config.yaml"])
        check(document)
        return to_config(document)

    return parse


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it holds nothing. Give a map"),
        (GOOD.replace("profiles", "profile"), r"line 5 \(profile\): .* Did you mean 'profiles'"),
        (GOOD.replace("format", "fromat"), r"line 3 \(sources.run.fromat\): .* mean 'format'"),
        (GOOD.replace("table", "tabel"), "unknown format 'tabel'. Did you mean 'table'"),
        (GOOD.replace("[run]", "[rum]"), "line 7 .* unknown source 'rum'. Did you mean 'run'"),
        (GOOD.replace("    path: raw\n", ""), "needs one of `path` and `collect`"),
        (GOOD.replace("raw", "raw\n    options: {colums: {}}"), "line 5 .* Did you mean 'columns'"),
        (GOOD.replace("  p:", "  publish:"), "'publish' is a rule's name"),
        (GOOD.replace("  p:", "  ../p:"), "starting with a letter or digit"),
        (GOOD + "    duplicates: mni\n", "Did you mean 'min'"),
        (GOOD + "    export: [cvs]\n", "unknown export 'cvs'"),
        (GOOD + "    export: {pgle: {reduse: min}}\n", "Did you mean 'reduce'"),
        (GOOD + "    checks: {nois: off}\n", "Did you mean 'noise'"),
        (GOOD + "  p:\n    sources: [run]\n", "line 8: the key 'p' appears twice"),
        (GOOD.replace("    path", "\tpath"), "line 4: this is not valid YAML"),
        (COLLECTED.replace("revision", "timout"), "Did you mean 'timeout'"),
        (COLLECTED.replace("command", "inputs").replace(", 1.10]", "]"), "'command' is missing"),
        (GOOD + "    meta: {a: !!bool x}\n", "line 8 .* with the tag 'bool'"),
        (GOOD + "    meta: {a: !!float nan}\n", "line 8 .* with the tag 'float'"),
        ("a: &a [*a]", "nests over 100 levels"),
        pytest.param(ANCHOR_BOMB, "over 1,000,000 values", id="anchors"),
    ],
)
def test_a_mistake_is_named_with_its_line(parse, text, message):
    with pytest.raises(FlatprofError, match=message):
        parse(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(parse, encoding):
    text = GOOD.replace("raw", "café").replace("\n", "\r\n")
    assert parse(text, encoding).sources["run"].paths == ["café"]


def test_text_is_not_turned_into_something_else(parse):
    config = parse(COLLECTED + "    meta: {a: off, b: 2026-01-02, c: 010, d: 1e3, e: true}\n")
    expected = {"a": "off", "b": "2026-01-02", "c": "010", "d": 1000, "e": True}
    assert config.profiles["p"].meta == expected
    assert config.sources["run"].collect == {"command": ["x", "1.10"], "revision": "1.10"}


def test_anchors_and_merge_keys(parse):
    text = GOOD.replace("run:", "run: &base").replace(
        "profiles:", "  b: {<<: *base, path: b}\nprofiles:"
    )
    source = parse(text).sources["b"]
    assert (source.format, source.paths) == ("table", ["b"])


@pytest.mark.parametrize("export", ["csv", "[csv]", "{csv: }", "[{csv: {}}]"])
def test_forms_of_export(parse, export):
    assert parse(GOOD + f"    export: {export}\n").profiles["p"].export == {"csv": {}}
