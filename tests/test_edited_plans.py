"""An edited dump either gives the reference's results or is refused with a reason."""

import os
import random
import re
import subprocess

import pytest
from conftest import HLOC

BODIES = """
add { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = add(a, b) }
less { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = compare(a, b), direction=LT }
"""
SCATTER = (
    "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, "
    "to_apply=add"
)
UPDATE = "i = s32[] constant(1)  zero = s32[] constant(0)  u = slice(x), slice={[0:7], [0:8]}"
PREFIX = "zero = s32[] constant(0)  p = prefix(x, zero), dimensions={1}, to_apply=add"
SORT = "s = sort(x), dimensions={1}, to_apply=less"


@pytest.mark.parametrize(
    ("attributes", "body", "message"),
    [
        ("kind=sort", "ROOT r = negate(x)", "lacks the op"),
        ("kind=sort", f"{SORT}  ROOT r = negate(s)", "stores only the results of 's'"),
        ("kind=sort", f"{SORT}  ROOT r = sort(s), dimensions={{0}}, to_apply=less", "cannot be in this sort"),
        ("kind=prefix", f"{PREFIX}  ROOT r = reverse(p), dimensions={{0}}", "element by element"),
        (
            "kind=prefix",
            f"{PREFIX}  t = transpose(p), dimensions={{1,0}}  ROOT r = add(p, t)",
            "element by element",
        ),
        ("kind=prefix", f"{PREFIX}  ROOT r = negate(x)", "is not made from it"),
        (
            "kind=rows, rows={}",
            "t = tuple(x, y)  ROOT r = get-tuple-element(t), index=1, rows={}",
            "cannot be in this rows",
        ),
        (
            "kind=rows, rows={}, in_place={0}",
            f"{UPDATE}  ROOT r = dynamic-update-slice(x, u, i, zero), rows={{}}",
            "would read what it has overwritten",
        ),
        (
            "kind=scatter, in_place={1}",
            f"i = s32[8] iota(), iota_dimension=0  ROOT r = scatter(x, i, y), {SCATTER}",
            "not what 'r' updates",
        ),
        (
            "kind=scatter, in_place={0}",
            f"i = s32[8] iota(), iota_dimension=0  ROOT r = scatter(x, i, x), {SCATTER}",
            "would read what it has overwritten",
        ),
    ],
)
def test_a_body_that_no_kernel_fits_is_refused(hloc, attributes, body, message):
    parameters = "x = s32[8,8] parameter(0)  y = s32[8,8] parameter(1)"
    path = hloc.module(
        f"HloModule m, properties={{inlined,core,fused}}\n{BODIES}\nbody {{ {parameters}  {body} }}\n"
        f"ENTRY main {{ {parameters}  ROOT f = s32[8,8] fusion(x, y), calls=body, {attributes} }}\n"
    )
    assert message in hloc("opt", path, "--target", "cpu", status=1).stderr


@pytest.mark.parametrize("after", ["fuse", "tile"])
def test_a_result_cannot_take_a_buffer_that_is_still_read(hloc, after):
    entry = f"x = s32[64,64] parameter(0)  {PREFIX}  r = reverse(p), dimensions={{0}}  ROOT y = add(p, r)"
    path = hloc.module(f"HloModule m\n{BODIES}\nENTRY main {{ {entry} }}\n")
    dump = hloc("opt", path, "--target", "cpu", "--stop-after", after).stdout
    edited = hloc.module(dump.replace("kind=rows", "kind=rows, in_place={0}"))
    assert "never reads what it has overwritten" in hloc("opt", edited, "--target", "cpu", status=1).stderr


def test_lanes_cannot_resume_from_one_total(hloc):
    path = hloc.module(f"HloModule m\n{BODIES}\nENTRY main {{ {PROGRAMS['outer_and_inner']} }}\n")
    dump = hloc("opt", path, "--target", "cpu", "--stop-after", "tile").stdout
    nest = "loops={6,21,40}, strides={840,40,1}, lanes=2"
    edited = hloc.module(re.sub(r"loops=.*lanes=\d", nest, dump, count=1))
    assert (
        "no reduced loop may have threads or lanes" in hloc("opt", edited, "--target", "cpu", status=1).stderr
    )


PROGRAMS = {
    "normalize": """x = s32[6,10,132] parameter(0)  zero = s32[] constant(0)
        r = reduce(x, zero), dimensions={2}, to_apply=add  b = s32[6,10,132] broadcast(r), dimensions={0,1}
        y = xor(x, b)  ROOT both = tuple(y, r)""",
    "outer_and_inner": """x = s32[6,21,40] parameter(0)  zero = s32[] constant(0)
        r = reduce(x, zero), dimensions={0,2}, to_apply=add  ROOT y = multiply(r, r)""",
    "columns": """x = s32[44,72] parameter(0)  zero = s32[] constant(0)
        r = reduce(x, zero), dimensions={0}, to_apply=add  b = s32[44,72] broadcast(r), dimensions={1}
        ROOT y = xor(x, b)""",
    "gain": """x = s16[21,203] parameter(0)  g = s8[203] parameter(1)  zero = s32[] constant(0)
        w = s32[21,203] convert(x)  r = reduce(w, zero), dimensions={1}, to_apply=add
        b = s32[21,203] broadcast(r), dimensions={0}  c = s8[21,203] broadcast(g), dimensions={1}
        d = s32[21,203] convert(c)  s = subtract(w, b)  ROOT y = multiply(s, d)""",
    "nibbles": """x = s4[22,72] parameter(0)  y = u4[22,72] parameter(1)  a = s32[22,72] convert(x)
        b = s32[22,72] convert(y)  ROOT c = subtract(a, b)""",
    "neighbours": """x = s64[9,75] parameter(0)  zero = s64[] constant(0)
        a = pad(x, zero), padding=1_-1x-2_2  b = pad(x, zero), padding=-1_1x3_-3  ROOT y = xor(a, b)""",
    "halves": """x = s32[26,4,32] parameter(0)  a = slice(x), slice={[0:26], [0:4], [0:16]}
        b = slice(x), slice={[0:26], [0:4], [16:32]}  s = subtract(a, b)  t = add(a, b)
        ROOT y = concatenate(s, t), dimensions={2}""",
    "turn": "x = s32[3,40,68] parameter(0)  t = transpose(x), dimensions={0,2,1}  ROOT y = multiply(t, t)",
    "prefix": "x = s32[37,70] parameter(0)  zero = s32[] constant(0)  "
    "ROOT y = prefix(x, zero), dimensions={1}, to_apply=add",
    "sort": f"x = s32[300,45] parameter(0)  ROOT {SORT}",
    "topk": "x = s32[2,1100] parameter(0)  ROOT y = topk(x), k=5",
    "scatter": """x = f32[50,70] parameter(0)  i = s32[45] parameter(1)  u = f32[45,70] parameter(2)
        ROOT y = scatter(x, i, u), """
    + SCATTER.replace("to_apply=add", "to_apply=second"),
}
SECOND = "second { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = subtract(b, a) }"
LISTS = ("loops", "strides", "threads", "unroll")


def spell(numbers):
    return "{" + ",".join(map(str, numbers)) + "}"


def edit_sweep(rng, line):
    """Cuts and reorders the loops, and deals the same threads out anew."""
    lists = {name: re.search(rf", {name}={{([\d,]*)}}", line) for name in LISTS}
    loops, strides = ([int(n) for n in lists[name][1].split(",")] for name in LISTS[:2])
    digits = list(zip(loops, strides, strict=True))
    if rng.random() < 0.3 and digits[-1][0] % 2 == 0:
        extent, stride = digits.pop()
        digits += [(extent // 2, stride * 2), (2, stride)]
    if rng.random() < 0.5:
        rng.shuffle(digits)
    line = re.sub(r", (loops|strides|threads|unroll|lanes|vector|interior|prefetch)=({[^}]*}|\d+)", "", line)
    line += f", loops={spell(d[0] for d in digits)}, strides={spell(d[1] for d in digits)}"
    line += f", lanes={rng.randrange(len(digits))}, vector={rng.choice([1, 2, 4, 8])}"
    line += f", unroll={spell(rng.choice([1, 1, 1, 1, 2, 3, 4]) for _ in digits)}"
    if not lists["threads"]:
        return line
    threads = [1] * len(digits)
    for _ in range(sum(int(n).bit_length() - 1 for n in lists["threads"][1].split(","))):
        threads[rng.randrange(len(digits))] *= 2
    return f"{line}, threads={spell(threads)}"


def edit(rng, line, warp):
    if "loops=" in line:
        line = edit_sweep(rng, line) if rng.random() < 0.8 else line
        return line.replace("place=memory", rng.choice(["place=memory", "place=scratch"]))
    if warp > 1 and re.search(r"\[\d[^=]* parameter\(", line) and rng.random() < 0.5:
        return f"{line}, place=scratch"
    if "kind=rows" in line and rng.random() < 0.5:
        line += f", blocks={rng.randint(1, 3)}"
    tile = re.search(r"tile={([\d,]+)}", line)
    if not tile:
        return line
    sizes = [rng.choice([int(n), 1, 3, 4, 8, 12, 100]) for n in tile[1].split(",")]
    vector = rng.choice([1, 2, 3, 8])
    threads = 1 if warp == 1 else warp * rng.randint(1, 3)
    if "kind=prefix" in line:
        team = rng.choice([1, 2, 8, threads])
        sizes = rng.choice([[vector * threads, 1], [max(1, threads // team), vector * team]])
        line = re.sub(r", unroll={\d+}", "", line) + f", unroll={{{rng.randint(1, 3)}}}"
    if "kind=sort" in line:
        sizes = [8 * threads * rng.randint(1, 3)]
        line = re.sub(r"threads={\d+}", f"threads={{{threads}}}", line)
        line = re.sub(r"group=\d+", f"group={rng.choice([1, 3, 16])}", line)
        line = line.replace("=select", rng.choice(["=select", "=merge", "=radix"]))
    return re.sub(r"vector=\d+", f"vector={vector}", line.replace(tile[0], f"tile={spell(sizes)}"))


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize(("device", "target", "warp"), [("cpu", "cpu", 1), ("sim", "sm_90", 32)])
def test_edited_tilings(hloc, name, device, target, warp):
    path = hloc.module(f"HloModule m\n{BODIES}\n{SECOND}\nENTRY main {{\n{PROGRAMS[name]}\n}}\n")
    dump = hloc("opt", path, "--target", target, "--stop-after", "tile").stdout
    wanted, accepted = int(os.environ.get("HLOC_TEST_SEEDS", "4")), 0
    for seed in range(25 * wanted):
        rng = random.Random(seed)
        edited = hloc.module("\n".join(edit(rng, line, warp) for line in dump.splitlines()), f"{seed}.hlo")
        command = [HLOC, "run", edited, "--device", device, "--random", "1", "--check", "-o", "out.npz"]
        done = subprocess.run(command, cwd=hloc.folder, capture_output=True, text=True, check=False)
        assert done.returncode in (0, 1), f"{edited}\n{done.stderr}"
        accepted += done.returncode == 0
        if accepted == wanted:
            break
    assert accepted == wanted
