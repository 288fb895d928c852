// Running blocks and their threads in a shuffled order, and what barriers and warp operations must
// keep to.
//
// A thread may leave early by `return`, from the kernel or from a function that it calls, and is then
// left out of barriers and masks, as on a GPU. One that comes to the kernel's closing brace without
// that, while others wait for it, has taken a branch around the barrier or the warp operation, and
// that is a finding.

namespace __polygpu {

unsigned warp_at(unsigned position) { return checker->warp_order[position]; }
unsigned lane_at(unsigned position) { return checker->lane_order[position]; }

unsigned thread_position() {
    unsigned warp = 0, lane = 0;
    while (warp_at(warp) != checker->rank / warpSize) warp++;
    while (lane_at(lane) != checker->rank % warpSize) lane++;
    return warp * warpSize + lane;
}

void blame(uint3 thread, const char* what) {
    threadIdx = thread;
    report(what, checker->stopped_at[thread_rank()]);
}

void note_return() { checker->has_returned = true; }

void inspect_barrier() {
    for (unsigned warp = 0; warp < Block::instance().warp_count; warp++) {
        if (!checker->at_end[warp]) continue;
        threadIdx = index_of(warp * warpSize + first_lane(checker->at_end[warp]));
        report("divergent barrier: the thread went round a __syncthreads() that others of its block wait at",
               checker->barrier_address);
    }
    for (unsigned& site : checker->barrier_site) site = 0;
    settle_block();
}

void inspect_meeting(unsigned warp, const Fiber& lane, Lanes live) {
    if (lane.mask & checker->at_end[warp])
        blame(lane.index(), "the mask of a warp operation names lanes that went round it");
    if (live & ~lane.mask) settle_lanes(warp, live & lane.mask);
    else checker->last_meeting[warp] = tick();
}

// Runs `wait`, in which other threads run, for the thread that stopped at `site`.
template <class Wait> __attribute__((always_inline)) inline auto stopping(const void* site, Wait wait) {
    judge_suspect();
    unsigned rank = checker->rank;
    char* stack_top = checker->stack_top;
    checker->stopped_at[rank] = site;
    auto result = wait();
    checker->rank = rank;
    checker->stack_top = stack_top;
    checker->has_returned = false;
    restamp();
    return result;
}

// The lanes that a device runs in lockstep must be at the same barrier. Other warps need not be.
Tally Checked::synchronize(bool vote, unsigned site) {
    unsigned& theirs = checker->barrier_site[checker->rank / POLYGPU_DEVICE_WARP_SIZE];
    if (theirs && theirs != site + 1)
        report(warpSize == POLYGPU_DEVICE_WARP_SIZE
                   ? "divergent barrier: other lanes of the thread's warp wait at another __syncthreads()"
                   : "divergent barrier: other lanes of the thread's wave wait at another __syncthreads(). On "
                     "a device with 64 lanes, two warps of Dialect::Cuda share a wave and must reach the same one",
               POLYGPU_CALLER);
    theirs = site + 1;
    checker->barrier_address = POLYGPU_CALLER;
    return stopping(POLYGPU_CALLER, [=] { return Block::synchronize(vote); });
}

Word Checked::meet(Meeting meeting, Lanes mask, Word value, unsigned source) {
    return stopping(POLYGPU_CALLER, [=] { return Block::meet(meeting, mask, value, source); });
}

void Checked::pause(unsigned nanoseconds) {
    give_up_if_failed();
    stopping(POLYGPU_CALLER, [=] { return Block::pause(nanoseconds), true; });
    // It may have waited for another thread, as after a fence.
    settle_block();
}

__attribute__((always_inline)) inline void run_thread_of(unsigned rank, const char* arguments) {
    checker->rank = rank;
    checker->stack_top = (char*)__builtin_frame_address(0);
    checker->has_returned = false;
    restamp();
    checker->kernel->run_threads(arguments);
    judge_suspect();
    if (!checker->has_returned) checker->at_end[rank / warpSize] |= lane_bit(rank % warpSize);
}

static void run_thread(const char* arguments) { run_thread_of(thread_rank(), arguments); }

// Shuffles the first `count`. With `moves_all` it is Sattolo's shuffle, which leaves none in its place.
template <unsigned Size> void shuffle(unsigned char (&order)[Size], unsigned count, Word& state, bool moves_all) {
    for (unsigned at = 0; at < Size; at++) order[at] = at;
    for (unsigned at = count < Size ? count : Size; at-- > 1;) {
        state = state * 6364136223846793005 + 1442695040888963407;
        unsigned char &other = order[(state >> 33) % (at + !moves_all)], own = order[at];
        order[at] = other;
        other = own;
    }
}

static void run_block() {
    unsigned size = blockDim.x * blockDim.y * blockDim.z;
    checker->block_start = tick();
    settle_block();
    for (Lanes& lanes : checker->at_end) lanes = 0;
    const char* arguments = launch->arguments;
    for (unsigned warp = 0; warp * warpSize < size; warp++) {
        for (unsigned lane = 0, first = warp_at(warp) * warpSize; lane < warpSize; lane++) {
            unsigned rank = first + lane_at(lane);
            if (rank >= size) continue;
            threadIdx = index_of(rank);
            run_thread_of(rank, arguments);
            if (fiber) return finish_fibers();
        }
    }
}

__attribute__((noinline)) static void run_shuffled(Word count) {
    Check& check = *checker->check;
    for (; count && check.position < __atomic_load_n(check.failed_at, __ATOMIC_RELAXED); count--) {
        blockIdx = block_at(check.block);
        run_block();
        check.position++;
        check.block += check.step - (check.block >= check.blocks - check.step ? check.blocks : 0);
    }
}

static void set_up(Checker& state, Check& check) {
    state.check = &check;
    state.static_shared = {};
    if (check.variable_count) {
        const Variable &first = check.variables[0], &last = check.variables[check.variable_count - 1];
        // A cell stands for four aligned bytes.
        ptrdiff_t start = first.offset & ~ptrdiff_t(3);
        state.static_shared = {(char*)&threadIdx + start, size_t(last.offset - start) + last.bytes};
    }
    state.dynamic_shared = {(char*)launch->dynamic_shared, check.dynamic_bytes};
    state.static_cells = check.static_cells;
    state.dynamic_cells = check.dynamic_cells;
    state.suspect.address = nullptr;
    __builtin_memset(state.last_meeting, 0, sizeof state.last_meeting);
    __builtin_memset(state.barrier_site, 0, sizeof state.barrier_site);
    state.until_poll = Checker::accesses_between_polls;
    state.rank = 0;

    unsigned size = blockDim.x * blockDim.y * blockDim.z;
    Word random = check.seed;
    shuffle(state.warp_order, (size + warpSize - 1) / warpSize, random, check.moves_all);
    shuffle(state.lane_order, size, random, check.moves_all);
}

__attribute__((noinline)) static void run_blocks(const Launch* given, Word, Word count) {
    // The caller has its own use for the register.
    Checker* volatile callers_checker = checker;

    // The scheduler starts each thread through the checker.
    Kernel kernel = *given->kernel;
    Launch own = *given;
    kernel.run_threads = run_thread;
    own.kernel = &kernel;
    launch = &own;
    gridDim = own.grid;
    blockDim = own.block;

    Checker state;
    state.kernel = given->kernel;
    set_up(state, *(Check*)own.check);
    checker = &state;
    Exit exit;
    if (!libc::setjmp(&exit.buffer)) run_shuffled(count);
    checker = callers_checker;
}

}  // namespace __polygpu

extern "C" __attribute__((visibility("default"))) const __polygpu::Module __polygpu_module = {
    POLYGPU_ABI_VERSION, POLYGPU_DEVICE_WARP_SIZE, __polygpu::enter_image<__polygpu::run_blocks>};
