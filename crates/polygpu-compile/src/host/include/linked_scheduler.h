// The threads of one block as fibers, in units that are compiled for the linker.
//
// Such units are stored, and later linked with those of other releases. All of them must then
// agree on one `Block`, so its layout and protocol cannot change. Everything else uses scheduler.h,
// which is faster. Here the threads that can run stand in one queue.

namespace __polygpu {

struct Fiber {
    Context context;
    uint3 index;
    Meeting meeting;
    unsigned char source;
    Lanes mask;
    Word value, result;
};

struct Warp { Lanes live, waiting; };

struct Block {
    static constexpr unsigned capacity = POLYGPU_MAX_THREADS;

    unsigned size, live, root, current;
    unsigned ready_head, ready_tail;
    Tally barrier, last_barrier;
    unsigned short ready[capacity], at_barrier[capacity];
    Warp warps[capacity / warpSize];
    Fiber fibers[capacity];

    static Block& instance() {
        static thread_local Block block;
        return block;
    }

    // The running block, with its threads made fibers if they are not yet.
    static Block& running() {
        Block* block = &instance();
        // Hides where the pointer came from, or each use would look the thread-local up again.
        __asm__("" : "+r"(block));
        if (!finish_fibers) block->start();
        return *block;
    }

    __attribute__((noinline)) void start() {
        size = blockDim.x * blockDim.y * blockDim.z;
        root = current = thread_rank();
        live = size - root;
        ready_head = ready_tail = 0;
        barrier = {};
        char* stack = launch->stacks(launch->workspace, live - 1);
        if (!stack) fault("there is no memory for the stacks of the block's threads");
        for (Warp& warp : warps) warp = {};
        uint3 index = threadIdx;
        for (unsigned rank = root; rank < size; rank++, advance(index, blockDim)) {
            warps[rank / warpSize].live |= lane_bit(rank % warpSize);
            fibers[rank].index = index;
            if (rank == root) continue;
            stack += POLYGPU_STACK_STRIDE;
            // Staggered, or the tops of all stacks would compete for the same cache sets.
            size_t stagger = rank % 16 * 192;
            fibers[rank].context.prepare(stack - stagger, POLYGPU_STACK_BYTES - stagger, enter);
            wake(rank);
        }
        finish_fibers = finish;
    }

    static void enter() {
        Block& block = running();
        threadIdx = block.fibers[block.current].index;
        launch->kernel->run_threads(launch->arguments);
        block.retire();
    }

    static void finish() {
        running().retire();
        finish_fibers = nullptr;
    }

    void wake(unsigned rank) { ready[ready_tail++ % capacity] = rank; }

    // Runs other threads until this one has been woken and its turn has come.
    __attribute__((always_inline)) void suspend() {
        if (__builtin_expect(ready_head == ready_tail, 0)) stalled();
        Fiber& self = fibers[current];
        current = ready[ready_head++ % capacity];
        if (&self != &fibers[current]) self.context.swap(fibers[current].context);
        threadIdx = self.index;
    }

    // Ends the running thread, which nobody waits for any longer. Only the root comes back, once
    // it is the last.
    __attribute__((noinline)) void retire() {
        unsigned base = current - current % warpSize;
        Warp& warp = warps[current / warpSize];
        warp.live &= ~lane_bit(current % warpSize);
        for (Lanes rest = warp.waiting; rest; rest &= warp.waiting & (rest - 1))
            try_meeting(base + first_lane(rest));
        if (--live == 0) wake(root);
        else if (barrier.arrived == live) open_barrier();
        suspend();
    }

    void open_barrier() {
        for (unsigned i = 0; i < barrier.arrived; i++) wake(at_barrier[i]);
        last_barrier = barrier;
        barrier = {};
    }

    __attribute__((noinline)) static Tally synchronize(bool vote) {
        Block& block = running();
        block.at_barrier[block.barrier.arrived++] = block.current;
        block.barrier.votes += vote;
        if (block.barrier.arrived == block.live) block.open_barrier();
        block.suspend();
        return block.last_barrier;
    }

    // Completes the warp operation that `rank` waits in, if all its lanes have come.
    void try_meeting(unsigned rank) {
        const Fiber& self = fibers[rank];
        const Warp& warp = warps[rank / warpSize];
        Lanes group = self.mask & warp.live;
        if (self.meeting != Meeting::Active && !(group & ~warp.waiting)) complete(rank, group);
    }

    __attribute__((noinline)) void complete(unsigned rank, Lanes group) {
        unsigned base = rank - rank % warpSize;
        Warp& warp = warps[rank / warpSize];
        Fiber* lanes = fibers + base;
        Meeting meeting = fibers[rank].meeting;
        Lanes ballot = 0;
        for (Lanes rest = group; rest; rest &= rest - 1) {
            const Fiber& lane = lanes[first_lane(rest)];
            // That lane is still in an earlier operation, with other partners.
            if (lane.meeting != meeting || (lane.mask & warp.live) != group) return;
            if (lane.value) ballot |= lane_bit(first_lane(rest));
        }
        for (Lanes rest = group; rest; rest &= rest - 1) {
            Fiber& lane = lanes[first_lane(rest)];
            if (meeting == Meeting::Shuffle)
                lane.result = group & lane_bit(lane.source) ? lanes[lane.source].value : lane.value;
            else
                lane.result = meeting == Meeting::Ballot ? ballot : equal(lanes, group, lane.value);
            wake(base + first_lane(rest));
        }
        warp.waiting &= ~group;
    }

    static Lanes equal(const Fiber* lanes, Lanes among, Word value) {
        Lanes found = 0;
        for (; among; among &= among - 1)
            if (lanes[first_lane(among)].value == value) found |= lane_bit(first_lane(among));
        return found;
    }

    __attribute__((noinline)) static Word meet(Meeting meeting, Lanes mask, Word value,
                                               unsigned source = 0) {
        Block& block = running();
        Lanes own = lane_bit(block.current % warpSize);
        if (!(mask & own)) fault("the mask of a warp operation leaves out the calling lane");
        Fiber& self = block.fibers[block.current];
        self.meeting = meeting;
        self.mask = mask;
        self.value = value;
        self.source = source;
        block.warps[block.current / warpSize].waiting |= own;
        block.try_meeting(block.current);
        block.suspend();
        return self.result;
    }

    // Answers __activemask, once no other lane can still get there. In each warp the earliest
    // line goes first, so that lanes in a branch catch up with those after it.
    __attribute__((cold, noinline)) void release_active() {
        for (unsigned base = 0; base < size; base += warpSize) {
            Fiber* lanes = fibers + base;
            Lanes asking = 0;
            Word line = ~Word(0);
            for (Lanes rest = warps[base / warpSize].waiting; rest; rest &= rest - 1) {
                const Fiber& lane = lanes[first_lane(rest)];
                if (lane.meeting != Meeting::Active) continue;
                asking |= lane_bit(first_lane(rest));
                if (lane.value < line) line = lane.value;
            }
            Lanes group = equal(lanes, asking, line);
            for (Lanes rest = group; rest; rest &= rest - 1) lanes[first_lane(rest)].mask = group;
            if (group) complete(base + first_lane(group), group);
        }
    }

    __attribute__((cold, noinline)) void stalled() {
        release_active();
        if (ready_head != ready_tail) return;
        libc::dprintf(2, "polygpu: %u threads wait in __syncthreads and %u in warp operations\n",
                      barrier.arrived, live - barrier.arrived);
        fault("deadlock: every thread waits at a barrier or warp operation that others do not "
              "reach; each lane in a mask must make the same call with the same mask");
    }

    __attribute__((noinline)) static void pause(unsigned nanoseconds) {
        Block& block = running();
        long long end = clock64() + nanoseconds;
        do {
            if (block.ready_head == block.ready_tail) {
                block.release_active();
                libc::sched_yield();
            }
            block.wake(block.current);
            block.suspend();
        } while (clock64() < end);
    }
};

inline unsigned lane() { return thread_rank() % warpSize; }

}  // namespace __polygpu
