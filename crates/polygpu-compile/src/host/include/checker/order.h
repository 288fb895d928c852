// Whether an earlier access is in order with the running thread.
//
// An access is kept as a stamp. From its top bit down, that holds the block's index, the block's
// time, the thread's rank, the `Use`, five bits for races.h and shadow.h, and a bit for each byte of
// the word that it touched. A block's time advances at each barrier, warp operation and fence. So a
// stamp of the block is in order if it is from before the last barrier, or from before a meeting
// of the two lanes.
//
// All other order comes from flags, which are words that are used by atomics or `volatile`:
//
// - A fence moves the thread's `Horizon` up to all that is in order with the thread. A barrier or a
//   warp operation passes a fence on to the other threads in it.
// - A write to a flag releases what is behind the writer's horizon. Each release has a number in one
//   sequence for the launch, and its block lists it.
// - A read of a flag gives the reader the flag's `Knowledge`: the last number that led to the flag,
//   and the set of the flags on the way. It needs no fence, as in NVIDIA's own samples.
// - A release is known if its number is no later, and its flag is in the set.
//
// That takes constant time and space where a vector clock would grow with the grid. It may find
// order where there is none, but never misses any.

namespace __polygpu {

constexpr unsigned level_shift = 4, use_shift = 9, rank_shift = 12, time_shift = 22;
constexpr Word bytes_mask = 15, level_mask = 15 << level_shift, has_more = 1 << 8;
constexpr Word rank_mask = Word(1023) << rank_shift, one_tick = Word(1) << time_shift;
static_assert(POLYGPU_MAX_THREADS <= 1024);

inline unsigned rank_of(Word stamp) { return (stamp & rank_mask) >> rank_shift; }
inline Use use_of(Word stamp) { return Use(stamp >> use_shift & 7); }
inline Word block_of(Word stamp) { return stamp / checker->block_span; }
POLYGPU_HOT bool is_of_own_block(Word stamp) { return stamp - checker->block.start < checker->block_span; }
POLYGPU_HOT Word stamp_for(Use use, unsigned bytes) { return checker->stamp | Word(use) << use_shift | bytes; }

// The bits that the index of a block does not need are for its time.
inline Word span_for(Word blocks) {
    unsigned bits = 64 - __builtin_clzll(blocks);
    return Word(1) << (64 - (bits < 32 ? bits : 32));
}

// A block's time stops when its bits run out, and its races are then no longer found.
inline bool is_out_of_time(Word stamp) { return (stamp & (checker->block_span - 1)) >= checker->block_span - one_tick; }
inline Word tick() { return checker->block.clock += is_out_of_time(checker->block.clock) ? 0 : one_tick; }

inline bool is_split(unsigned warp) { return checker->block.split_warps >> warp & 1; }

// For a thread that starts, or that goes on after others have run.
POLYGPU_HOT void restamp() {
    checker->stamp = checker->block.clock | Word(checker->rank) << rank_shift;
    checker->warp_met = checker->block.last_meeting[own_warp()];
}

// For a stamp of the running block: a barrier or a meeting of the whole warp has followed it.
POLYGPU_HOT bool is_settled(Word stamp) {
    return stamp < checker->block.last_barrier ||
           (stamp < checker->warp_met && ((stamp ^ checker->stamp) & rank_mask) < Word(warpSize) << rank_shift);
}
POLYGPU_HOT bool is_own(Word stamp) { return !((stamp ^ checker->stamp) & rank_mask); }

inline BlockFlags& flags() {
    if (!checker->block.uses_flags) {
        checker->block.uses_flags = true;
        __builtin_memset(&checker->flags, 0, sizeof checker->flags);
    }
    return checker->flags;
}

inline void merge(Knowledge& into, Knowledge other) { into = {later(into.sequence, other.sequence), into.flags | other.flags}; }
inline void merge(Fences& into, const Fences& other) {
    for (int scope = InBlock; scope <= InGrid; scope++) {
        Horizon &ours = into.in[scope], theirs = other.in[scope];
        ours = {later(ours.thread, theirs.thread), later(ours.warp, theirs.warp), later(ours.block, theirs.block)};
    }
}

constexpr unsigned flag_bits = 12;

// Each block has its own shared memory, at an address that others have had.
inline Knowledge& flag_at(Knowledge* table, const void* address) {
    return table[hash((size_t)address / 4 + (is_shared(address) ? hash(checker->check->block + 1) : 0)) >> (64 - flag_bits)];
}

// Call it after the read.
inline void acquire(const void* address) {
    flags();
    Knowledge seen = {0, bit_of(address)};
    if (Knowledge* table = load(checker->check->grid->flags)) {
        Knowledge& flag = flag_at(table, address);
        merge(seen, {load(flag.sequence), load(flag.flags)});
    }
    checker->block.follows_others |= seen.sequence > 0;
    merge(own().known, seen);
}

// The compiler calls the checker before a `volatile` read, so that acquires at the next call.
POLYGPU_HOT void acquire_polled() {
    if (checker->polled) acquire(checker->polled), checker->polled = nullptr;
}

inline Knowledge knowledge() {
    acquire_polled();
    Knowledge known = own().known;
    merge(known, flags().known), merge(known, flags().warps[own_warp()].known);
    return known;
}

inline Fences fences() {
    Fences all = own().fences;
    merge(all, flags().fences), merge(all, flags().warps[own_warp()].fences);
    return all;
}

inline void fence(Scope widest) {
    auto& warp = flags().warps[own_warp()];
    Horizon horizon = {tick(), checker->warp_met, checker->block.last_barrier};
    if (is_split(own_warp()))
        for (unsigned lane = 0; lane < warpSize; lane++) horizon.warp = later(horizon.warp, checker->heard[checker->rank][lane]);
    for (int scope = InBlock; scope <= widest; scope++)
        own().fences.in[scope] = horizon, warp.has_fenced[scope] = flags().has_fenced[scope] = true;
    own().unfenced.address = nullptr;
    restamp();
}

struct Release {
    Word sequence, flag, stamp;
    Fences fences;

    bool covers(Word earlier, Scope scope) const {
        const Horizon& horizon = fences.in[scope];
        unsigned rank = rank_of(stamp), other = rank_of(earlier);
        // The write to the flag comes after the fence, and is in order too.
        bool is_flag = use_of(earlier) >= Use::Flag && earlier >> rank_shift == stamp >> rank_shift;
        return earlier < horizon.block || (rank / warpSize == other / warpSize && earlier < horizon.warp) ||
               (rank == other && earlier < horizon.thread) || (is_flag && horizon.thread);
    }
};

// Those of one block, in the order in which it made them.
struct Releases {
    SpinLock lock;
    size_t count, capacity;
    Release* list;
};

inline Word list_release(const Fences& fences, Word flag) {
    Grid& grid = *checker->check->grid;
    Releases& all = made(grid.releases, checker->check->blocks)[block_of(checker->stamp)];
    Release* list = all.list;
    if (all.count == all.capacity) {
        if (!(list = try_take<Release>(all.capacity = 2 * all.capacity + 2))) out_of_memory();
        if (all.count) __builtin_memcpy(list, all.list, all.count * sizeof *list);
    }
    all.lock.lock();
    Word sequence = __atomic_add_fetch(&grid.sequence, 1, __ATOMIC_ACQ_REL);
    (all.list = list)[all.count++] = {sequence, flag, checker->stamp, fences};
    all.lock.unlock();
    return sequence;
}

// Call it before the write.
inline void release(const void* address) {
    if (!checker->block.uses_flags || checker->trial) return;
    Knowledge passed = knowledge();
    Fences all = fences();
    if (Word until = later(all.in[InBlock].thread, all.in[InBlock].block)) {
        // The same fences are listed once for each flag, and those of a barrier once for all threads.
        Released& released = until == flags().fences.in[InBlock].block ? flags().released : own().released;
        if (released.until != until) released = {until};
        if (!(released.flags & bit_of(address))) released.sequence = list_release(all, bit_of(address));
        released.flags |= bit_of(address);
        merge(passed, {released.sequence, bit_of(address)});
    }
    if (!passed.sequence) return;
    Knowledge& flag = flag_at(made(checker->check->grid->flags, 1 << flag_bits), address);
    __atomic_fetch_or(&flag.flags, passed.flags, __ATOMIC_ACQ_REL);
    for (Word last; (last = load(flag.sequence)) < passed.sequence && !replace(flag.sequence, last, passed.sequence);) {}
}

POLYGPU_APART bool is_released(Word stamp) {
    Knowledge known = knowledge();
    Releases* table = load(checker->check->grid->releases);
    if (!known.sequence || !table) return false;
    Releases& all = table[block_of(stamp)];
    all.lock.lock();
    size_t first = 0;
    for (size_t end = all.count; first < end;) {
        size_t middle = (first + end) / 2;
        all.list[middle].stamp >> time_shift < stamp >> time_shift ? first = middle + 1 : end = middle;
    }
    // A thread that a fence of the block has told of the access may pass it on to the grid.
    bool is_known = false;
    const Release* in_block = nullptr;
    for (const Release* it = all.list + first; !is_known && it < all.list + all.count && it->sequence <= known.sequence; it++) {
        if (!(it->flag & known.flags)) continue;
        is_known = it->covers(stamp, is_of_own_block(stamp) ? InBlock : InGrid) ||
                   (in_block && it->fences.in[InGrid].thread > in_block->stamp);
        if (!in_block && it->covers(stamp, InBlock)) in_block = it;
    }
    all.lock.unlock();
    return is_known;
}

POLYGPU_HOT bool precedes(Word stamp) {
    if (is_of_own_block(stamp)) {
        if (is_own(stamp) || is_settled(stamp)) return true;
        unsigned other = rank_of(stamp);
        if (is_split(own_warp()) && other / warpSize == own_warp() && stamp < checker->heard[checker->rank][other % warpSize])
            return true;
    }
    return is_out_of_time(stamp) || ((checker->block.follows_others || checker->polled) && is_released(stamp));
}

// The running thread is about to wait at a barrier, or in a warp operation.
POLYGPU_HOT void share_knowledge(bool is_barrier) {
    acquire_polled();
    if (checker->block.uses_flags) merge(is_barrier ? flags().next_known : flags().warps[own_warp()].known, knowledge());
}

inline void settle_block() {
    Word now = checker->block.last_barrier = tick();
    checker->block.barriers++;
    if (!checker->block.uses_flags) return;
    merge(flags().known, flags().next_known);
    for (int scope = InBlock; scope <= InGrid; scope++) {
        if (flags().has_fenced[scope]) flags().fences.in[scope] = {now, now, now};
        flags().has_fenced[scope] = false;
    }
}

POLYGPU_APART void settle_some_lanes(unsigned warp, Lanes group, Word now) {
    auto* heard = checker->heard + warp * warpSize;
    if (!is_split(warp)) __builtin_memset(heard, 0, warpSize * sizeof *heard);
    checker->block.split_warps |= 1u << warp;
    Word merged[warpSize] = {};
    for (Lanes rest = group; rest; rest &= rest - 1) {
        for (unsigned lane = 0; lane < warpSize; lane++) merged[lane] = later(merged[lane], heard[first_lane(rest)][lane]);
        merged[first_lane(rest)] = now;
    }
    for (Lanes rest = group; rest; rest &= rest - 1) __builtin_memcpy(heard[first_lane(rest)], merged, sizeof merged);
}

inline void settle_lanes(unsigned warp, Lanes group, bool is_whole) {
    Word now = tick();
    if (is_whole) checker->block.last_meeting[warp] = now;
    else settle_some_lanes(warp, group, now);
    if (!checker->block.uses_flags) return;
    auto& state = flags().warps[warp];
    for (int scope = InBlock; scope <= InGrid; scope++) {
        if (state.has_fenced[scope]) state.fences.in[scope] = {now, now, checker->block.last_barrier};
        state.has_fenced[scope] &= !is_whole;
    }
}

}  // namespace __polygpu
