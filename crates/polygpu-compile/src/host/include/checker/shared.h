// Shared memory: poison, and missing barriers.
//
// Each four bytes have a cell, with a stamp of their last write and one of their last read. A stamp
// is a time, a thread's rank, and a bit for each of the bytes that it touched. Time advances when a
// block starts, and at each barrier and warp operation, and is never reset. So:
//
// - A cell that was written before `block_start` is fresh, and its bytes are poisoned on first use.
// - A stamp from before `last_barrier` is settled. So is one of the same warp from before that
//   warp's `last_meeting` of all its lanes, or from before what this lane has `heard` from that one.
// - Any other stamp of another thread races with this one.
//
// Two writes are no finding, since threads often store the same flag. Nor is a write that leaves
// the bytes as they were. The hook runs before the store, so such a write is a `suspect` until then.

namespace __polygpu {

constexpr unsigned rank_shift = 4, time_shift = 14;
static_assert(POLYGPU_MAX_THREADS <= 1 << (time_shift - rank_shift));

inline unsigned rank_of(Word stamp) { return stamp >> rank_shift & ((1 << (time_shift - rank_shift)) - 1); }
inline Word tick() { return ++checker->check->clock << time_shift; }
inline void restamp() { checker->stamp = checker->check->clock << time_shift | checker->rank << rank_shift; }

// All that the block has done so far is in order with all that it does from here on.
inline void settle_block() {
    checker->last_barrier = tick();
    checker->settled = checker->last_barrier - checker->block_start;
    restamp();
}

// For each thread and each lane of its warp, the time up to which meetings of only some lanes have put
// that lane's work before the thread's, directly or through others.
inline Word (&heard(unsigned rank))[warpSize] {
    static thread_local Word times[POLYGPU_MAX_THREADS][warpSize];
    return times[rank];
}

inline void settle_lanes(unsigned warp, Lanes group) {
    Word now = tick(), merged[warpSize] = {};
    for (Lanes rest = group; rest; rest &= rest - 1) {
        const auto& own = heard(warp * warpSize + first_lane(rest));
        for (unsigned lane = 0; lane < warpSize; lane++) merged[lane] = own[lane] > merged[lane] ? own[lane] : merged[lane];
        merged[first_lane(rest)] = now;
    }
    for (Lanes rest = group; rest; rest &= rest - 1)
        __builtin_memcpy(heard(warp * warpSize + first_lane(rest)), merged, sizeof merged);
}

inline bool is_own(Word stamp) { return stamp > checker->block_start && rank_of(stamp ^ checker->stamp) == 0; }

inline bool races(Word stamp, unsigned bytes) {
    unsigned other = rank_of(stamp), warp = checker->rank / warpSize;
    return stamp >= checker->last_barrier && (stamp & bytes) && other != checker->rank &&
           !(other / warpSize == warp && (stamp < checker->last_meeting[warp] || stamp < heard(checker->rank)[other % warpSize]));
}

inline void judge_suspect() {
    auto& suspect = checker->suspect;
    if (__builtin_expect(!suspect.address, 1)) return;
    if (__builtin_memcmp(suspect.address, suspect.before, suspect.bytes))
        report(Kind::WriteAfterRead, suspect.site, suspect.address, suspect.bytes, nullptr, rank_of(suspect.read));
    suspect.address = nullptr;
}

inline const Variable* variable_at(const char* address, size_t size) {
    const Variable* low = checker->check->variables;
    ptrdiff_t offset = address - (char*)&threadIdx;
    for (size_t count = checker->check->variable_count; count > 1; count -= count / 2)
        if (low[count / 2].offset <= offset) low += count / 2;
    bool is_within = checker->check->variable_count && Span{(char*)&threadIdx + low->offset, low->bytes}.holds(address, size);
    return is_within ? low : nullptr;
}

__attribute__((noinline)) inline void use_shared_slowly(char* address, size_t size, bool writes, const void* site) {
    judge_suspect();
    bool is_static = checker->static_shared.holds(address, 1);
    char* start = is_static ? checker->static_shared.start : checker->dynamic_shared.start;
    Cell* cells = is_static ? checker->static_cells : checker->dynamic_cells;
    if (is_static) {
        const Variable* variable = variable_at(address, size);
        if (!variable) report(writes ? Kind::Write : Kind::Read, site, address, size);
        // An `extern __shared__` array has become a reference, which is no shared memory itself.
        bool is_reference = size == sizeof(void*) && variable->bytes == size && *(char**)address == checker->dynamic_shared.start;
        if (!variable->is_shared || is_reference) return;
    }
    Word raced_read = 0;
    for (size_t at = address - start, end = at + size; at < end; at = (at | 3) + 1) {
        Cell& cell = cells[at / 4];
        unsigned bytes = (end - (at & ~size_t(3)) < 4 ? (1 << end % 4) - 1 : 15) & (15 << at % 4);
        if (cell.write < checker->block_start) {
            __builtin_memset(start + (at & ~size_t(3)), 0xff, 4);
            cell = {checker->block_start, 0};
        }
        if (writes) {
            if (races(cell.read, bytes)) raced_read = cell.read;
            cell.write = checker->stamp | bytes | ((cell.write ^ checker->stamp) < 16 ? cell.write : 0);
        } else {
            if (races(cell.write, bytes))
                report(Kind::ReadAfterWrite, site, address, size, nullptr, rank_of(cell.write));
            cell.read = checker->stamp | bytes;
        }
    }
    if (raced_read) {
        auto& suspect = checker->suspect;
        suspect = {address, size < sizeof suspect.before ? size : sizeof suspect.before, {}, raced_read, site};
        __builtin_memcpy(suspect.before, address, suspect.bytes);
    }
}

// Notes an access at `offset` in the memory that `cells` stand for. False if that takes more care.
template <size_t Size, bool Writes>
__attribute__((always_inline)) inline bool use_shared_quickly(Cell* cells, size_t offset) {
    if (offset % (Size < 4 ? Size : 4)) return false;
    Cell* first = (Cell*)((char*)cells + (offset & ~size_t(3)) * (sizeof(Cell) / 4));
    constexpr size_t count = (Size + 3) / 4;
#pragma GCC unroll 4
    for (size_t at = 0; at < count; at++) {
        Cell cell = first[at];
        if (__builtin_expect(cell.write - checker->block_start >= checker->settled, 0) && !is_own(cell.write)) return false;
        if (Writes && cell.read >= checker->last_barrier && !is_own(cell.read)) return false;
    }
    Word stamp = checker->stamp | (Size < 4 ? ((1 << Size) - 1) << offset % 4 : 15);
    if (Writes && Size < 4 && (first->write ^ stamp) < 16) stamp |= first->write;
#pragma GCC unroll 4
    for (size_t at = 0; at < count; at++) (Writes ? first[at].write : first[at].read) = stamp;
    return true;
}

}  // namespace __polygpu
