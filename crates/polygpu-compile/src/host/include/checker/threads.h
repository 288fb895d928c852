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
        if (!checker->block.at_end[warp]) continue;
        threadIdx = index_of(warp * warpSize + first_lane(checker->block.at_end[warp]));
        report("divergent barrier: the thread went round a __syncthreads() that others of its block wait at",
               checker->barrier_address);
    }
    for (unsigned& site : checker->block.barrier_site) site = 0;
    settle_block();
}

void inspect_meeting(unsigned warp, const Fiber& lane, Lanes live) {
    if (lane.mask & checker->block.at_end[warp])
        blame(lane.index(), "the mask of a warp operation names lanes that went round it");
    const Word* paths = checker->paths + warp * warpSize;
    for (Lanes rest = live & lane.mask; rest; rest &= rest - 1)
        if (paths[first_lane(rest)] != paths[lane.lane])
            blame(lane.index(), "a warp operation pairs up with one in another branch, which other lanes of its mask wait at. "
                                "That works only on NVIDIA's cards, since AMD's run the branches one after the other");
    settle_lanes(warp, live & lane.mask, !(live & ~lane.mask));
}

// Tells apart the places that call the checker, and the calls that led there. The kernels are
// compiled so that no call is copied or merged with another.
POLYGPU_HOT Word path_to(const void* site, const void* frame) {
    Word path = (size_t)site;
#if defined(__x86_64__) || defined(__aarch64__)
    // Each frame starts with the one before, and with its return address.
    for (auto at = *(char* const* const*)frame; is_on_stack(at) && is_on_stack(at[0]); at = (char* const*)at[0])
        path = hash(path) + (size_t)at[1];
#endif
    return path;
}

// The running thread stops, for now or for good.
POLYGPU_HOT void leave_thread() {
    take_back_value();
    judge_suspect();
    store(checker->storing_end, (const char*)nullptr);
}

POLYGPU_HOT void enter_thread(unsigned rank, char* stack_top) {
    checker->rank = rank;
    checker->stack_top = stack_top;
    checker->has_returned = false;
    checker->looks = checker->stray_index = 0;
    checker->polled = nullptr;
    restamp();
}

// Runs `wait`, in which other threads run, for the thread that stopped at `site`.
template <class Wait> POLYGPU_HOT auto stopping(const void* site, Wait wait) {
    leave_thread();
    unsigned rank = checker->rank;
    char* stack_top = checker->stack_top;
    checker->stopped_at[rank] = site;
    auto result = wait();
    enter_thread(rank, stack_top);
    return result;
}

// The lanes that a device runs in lockstep must be at the same barrier. Other warps need not be.
Tally Checked::synchronize(bool vote, unsigned site) {
    unsigned& theirs = checker->block.barrier_site[checker->rank / POLYGPU_DEVICE_WARP_SIZE];
    if (theirs && theirs != site + 1)
        report(warpSize == POLYGPU_DEVICE_WARP_SIZE
                   ? "divergent barrier: other lanes of the thread's warp wait at another __syncthreads()"
                   : "divergent barrier: other lanes of the thread's wave wait at another __syncthreads(). On "
                     "a device with 64 lanes, two warps of Dialect::Cuda share a wave and must reach the same one",
               POLYGPU_CALLER);
    theirs = site + 1;
    checker->barrier_address = POLYGPU_CALLER;
    share_knowledge(true);
    return stopping(POLYGPU_CALLER, [=] { return Block::synchronize(vote); });
}

Word Checked::meet(Meeting meeting, Lanes mask, Word value, unsigned source) {
    Word path = checker->paths[checker->rank] = path_to(POLYGPU_CALLER, __builtin_frame_address(0));
    if (meeting == Meeting::Active) value = value << 32 | hash(path) >> 32;
    else share_knowledge(false);
    return stopping(POLYGPU_CALLER, [=] { return Block::meet(meeting, mask, value, source); });
}

// Lets the other threads run, since this one may be waiting for them.
POLYGPU_APART void pause(unsigned nanoseconds, const void* site) {
    // What a trial waits for may have been and gone.
    constexpr unsigned yields_in_a_trial = 1 << 14;
    if (checker->trial && ++checker->trial_yields > yields_in_a_trial) abandon();
    give_up_if_failed();
    acquire_polled();
    checker->block.has_spun = true;
    bool has_returned = checker->has_returned;
    stopping(site, [=] { return Block::pause(checker->trial ? 0 : nanoseconds), true; });
    checker->has_returned = has_returned;
}

void Checked::pause(unsigned nanoseconds) { __polygpu::pause(nanoseconds, POLYGPU_CALLER); }

POLYGPU_HOT void run_thread_of(unsigned rank, const char* arguments) {
    enter_thread(rank, (char*)__builtin_frame_address(0));
    checker->kernel->run_threads(arguments);
    leave_thread();
    if (!checker->has_returned) checker->block.at_end[rank / warpSize] |= Word(1) << rank % warpSize;
}

static void run_thread(const char* arguments) { run_thread_of(thread_rank(), arguments); }

// Shuffles the first `count`. With `moves_all` it is Sattolo's shuffle, which leaves none in its place.
inline void shuffle(unsigned char* order, unsigned size, unsigned count, Word& state, bool moves_all) {
    for (unsigned at = 0; at < size; at++) order[at] = at;
    for (unsigned at = count < size ? count : size; at-- > 1;) {
        state = state * 6364136223846793005 + 1442695040888963407;
        unsigned char &other = order[(state >> 33) % (at + !moves_all)], own = order[at];
        order[at] = other;
        other = own;
    }
}

static void begin_block(Word index) {
    blockIdx = block_at(index);
    checker->check->block = index;
    checker->usual_state = ++checker->serial << 8 | bytes_mask;
    // A trial for races has to see each access.
    if (checker->trial && checker->trial->is_for_races) checker->usual_state = ~Word(0);
    checker->block = {};
    store(checker->block.start, index * checker->block_span);
    checker->block.clock = checker->block.start;
    settle_block();
    checker->suspect.raced = 0;
    checker->loaded = nullptr;
    checker->lent.bytes = 0;
    checker->suspected.count = checker->suspected.contested_count = checker->suspected.key = 0;
    checker->suspected.prints = false;
    checker->suspected.is_repeatable = true;
    __builtin_memset(checker->dynamic_shared.start, poison, checker->dynamic_shared.bytes);
}

// Also for a block that was abandoned.
static void end_block() {
    store(checker->storing_end, (const char*)nullptr);
    if (checker->block.first_used) poison_variables(checker->block.first_used, checker->block.last_used + 1);
    checker->block.first_used = nullptr;
}

__attribute__((noinline)) static void run_threads() {
    const char* arguments = launch->arguments;
    unsigned width = blockDim.x, size = width * blockDim.y * blockDim.z;
    // The compiler would look the thread-local up again for each thread.
    uint3* index = &threadIdx;
    __asm__("" : "+r"(index));
    for (unsigned warp = 0; warp * warpSize < size; warp++) {
        for (unsigned lane = 0, first = warp_at(warp) * warpSize; lane < warpSize; lane++) {
            unsigned rank = first + lane_at(lane);
            if (rank >= size) continue;
            *index = rank < width ? uint3{rank, 0, 0} : index_of(rank);
            run_thread_of(rank, arguments);
            if (fiber) return finish_fibers();
        }
    }
}

}  // namespace __polygpu
