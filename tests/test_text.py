"""HLO text: every message of the parser and the verifier, files as people save them, and the table of ops."""

import re

import pytest
from conftest import ROOT

PRELUDE = """sum { a = f32[] parameter(0)  b = f32[] parameter(1)  c = add(a, b) }
less { a = f32[] parameter(0)  b = f32[] parameter(1)  c = compare(a, b), direction=LT }
same { a = f32[] parameter(0) }
ENTRY main {
  v = f32[2] parameter(0)  m = f32[2,3] parameter(1)  i = s32[] parameter(2)  indices = s32[4] parameter(3)
  zero = f32[] constant(0)  yes = pred[] constant(true)  token = after-all()
"""


def error_cases():
    for case in (ROOT / "tests/text/errors.txt").read_text(encoding="utf-8").split("\n\n"):
        if case.startswith("#"):
            continue
        text = PRELUDE + case + "\n}\n" if case.startswith(" ") else case
        marked = re.search(r" // error: (.*)", text)
        yield (
            text.replace(marked[0], ""),
            text.count("\n", 0, marked.start()) + 1,
            marked[1],
        )


def parse(hloc, text, status=0):
    (hloc.folder / "M.hlo").write_bytes(text if isinstance(text, bytes) else text.encode())
    return hloc(
        "opt",
        "M.hlo",
        "--passes",
        "none",
        "--target",
        "cpu",
        status=status,
        errors="replace",
    )


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [pytest.param(*case, id=case[2][:60]) for case in error_cases()],
)
def test_error(hloc, text, line, message):
    first = parse(hloc, text, status=1).stderr.splitlines()[0]
    assert re.match(rf"M\.hlo:{line}:\d+: error: ", first), first
    assert message in first


def test_caret_counts_characters(hloc):
    lines = parse(hloc, "f {\r\n\t/* é */ x = f33[] constant(1)\r\n}\r\n", status=1).stderr.splitlines()
    assert lines[1:] == [" /* é */ x = f33[] constant(1)", " " * 13 + "^"]


def test_long_line_is_cut_around_the_caret(hloc):
    text = f"f {{ x = s8[2001] constant({{{'1, ' * 1000}999{', 1' * 1000}}}) }}"
    _, excerpt, caret = parse(hloc, text, status=1).stderr.splitlines()
    assert len(excerpt) < 220
    assert excerpt[caret.index("^") :].startswith("999")


def test_errors_print_no_control_characters(hloc):
    assert "\033" not in parse(hloc, 'f { x = f32[] constant(1), metadata="\033[2J" ; }', status=1).stderr


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\r"),
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n  ", b"\n\t").rstrip(),
    ],
    ids=["crlf", "cr", "byte-order mark", "tabs"],
)
def test_saved_otherwise(hloc, save):
    text = (ROOT / "tests/files/text/spellings.hlo").read_bytes()
    assert parse(hloc, save(text)).stdout == parse(hloc, text).stdout


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"", "empty"),
        ("HloModule m".encode("utf-16"), "UTF-16"),
        (b"module @jit_f {\n  func.func public @main() {\n", "StableHLO"),
        (b"ML\xefR\x0d\x00", "StableHLO"),
        (b"{ lambda ; a:f32[]. let b:f32[] = sin a in (b,) }", "jaxpr"),
        (b"\n\x05jit_f\x12\x00", "binary"),
    ],
)
def test_other_formats_are_named(hloc, text, cause):
    assert cause in parse(hloc, text, status=1).stderr


@pytest.mark.parametrize(("depth", "status"), [(255, 0), (256, 1)])
def test_limit_on_nested_calls(hloc, depth, status):
    calls = "".join(f"f{n + 1} {{ x = f32[] call(), to_apply=f{n} }}\n" for n in range(depth))
    done = parse(hloc, "f0 { x = f32[] constant(1) }\n" + calls, status)
    assert ("more than 256 deep" in done.stderr) == bool(status)


def test_docs_list_every_op_and_type():
    def table(path, pattern):
        return set(re.findall(pattern, (ROOT / path).read_text(), re.MULTILINE))

    def documented(heading):
        section = (ROOT / "docs/ops.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
        cells = re.findall(r"^\| (.*?) \|", section, re.MULTILINE)
        return set(re.findall("`(.*?)`", " ".join(cells)))

    assert documented("Ops that run") == table("ir/ops.def", r'^OP\(\w+, "(.*?)"')
    assert documented("Ops that are refused") == table("frontend/hlo/refused.def", r'^REFUSED\("(.*?)"')
    assert documented("Element types") == table("ir/types.def", r'^TYPE\(\w+, "(.*?)"') - {"tuple"}
