// The threads of one block, as fibers.
//
// A block starts as a plain loop over its threads. The first thread that has to wait for others
// becomes a fiber on the stack it already has, and those after it get stacks of their own. So a
// kernel that never waits pays nothing, and none of this is compiled into its image.
//
// Fibers run in rounds. In a round, each lane of one warp that can run does so until it next
// stops, notes why in its `Fiber`, and switches straight to the next. Only the last calls the
// scheduler, which settles what they all stopped for and picks the next round. These hold:
//
// - Between rounds, every live lane of a warp is either `ready`, or stopped for its `meeting`.
// - A warp keeps its turn while it has lanes that are ready, up to `rounds_in_a_turn` rounds.
// - In lockstep code, lanes also stop at each `step`. Those at the earliest place go first, so lanes
//   that took a branch or stayed in a loop catch up with those that wait behind it.
// - A warp gets a slot of fibers and stacks at its first turn, and gives it up at its end. In a
//   kernel without barriers all warps thus use the same few stacks, which stay in the cache.

namespace __polygpu {

// What the checker changes. It shuffles the order of the warps and of their lanes, and is shown each
// barrier and warp operation as that completes. The scheduler knows a warp by its position.
#if POLYGPU_CHECKER
inline unsigned warp_at(unsigned position), lane_at(unsigned position), thread_position();
inline void inspect_barrier(), inspect_meeting(unsigned warp, const Fiber& lane, Lanes live);
[[noreturn]] void blame(uint3 thread, const char* what);
// What a shuffle gives from a lane that takes no part.
inline Word absent(const Fiber&) { return ~Word(0); }
#else
inline unsigned warp_at(unsigned position) { return position; }
inline unsigned lane_at(unsigned position) { return position; }
inline unsigned thread_position() { return thread_rank(); }
inline void inspect_barrier() {}
inline void inspect_meeting(unsigned, const Fiber&, Lanes) {}
[[noreturn]] inline void blame(uint3 thread, const char* what) { threadIdx = thread, fault(what); }
inline Word absent(const Fiber& reader) { return reader.value; }
#endif

inline uint3 index_of(unsigned rank) {
    if (rank < blockDim.x) return {rank, 0, 0};
    unsigned row = rank / blockDim.x;
    return {rank % blockDim.x, row % blockDim.y, row / blockDim.y};
}

struct Warp {
    Fiber* lanes;  // its slot
    Lanes live, ready, at_barrier;
    // The lanes that `Fiber::next` chains, from `first` on.
    Lanes chained;
    Fiber* first;
    // The rounds in a row in which some lanes were held at a step.
    unsigned held_rounds;
};

struct Block {
    static constexpr unsigned capacity = POLYGPU_MAX_THREADS, warp_capacity = capacity / warpSize;
    static constexpr Lanes all_lanes = ~Lanes(0);
    // After these the other warps run, in case this one spins on them.
    static constexpr unsigned rounds_in_a_turn = 256;
    // After looking so often at a flag or a lock, a thread lets the others run.
    static constexpr unsigned looks_in_a_turn = 256;
    // After these, the lanes that hold others up are taken to be spinning on them. All then run for a turn.
    static constexpr unsigned rounds_held = 1 << 16;
    // A switch fetches the stack of the lane this far on into the cache.
    static constexpr unsigned look_ahead = 4;

    unsigned size, warp_count;
    // The warps before the first ended in the plain loop, and those from `started` on have had no turn.
    unsigned first_warp, started;
    unsigned turn, rounds_left;
    unsigned live;
    // A bit for each warp that has lanes which are ready or that has not started, and for each slot.
    unsigned ready_warps, free_slots;
    Tally barrier, last_barrier;
    char* stacks;
    // For each slot, the fibers that are in `enter`.
    Lanes parked[warp_capacity];
    Warp warps[warp_capacity];
    Fiber fibers[capacity + 1 + look_ahead];

    // Where the block's loop waits for the fibers to end.
    Fiber& home() { return fibers[capacity]; }

    // The compiler may keep the result, where it would look a thread-local up again.
    __attribute__((const, noinline)) static Block& instance() {
        static thread_local Block block;
        return block;
    }

    // The running thread, made a fiber if it is not yet.
    __attribute__((always_inline)) static Fiber& running() {
        if (__builtin_expect(!fiber, 0)) instance().start();
        return *fiber;
    }

    __attribute__((noinline)) void start() {
        size = blockDim.x * blockDim.y * blockDim.z;
        warp_count = (size + warpSize - 1) / warpSize;
        stacks = size > 1 ? launch->stacks(launch->workspace, size) : nullptr;
        if (size > 1 && !stacks) fault("there is no memory for the stacks of the block's threads");
        unsigned position = thread_position(), own = lane_at(position % warpSize);
        barrier = {};
        first_warp = started = turn = position / warpSize;
        ready_warps = (~0u >> (32 - warp_count)) & (~0u << turn);
        free_slots = ~0u;
        Lanes ended = 0;
        for (unsigned at = 0; at < position % warpSize; at++) ended |= lane_bit(lane_at(at));
        live = size - __builtin_popcountll(ended & lanes_of(turn));
        for (unsigned at = 0; at < turn; at++) live -= __builtin_popcountll(lanes_of(at));

        for (unsigned slot = 0; slot < warp_count; slot++) parked[slot] = 0;
        // This thread has a stack already, and will not come to `enter`.
        parked[0] = lane_bit(own);
        fibers[own].lane = own;
        start_warp(ended);
        parked[0] &= ~lane_bit(own);
        rounds_left = rounds_in_a_turn;
        fiber = begin_round(warps[turn]);
        finish_fibers = finish;
    }

    // The lanes that the warp at `position` has. The block's last warp may lack some.
    Lanes lanes_of(unsigned position) const {
        unsigned rest = size - warp_at(position) * warpSize;
        return rest < warpSize ? lane_bit(rest) - 1 : all_lanes;
    }

    // Gives the next warp its slot, for the lanes that have not `ended` already.
    void start_warp(Lanes ended) {
        unsigned slot = __builtin_ctz(free_slots);
        free_slots &= free_slots - 1;
        Lanes lanes = lanes_of(started) & ~ended;
        Fiber* first = fibers + slot * warpSize;
        for (Lanes rest = lanes & ~parked[slot]; rest; rest &= rest - 1)
            prepare(slot * warpSize + first_lane(rest));
        parked[slot] |= lanes;
        uint3 index = index_of(warp_at(started) * warpSize), limits = blockDim;
        for (Fiber* lane = first; lane < first + warpSize; lane++, advance(index, limits))
            lane->x = index.x, lane->y = index.y, lane->z = index.z;
        warps[started++] = {first, lanes, lanes, 0, 0, nullptr, 0};
    }

    void prepare(unsigned place) {
        // Staggered, or the tops of all stacks would compete for the same sets of the cache and of
        // the TLB.
        constexpr size_t slack = POLYGPU_STACK_STRIDE - POLYGPU_STACK_GUARD - POLYGPU_STACK_BYTES;
        size_t page = (place + place / 16) % (slack / 4096 + 1);
        size_t stagger = page * 4096 + place % 32 * 128;
        char* top = stacks + size_t(place + 1) * POLYGPU_STACK_STRIDE - stagger;
        fibers[place].context.prepare(top, POLYGPU_STACK_BYTES - 4096, enter);
        fibers[place].lane = place % warpSize;
    }

    // When its thread has ended, a fiber waits for the next warp that gets its slot.
    static void enter() {
        threadIdx = fiber->index();
        auto* run_threads = launch->kernel->run_threads;
        for (const char* arguments = launch->arguments;; stop(*fiber, Meeting::End))
            run_threads(arguments);
    }

    // Ends the block's first fiber, and returns when all have ended.
    static void finish() {
        fiber->meeting = Meeting::End;
        leave(*fiber, instance().home().context);
        fiber = nullptr;
        finish_fibers = nullptr;
    }

    // Switches from `self`, which has noted why it stops, to whichever runs next.
    __attribute__((always_inline)) static void leave(Fiber& self, Context& saved) {
        Fiber* next = self.next;
        if (__builtin_expect(!next, 0)) next = end_round();
        fiber = next;
        __builtin_prefetch(next[look_ahead].context.stack_pointer);
        saved.swap(next->context);
    }

    __attribute__((always_inline)) static Fiber& stop(Fiber& self, Meeting meeting) {
        self.meeting = meeting;
        leave(self, self.context);
        threadIdx = fiber->index();
        return *fiber;
    }

    __attribute__((always_inline)) static Tally synchronize(bool vote) {
        Fiber& self = running();
        if (vote) instance().barrier.votes++;
        stop(self, Meeting::Barrier);
        return instance().last_barrier;
    }

    __attribute__((always_inline)) static Word meet(Meeting meeting, Lanes mask, Word value,
                                                    unsigned source = 0) {
        Fiber& self = running();
        self.mask = mask;
        self.value = value;
        self.source = source;
        return stop(self, meeting).result;
    }

    static bool is_one_thread() { return blockDim.x * blockDim.y * blockDim.z == 1; }

    // Waits until no lane of the warp is at an earlier place of lockstep code.
    __attribute__((always_inline)) static void step(Word place) {
        if (is_one_thread()) give_up_if_failed();
        else meet(Meeting::Step, all_lanes, place);
    }

    // The thread has looked at a flag or a lock. If it keeps doing so, the others get to run.
    __attribute__((noinline)) static void spin() {
        static thread_local unsigned spinner, looks;
        if (spinner != thread_rank()) spinner = thread_rank(), looks = 0;
        if (++looks % looks_in_a_turn == 0) yield();
    }

    static void yield() { is_one_thread() ? give_up_if_failed() : pause(0); }

    __attribute__((noinline)) static void pause(unsigned nanoseconds) {
        long long end = clock64() + nanoseconds;
        do stop(running(), Meeting::Pause);
        while (clock64() < end);
    }

    __attribute__((noinline)) static Fiber* end_round() {
        Block& block = instance();
        Warp& warp = block.warps[block.turn];
        if (!block.settle_alike(warp)) block.settle(warp);
        if (warp.ready && --block.rounds_left) return block.begin_round(warp);
        return block.next_turn();
    }

    Fiber* begin_round(Warp& warp) {
        if (warp.chained != warp.ready) {
            Fiber** link = &warp.first;
            for (unsigned at = 0; at < warpSize; at++) {
                if (!(warp.ready & lane_bit(lane_at(at)))) continue;
                *link = warp.lanes + lane_at(at);
                link = &(*link)->next;
            }
            *link = nullptr;
            warp.chained = warp.ready;
        }
        warp.ready = 0;
        return warp.first;
    }

    Fiber* next_turn() {
        Warp& last = warps[turn];
        if (last.ready) give_up_if_failed();
        else ready_warps &= ~(1u << turn);
        if (!last.live) free_slots |= 1u << (last.lanes - fibers) / warpSize;
        if (!live) return &home();
        if (barrier.arrived == live) open_barrier();
        if (!ready_warps) deadlock();
        unsigned later = ready_warps & (~1u << turn);
        turn = __builtin_ctz(later ? later : ready_warps);
        rounds_left = rounds_in_a_turn;
        if (turn == started) start_warp(0);
        return begin_round(warps[turn]);
    }

    void open_barrier() {
        inspect_barrier();
        for (unsigned at = first_warp; at < warp_count; at++) {
            warps[at].ready = warps[at].at_barrier;
            warps[at].at_barrier = 0;
            if (warps[at].ready) ready_warps |= 1u << at;
        }
        last_barrier = barrier;
        barrier = {};
    }

    // The usual round, in which a whole warp stops for the same thing. False if it was another.
    bool settle_alike(Warp& warp) {
        if (warp.chained != all_lanes) return false;
        Fiber* lanes = warp.lanes;
        Meeting meeting = lanes[0].meeting;
        if (meeting == Meeting::Shuffle) {
#pragma GCC unroll 8
            for (Fiber* lane = lanes; lane < lanes + warpSize; lane++) {
                if (lane->meeting != meeting || lane->mask != all_lanes) return false;
                lane->result = lanes[lane->source].value;
            }
            inspect_meeting(warp_at(turn), lanes[0], all_lanes);
            warp.ready = all_lanes;
            return true;
        }
        if (meeting == Meeting::Step) {
            for (Fiber* lane = lanes; lane < lanes + warpSize; lane++)
                if (lane->meeting != meeting || lane->value != lanes[0].value) return false;
            warp.ready = all_lanes, warp.held_rounds = 0;
            return true;
        }
        if (meeting != Meeting::Barrier && meeting != Meeting::End) return false;
#pragma GCC unroll 8
        for (Fiber* lane = lanes; lane < lanes + warpSize; lane++)
            if (lane->meeting != meeting) return false;
        if (meeting == Meeting::Barrier) warp.at_barrier = all_lanes, barrier.arrived += warpSize;
        else warp.live = 0, live -= warpSize;
        return true;
    }

    __attribute__((noinline)) void settle(Warp& warp) {
        Lanes paused = 0;
        for (Lanes rest = warp.chained; rest; rest &= rest - 1) {
            const Fiber& lane = warp.lanes[first_lane(rest)];
            Lanes own = lane_bit(lane.lane);
            if (lane.meeting == Meeting::End) warp.live &= ~own, live--;
            else if (lane.meeting == Meeting::Barrier) warp.at_barrier |= own, barrier.arrived++;
            else if (lane.meeting == Meeting::Pause) paused |= own;
            else if (!(lane.mask & own))
                blame(lane.index(), "the mask of a warp operation leaves out the calling lane");
        }
        Lanes waiting = warp.live & ~warp.at_barrier & ~paused;
        for (Lanes rest = waiting; rest; rest &= ~warp.ready & (rest - 1)) {
            const Fiber& lane = warp.lanes[first_lane(rest)];
            Lanes group = lane.mask & warp.live;
            if (lane.meeting < Meeting::Active && !(group & ~waiting)) complete(warp, group, lane.meeting);
        }
        answer_in_order(warp, waiting & ~warp.ready);
        warp.ready |= paused;
        if (paused) {
            // What they wait for may be the work of another warp, or of another block.
            rounds_left = 1;
            if (ready_warps == 1u << turn && warp.ready == paused) libc::sched_yield();
        }
    }

    // Completes a warp operation whose lanes have all stopped, unless some are in another one.
    void complete(Warp& warp, Lanes group, Meeting meeting) {
        Fiber* lanes = warp.lanes;
        Lanes ballot = 0;
        for (Lanes rest = group; rest; rest &= rest - 1) {
            const Fiber& lane = lanes[first_lane(rest)];
            if (lane.meeting != meeting || (lane.mask & warp.live) != group) return;
            if (lane.value) ballot |= lane_bit(lane.lane);
        }
        for (Lanes rest = group; rest; rest &= rest - 1) {
            Fiber& lane = lanes[first_lane(rest)];
            if (meeting == Meeting::Shuffle)
                lane.result = group & lane_bit(lane.source) ? lanes[lane.source].value : absent(lane);
            else
                lane.result = meeting == Meeting::Ballot ? ballot : equal(lanes, group, lane.value);
        }
        inspect_meeting(warp_at(turn), lanes[first_lane(group)], warp.live);
        warp.ready |= group;
    }

    static Lanes equal(const Fiber* lanes, Lanes among, Word value) {
        Lanes found = 0;
        for (; among; among &= among - 1)
            if (lanes[first_lane(among)].value == value) found |= lane_bit(first_lane(among));
        return found;
    }

    static Lanes stopped_for(Meeting meeting, const Fiber* lanes, Lanes among) {
        Lanes found = 0;
        for (; among; among &= among - 1)
            if (lanes[first_lane(among)].meeting == meeting) found |= lane_bit(first_lane(among));
        return found;
    }

    // Those of `among` that have the least value.
    static Lanes earliest(const Fiber* lanes, Lanes among) {
        Word least = ~Word(0);
        for (Lanes rest = among; rest; rest &= rest - 1)
            if (lanes[first_lane(rest)].value < least) least = lanes[first_lane(rest)].value;
        return equal(lanes, among, least);
    }

    // Answers __activemask and steps, once no other lane can still get there. The earliest goes
    // first, so that lanes in a branch catch up with those after it.
    static void answer_in_order(Warp& warp, Lanes waiting) {
        Lanes stepping = stopped_for(Meeting::Step, warp.lanes, waiting);
        if (!warp.ready) {
            Lanes asking = stopped_for(Meeting::Active, warp.lanes, waiting);
            warp.ready = earliest(warp.lanes, asking ? asking : stepping);
            for (Lanes rest = warp.ready; rest; rest &= rest - 1) warp.lanes[first_lane(rest)].result = warp.ready;
        }
        warp.held_rounds = stepping & ~warp.ready ? (warp.held_rounds + 1) % (rounds_held + rounds_in_a_turn) : 0;
        if (warp.held_rounds >= rounds_held) warp.ready |= stepping;
    }

    // Not all threads are at a barrier, so some are in a warp operation.
    [[noreturn]] __attribute__((cold, noinline)) void deadlock() {
        const Warp* warp = warps + warp_count - 1;
        while (warp->live == warp->at_barrier) warp--;
        blame(warp->lanes[first_lane(warp->live & ~warp->at_barrier)].index(),
              "deadlock: the mask of a warp operation names lanes that wait somewhere else; each "
              "lane in a mask must make the same call with the same mask");
    }
};

__attribute__((always_inline)) inline unsigned lane() { return Block::running().lane; }

}  // namespace __polygpu
