"""Each fault that the simulator stops on, beside the nearest kernel that is right; and what it counts."""

import re

import numpy as np
import pytest
from ptx_runner import Blank, Fault, TensorMap, launch

PROLOGUE = """.version 8.0
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 tile[];
.visible .entry probe(.param .u64 data, .param .align 64 .b8 map[128]) {directives} {{
.reg .b32 t, x, y, z, w, s, mine, other; .reg .b64 g, at, tensor, d; .reg .pred p, first; .reg .f32 c<4>;
ld.param.u64 g, [data]; mov.u32 t, %tid.x; mad.wide.u32 at, t, 4, g; setp.eq.u32 first, t, 0;
mov.u32 s, tile; mad.lo.u32 mine, t, 4, s; xor.b32 other, mine, 128; mov.u64 tensor, map; cvta.param.u64 tensor, tensor;
"""


def probe(body, data=None, tensor=None, block=64, directives="", **options):
    """`at` is each thread's word of the data, `mine` its word of shared memory, `other` one of the other warp."""
    data = np.arange(1, 257, dtype=np.uint32) if data is None else data
    tensor = tensor or TensorMap(np.arange(1, 65, dtype=np.uint32).reshape(8, 8), (4, 8))
    by_value = np.void(bytes(128)) if options.get("chip", 90) < 90 else tensor
    text = PROLOGUE.format(directives=directives) + body + "\nret;\n}\n"
    return launch(text, "probe", data, by_value, block=block, **{"shared": 4096, **options})


COPY = "cp.async.ca.shared.global [mine], [at], 4; cp.async.commit_group;"
BARRIER = "@first mbarrier.init.shared.b64 [s+4088], 1; bar.sync 0;"
EXPECT = "@first mbarrier.arrive.expect_tx.shared.b64 _, [s+4088], 128;"
TMA = "@first cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [s], [tensor, {0, 0}], [s+4088];"
WAIT = "{ again: mbarrier.try_wait.parity.shared.b64 p, [s+4088], 0; @!p bra again; }"
BULK_STORE = "@first cp.async.bulk.global.shared::cta.bulk_group [g], [s], 256; cp.async.bulk.commit_group;"
PUBLISH = "st.shared.u32 [mine], t; fence.proxy.async; bar.sync 0;"

# «wrong¦right»
CASES = {
    "global read out of bounds: 4 bytes at offset 1024 of an allocation of 1024": "ld.global.u32 x, [at+«776¦768»];",
    "global write out of bounds: 4 bytes at offset -4": "st.u32 [at+«-4¦0»], t;",
    "read of shared memory that was never written: offset 4": 'st.shared.u32 [s], 1; .pragma "used_bytes_mask «0x1f¦0xf»"; ld.shared.v2.u32 {x, y}, [s];',
    "global read before this warp's griddepcontrol.wait": "«¦griddepcontrol.wait;» ld.global.u32 x, [at]; griddepcontrol.wait;",
    "misaligned global read": "ld.global.v2.u32 {x, y}, [«at¦g»];",
    "shared access out of bounds": "st.shared.u32 [mine+«3844¦3840»], t;",
    "misaligned shared access": "st.shared.u32 [mine+«2¦4»], t;",
    "local access out of bounds": ".local .b32 a[2]; st.local.u32 [a+«8¦4»], t;",
    "read of local memory that was never written": ".local .b32 a[2]; st.local.u32 [a], t; ld.local.u32 x, [a+«4¦0»];",
    "read of shared memory that was never written: offset 1": "st.shared.«u8¦u16» [mine], t; ld.shared.u16 x, [mine];",
    "race: read of offset 0, which is written by thread 0 at line 9": "@first st.shared.u32 [s], t; «¦bar.sync 0;» ld.shared.u32 x, [s];",
    "race: write of offset 128, which is read by thread 0": PUBLISH
    + "bar.sync 0; @first ld.shared.u32 x, [other]; «¦bar.sync 0;» st.shared.u32 [mine], 99;",
    "race: write of offset 0, which is written": "st.shared.u32 [s], «t¦7»; ld.shared.u32 x, [s];",
    "race: write of offset 1, which is written": "add.u32 x, s, t; st.shared.u8 [x], t; st.shared.u8 [x+«1¦0»], 99;",
    "race: read of offset 4, which is written by thread 1": "st.shared.u32 [mine], t; «¦bar.warp.sync -1;» @first ld.shared.u32 x, [s+4];",
    "which is read by several threads": PUBLISH
    + "setp.lt.u32 p, t, 32; @p ld.shared.u32 x, [s]; «¦bar.warp.sync -1;» @first st.shared.u32 [s], 9;",
    "race: read of offset 0, which is written by thread 31": PUBLISH
    + "atom.shared.add.u32 x, [s], 1; «¦bar.sync 0;» @first ld.shared.u32 x, [s];",
    "race between blocks: read": "mov.u32 x, %ctaid.x; mad.wide.u32 d, x, «4¦256», at; ld.global.u32 y, [d]; st.global.u32 [d], x;",
    "another block of this launch writes": "mov.u32 x, %ctaid.x; st.global.u32 [at], «x¦5»;",
    "read-only load of memory that this launch has written": "st.global.u32 [at], 1; ld.global«.nc¦».u32 x, [at];",
    "not all threads reach: 32 of 64 arrive at barrier 0": "setp.lt.u32 p, t, «32¦64»; @p bar.sync 0;",
    "not all threads reach: lanes 0x00000001 of this warp never arrive": "@first bra skip; «bar.sync 0; skip: bar.sync 1¦skip: bar.sync 0»;",
    "not all threads reach: lanes 0x00000001 of this warp have exited": "«@first ret;¦» bar.sync 0;",
    "not in its member mask": "shfl.sync.bfly.b32 x, t, 1, 31, «0xffff¦-1»;",
    "in flight: read of offset 0, which is written by the cp.async at line 9": COPY
    + "cp.async.wait_group «1¦0»; ld.shared.u32 x, [mine];",
    "in flight: read of offset 4": COPY + "cp.async.wait_all; «¦bar.sync 0;» @first ld.shared.u32 x, [s+4];",
    "in flight: read of offset 0, which is written by the bulk copy": BARRIER
    + EXPECT
    + TMA
    + f"«bar.sync 0;¦{WAIT}» ld.shared.u32 x, [s];",
    "which is read by the bulk copy": PUBLISH
    + BULK_STORE
    + "«¦cp.async.bulk.wait_group.read 0;» bar.sync 0; st.shared.u32 [mine], 99;",
    "no fence.proxy.async": "st.shared.u32 [mine], t; «¦fence.proxy.async;» bar.sync 0;" + BULK_STORE,
    "never completes; it lacks 0 of 1 arrivals and 16 bytes": BARRIER
    + EXPECT.replace("128", "«144¦128»")
    + TMA
    + WAIT,
    "there is no mbarrier at shared offset 4088": f"«¦{BARRIER}»" + EXPECT,
    "misaligned shared access: offset 64 is not a multiple of 128": BARRIER
    + EXPECT
    + TMA.replace("[s]", "[s+«64¦128»]")
    + WAIT,
    "the kernel trapped": "setp.eq.u32 p, t, «63¦64»; @p trap;",
}


def spell(case, side):
    return re.sub("«(.*?)¦(.*?)»", rf"\{side}", case)


@pytest.mark.parametrize("message", CASES)
def test_fault(message):
    grid = 2 if "block" in message else 1
    probe(spell(CASES[message], 2), grid=grid)
    with pytest.raises(
        Fault, match=r"^kernel probe, PTX line 9 \(\S+\), block \(\d,0,0\), thread \(\d+,0,0\): "
    ) as fault:
        probe(spell(CASES[message], 1), grid=grid)
    assert message in str(fault.value)


def test_a_fault_names_its_thread():
    with pytest.raises(
        Fault,
        match=r"line 10 \(ld.global.u32\), block \(0,0,0\), thread \(5,0,0\): read of global memory that was never",
    ):
        probe(
            "setp.ne.u32 p, t, 5; @p st.global.u32 [at], t;\nld.global.u32 x, [at];",
            Blank(np.zeros(64, np.uint32)),
        )


def test_a_tile_is_not_free_until_its_wgmma_is_waited_for():
    fill = "mad.lo.u32 x, t, 16, s; st.shared.v4.u32 [x], {0, 0, 0, 0}; fence.proxy.async; bar.sync 0;"
    multiply = """mov.b64 d, 0x1000080040; wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {c0, c1, c2, c3}, d, d, 0, 1, 1, 0, 0;
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned «1¦0»; bar.sync 0; st.shared.u32 [mine], 1;"""
    assert probe(fill + spell(multiply, 2), block=128)["mma_flops"] == 2 * 64 * 8 * 16
    with pytest.raises(Fault, match="which is read by the wgmma at line 10"):
        probe(fill + spell(multiply, 1), block=128)


def test_registers_that_nobody_releases():
    body = "setp.lt.u32 p, t, 128; @p setmaxnreg.dec.sync.aligned.u32 40; @!p setmaxnreg.inc.sync.aligned.u32 «240¦232»;"
    probe(spell(body, 2), block=384, directives=".maxnreg 168")
    with pytest.raises(Fault, match="never release"):
        probe(spell(body, 1), block=384, directives=".maxnreg 168")


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        ("", {"block": 1025}, "block of (1025,1,1) threads is past the chip's limits"),
        ("", {"grid": (1, 65536, 1)}, "grid of (1,65536,1) blocks is past the chip's limits"),
        ("", {"grid": 0}, "grid of (0,1,1) blocks"),
        ("", {"shared": 228 << 10}, "past the limit of 232448 on sm_90"),
        ("", {"grid": 16, "cluster": 16}, "past the chip's limit of 8"),
        ("", {"grid": 3, "cluster": 2}, "does not divide the grid"),
        ("", {"directives": ".reqntid 128"}, ".reqntid says (128,1,1)"),
        ("", {"chip": 80}, "PTX for sm_90a cannot run on sm_80"),
        ("", {"tensor": TensorMap(np.zeros((8, 6), np.uint32), (4, 4))}, "stride of 24 bytes"),
        (
            "",
            {"tensor": TensorMap(np.zeros((8, 16), np.uint32), (4, 16), swizzle=1)},
            "more than the swizzle's 32",
        ),
        ("", {"tensor": TensorMap(np.zeros((8, 8), np.uint32), (257, 4))}, "the box is 257 long"),
        (
            "tex.1d.v4.s32.s32 {x, y, z, w}, [g, {t}];",
            {},
            "kernel probe, PTX line 9: unknown instruction 'tex.1d.v4.s32.s32'",
        ),
        ("add.gently.u32 x, t, 1;", {}, "unknown instruction 'add.gently.u32'"),
        ("add.u32 x, t;", {}, "cannot have 2 operands"),
        ("add.u32 x, t, nothing;", {}, "unknown name 'nothing'"),
        ("bra nowhere;", {}, "unknown label 'nowhere'"),
    ],
)
def test_refusal(body, options, message):
    with pytest.raises(Fault, match=re.escape(message)):
        probe(body, **options)


@pytest.mark.parametrize(
    ("body", "counted"),
    [
        ("ld.global.u32 x, [at]; ld.global.u32 x, [at+4];", {"bytes_read": 260, "sectors_read": 18}),
        ("mad.wide.u32 d, t, 16, g; st.global.u8 [d], t;", {"bytes_written": 64, "sectors_written": 32}),
        (
            "setp.eq.u32 p, t, 3; @p bra late; back: st.global.u32 [at], t; ret; late: mov.u32 x, 1; bra back;",
            {"bytes_written": 256, "sectors_written": 8},
        ),
        ("st.shared.u32 [mine], t; bar.sync 0; ld.shared.u32 x, [s];", {}),
        ("mad.lo.u32 x, t, 16, s; st.shared.v4.u32 [x], {t, t, t, t};", {}),
        ("mad.lo.u32 x, t, 16, s; st.shared.u32 [x], t;", {"bank_conflicts": 2 * 3}),
        (
            "mad.lo.u32 x, t, 64, s; stmatrix.sync.aligned.m8n8.x2.shared.b16 [x], {t, t};",
            {"bank_conflicts": 2 * 2 * 3},
        ),
        (BARRIER + EXPECT + TMA.replace("{0, 0}", "{4, 6}") + WAIT, {"bytes_read": 32, "sectors_read": 2}),
    ],
)
def test_counters(body, counted):
    assert {key: value for key, value in probe(body).items() if value} == counted


def test_each_replay_of_a_graph_runs_and_counts():
    data = np.zeros(64, np.uint32)
    counted = probe("red.global.add.u32 [at], t;", data, mode="graph")
    np.testing.assert_array_equal(data, 2 * np.arange(64))
    assert (counted["bytes_read"], counted["bytes_written"]) == (512, 512)


def test_indexed_branch():
    data = np.zeros(64, np.uint32)
    body = """rem.u32 x, t, 3; cases: .branchtargets zero, one, two; brx.idx x, cases;
        one: mov.u32 y, 11; bra end; two: mov.u32 y, 12; bra end; zero: mov.u32 y, 10; end: st.global.u32 [at], y;"""
    assert probe(body, data)["sectors_written"] == 8
    np.testing.assert_array_equal(data, 10 + np.arange(64) % 3)


def test_multicast_fills_every_block_and_pads_with_zeros():
    data = np.ones(64, np.uint32)
    sync = "barrier.cluster.arrive; barrier.cluster.wait;"
    multicast = (
        TMA.replace("@first", "@p")
        .replace("bytes", "bytes.multicast::cluster")
        .replace("{0, 0}", "{0, 5}")
        .replace("];", "], 3;")
    )
    leader = "mov.u32 x, %cluster_ctarank; setp.eq.and.u32 p, x, 0, first;"
    store = "ld.shared.u32 y, [mine]; mad.wide.u32 d, x, 128, at; st.global.u32 [d], y;"
    counted = probe(
        BARRIER + sync + EXPECT + leader + multicast + WAIT + store + sync, data, block=32, grid=2, cluster=2
    )
    assert data.tolist() == ([*range(41, 65)] + [0] * 8) * 2
    assert counted["sectors_read"] == 3
