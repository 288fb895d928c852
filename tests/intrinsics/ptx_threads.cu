// Inline PTX on memory, and what threads do together. A block has 128 of them.
#include "ptx.h"
#include <cuda_pipeline.h>

// `text` works on the thread's memory, at the address %1. All of that is compared, and its result.
#define ON(address, at, Type, constraint, text, ...)                                          \
    { Type d = 0; at[0] = a, at[1] = b, at[2] = c, at[3] = ~a;                                \
      asm volatile(text : constraint(d) : address, __VA_ARGS__ : "memory");                   \
      recorder.record(both(both(both(both(bits(d), at[0]), at[1]), at[2]), at[3]), 0, text); }
#define GLOBAL(text) ON("l"(own), own, unsigned, "+r", text, IN_R(c), IN_R(a))
#define GLOBAL_L(text) ON("l"(own), own, Word, "+l", text, IN_L(c), IN_L(a))
#define SHARED(text) ON("r"(address), mine, unsigned, "+r", text, IN_R(c), "l"(own))
#define FOUR(load) "{ .reg .b32 w, x, y, z; " load " xor.b32 w, w, x; sub.u32 y, y, z; mad.lo.u32 %0, w, 3, y; }"

KERNEL(memory) {
    GLOBAL("ld.global.u32 %0, [%1 + 4];") GLOBAL("ld.s8 %0, [%1+3];") GLOBAL("ld.global.ca.u16 %0, [%1+2];") GLOBAL_L("ld.global.cv.s32 %0, [%1+8];")
    GLOBAL(FOUR("ld.global.cg.v4.b32 {w, x, y, z}, [%1+16];")) GLOBAL(FOUR("ld.global.cs.v2.u32 {w, x}, [%1]; ld.lu.v2.u32 {y, z}, [%1+8];"))
    GLOBAL(FOUR("ld.volatile.global.v4.b32 {w, x, y, z}, [%1];")) GLOBAL_L("ld.global.acquire.gpu.b64 %0, [%1];") GLOBAL("ld.relaxed.sys.u32 %0, [%1];")
    GLOBAL(FOUR("ld.global.L1::no_allocate.L2::128B.v4.u32 {w, x, y, z}, [%1];"))
    GLOBAL("{ .reg .b64 p; createpolicy.fractional.L2::evict_first.b64 p, 1.0; prefetch.global.L2 [%1]; ld.global.L2::cache_hint.b32 %0, [%1], p; }")
    GLOBAL("{ .reg .u64 g; cvta.to.global.u64 g, %1; add.u64 g, g, 16; ld.global.u32 %0, [g+-4]; }")
    GLOBAL("st.global.u8 [%1+5], %2;") GLOBAL("st.global.cs.v2.b32 [%1+8], {%2, %3};") GLOBAL("st.global.cg.v4.b32 [%1], {%2, %3, 7, %2};")
    GLOBAL_L("st.wt.v2.u64 [%1+16], {%2, %3};") GLOBAL("st.release.gpu.global.u32 [%1], %2;") GLOBAL("st.volatile.u16 [%1], %2;")
    GLOBAL("membar.cta; membar.gl; fence.sc.sys; fence.acq_rel.gpu; nanosleep.u32 1; griddepcontrol.wait; griddepcontrol.launch_dependents;")

    GLOBAL("atom.global.add.u32 %0, [%1], %2;") GLOBAL("atom.min.s32 %0, [%1], %2;") GLOBAL_L("atom.acq_rel.sys.global.max.u64 %0, [%1], %2;")
    GLOBAL_L("atom.global.min.s64 %0, [%1], %2;") GLOBAL("atom.cta.and.b32 %0, [%1], %2;") GLOBAL_L("atom.or.b64 %0, [%1], %2;")
    GLOBAL("atom.global.exch.b32 %0, [%1], %2;") GLOBAL("atom.global.inc.u32 %0, [%1], %2;") GLOBAL("atom.sys.dec.u32 %0, [%1], %2;")
    GLOBAL("atom.global.cas.b32 %0, [%1], %3, %2;") GLOBAL_L("atom.acquire.gpu.cas.b64 %0, [%1+8], %3, %2;")
    GLOBAL("red.relaxed.gpu.global.add.s32 [%1], %2;") GLOBAL_L("red.release.sys.global.xor.b64 [%1], %2;")
    // These sums are exact.
    GLOBAL("{ .reg .f32 x, y; cvt.rn.f32.s8 x, %2; cvt.rn.f32.u8 y, %3; st.v2.f32 [%1], {x, y}; red.global.add.f32 [%1], y; "
           "atom.global.v2.f32.add {x, y}, [%1], {x, x}; mov.b32 %0, x; }")
    GLOBAL("{ .reg .f64 x; cvt.rn.f64.s32 x, %2; st.f64 [%1], x; red.add.f64 [%1], x; }")
    GLOBAL("{ .reg .b32 x; .reg .b16 h; and.b32 x, %2, 0x3f003f00; st.b32 [%1], x; red.global.add.noftz.f16x2 [%1], x; "
           "atom.add.noftz.bf16x2 %0, [%1], x; mov.b16 h, 0x3c00; st.b16 [%1+6], h; red.add.noftz.f16 [%1+6], h; }")

    __shared__ __align__(16) Word all[4 * 128];
    Word* mine = all + 4 * threadIdx.x;
    unsigned address = (unsigned)__cvta_generic_to_shared(mine);
    CASE(__cvta_shared_to_generic(address) == mine) CASE(address % 16)
    SHARED(FOUR("ld.shared.v4.u32 {w, x, y, z}, [%1+16];")) SHARED("st.shared::cta.b16 [%1+2], %2;") SHARED("atom.shared.max.u32 %0, [%1], %2;")
    SHARED("{ .reg .u64 p, s; cvt.u64.u32 s, %1; cvta.shared.u64 p, s; st.u32 [p], %2; cvta.to.shared.u64 s, p; ld.shared.u32 %0, [s]; }")
    own[0] = ~c, own[1] = ~b, own[2] = a + b, own[3] = b + c;
    SHARED("cp.async.cg.shared.global [%1], [%3+16], 16; cp.async.commit_group; cp.async.wait_group 0;")
    SHARED("cp.async.ca.shared.global [%1+4], [%3], 4; cp.async.ca.shared.global.L2::128B [%1+16], [%3+8], 8; cp.async.wait_all;")
    SHARED("{ .reg .u32 n; rem.u32 n, %2, 17; cp.async.cg.shared.global [%1], [%3], 16, n; cp.async.wait_all; }")
    SHARED("{ .reg .pred p; setp.lt.s32 p, %2, 0; cp.async.ca.shared.global [%1], [%3], 8, p; @!p cp.async.cg.shared.global [%1+16], [%3], 16; cp.async.wait_all; }")
    SHARED("{ .reg .b64 p; createpolicy.fractional.L2::evict_first.b64 p, 1.0; cp.async.cg.shared.global.L2::cache_hint [%1], [%3], 16, p; cp.async.wait_all; }")
    __pipeline_memcpy_async(mine, own + 2, 16);
    __pipeline_commit();
    __pipeline_memcpy_async(mine + 2, own, 8, 3);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    CASE(both(mine[0], mine[1])) CASE(mine[2])
}

KERNEL(warps) {
#define SPECIAL(name) ANY(R, "mov.u32 %0, " name ";", "n"(0))
    SPECIAL("%%tid.x") SPECIAL("%%ntid.x") SPECIAL("%%ctaid.x") SPECIAL("%%nctaid.y") SPECIAL("%%laneid") SPECIAL("WARP_SZ")
    SPECIAL("%%lanemask_eq") SPECIAL("%%lanemask_lt") SPECIAL("%%lanemask_le") SPECIAL("%%lanemask_gt") SPECIAL("%%lanemask_ge")
    // The values of these are the device's own.
#define HOLDS(text) ANY(R, "{ .reg .u32 x, y; .reg .u64 s, t; " text " }", "n"(0))
    HOLDS("mov.u32 x, %%smid; mov.u32 y, %%nsmid; set.lt.u32.u32 %0, x, y;") HOLDS("mov.u32 x, %%warpid; mov.u32 y, %%nwarpid; set.lt.u32.u32 %0, x, y;")
    HOLDS("mov.u64 s, %%clock64; mov.u32 x, %%clock; mov.u32 x, %%clock_hi; mov.u64 t, %%clock64; set.le.u32.u64 %0, s, t;")
    HOLDS("mov.u64 s, %%globaltimer; mov.u32 x, %%globaltimer_lo; mov.u32 x, %%globaltimer_hi; mov.u64 t, %%globaltimer; set.le.u32.u64 %0, s, t;")

#define SHUFFLE(name, limits) ANY(R, "{ .reg .pred p; shfl.sync." name ".b32 %0|p, %1, %2, " limits ", -1; @!p not.b32 %0, %0; }", IN_R(a), IN_R(b % 32))
    SHUFFLE("up", "0") SHUFFLE("up", "0x1800") SHUFFLE("down", "31") SHUFFLE("down", "0x101f") SHUFFLE("down", "20")
    SHUFFLE("bfly", "0x1f") SHUFFLE("bfly", "0x1c1f") SHUFFLE("idx", "31") SHUFFLE("idx", "0x181f")
#define VOTE(text) ANY(R, "{ .reg .pred p, q; setp.eq.u32 p, %1, 1; " text " }", IN_R(a % 29))
    VOTE("vote.sync.ballot.b32 %0, !p, 0xffffffff;") VOTE("vote.sync.any.pred q, p, -1; selp.u32 %0, 1, 0, q;")
    VOTE("vote.sync.all.pred q, !p, -1; selp.u32 %0, 1, 0, q;") VOTE("vote.sync.uni.pred q, p, -1; selp.u32 %0, 1, 0, q;")
    VOTE("match.any.sync.b32 %0, %1, -1;") VOTE("selp.u32 %0, 1, 0, p; match.all.sync.b32 %0|q, %0, -1; @q sub.u32 %0, %0, 1;")
    VOTE("bar.warp.sync -1; activemask.b32 %0;") VOTE("elect.sync %0|q, -1; @q add.u32 %0, %0, 100;")
    VOTE("bar.sync 0; barrier.sync.aligned 1, 128; bar.red.popc.u32 %0, 0, p;") VOTE("bar.red.or.pred q, 0, p; bar.red.and.pred q, 0, q; selp.u32 %0, 1, 0, q;")
    VOTE("barrier.red.or.pred q, 2, 128, p; selp.u32 %0, 1, 0, q;")
    ANY(R, "{ .reg .pred p; setp.eq.u32 p, %1, 1; bar.red.or.pred p, %2, 32, p; selp.u32 %0, 1, 0, p; }", IN_R(a % 29), IN_R(5 + threadIdx.x / 32))
    ANY(R, "redux.sync.add.s32 %0, %1, -1;", IN_R(a)) ANY(R, "redux.sync.min.s32 %0, %1, -1;", IN_R(a)) ANY(R, "redux.sync.xor.b32 %0, %1, -1;", IN_R(a))
    ANY(R, "bar.sync %2, 32; mov.b32 %0, %1;", IN_R(a), IN_R(1 + threadIdx.x / 32))

    // In each phase of the barrier, every thread leaves a value for another warp.
    __shared__ Word barrier, passed[3][128];
    unsigned at = (unsigned)__cvta_generic_to_shared(&barrier), from = (threadIdx.x + 96) % 128;
    if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(at), "r"(128) : "memory");
    __syncthreads();
#define PHASE(number, arrive, wait)                                                           \
    passed[number][threadIdx.x] = a + number;                                                 \
    asm volatile("{ .reg .b64 state; .reg .pred p; " arrive "; again: " wait "; @!p bra again; }" :: "r"(at), "l"(&barrier) : "memory"); \
    CASE(passed[number][from])
    PHASE(0, "mbarrier.arrive.shared.b64 state, [%0]", "mbarrier.test_wait.shared.b64 p, [%0], state")
    PHASE(1, "cp.async.mbarrier.arrive.b64 [%1]; mbarrier.arrive.b64 _, [%1], 1", "mbarrier.try_wait.parity.shared::cta.b64 p, [%0], 1")
    PHASE(2, "fence.acq_rel.cta; cp.async.mbarrier.arrive.noinc.shared.b64 [%0]", "mbarrier.test_wait.parity.b64 p, [%1], 0")
    __syncthreads();
    if (threadIdx.x == 0) asm volatile("mbarrier.inval.shared.b64 [%0];" :: "r"(at) : "memory");
}
