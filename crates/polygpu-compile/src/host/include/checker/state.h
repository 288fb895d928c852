// What the checker knows while it runs blocks, and how it gives up.

namespace __polygpu {

#define POLYGPU_HOT __attribute__((always_inline)) inline
#define POLYGPU_APART __attribute__((noinline)) inline
#define POLYGPU_CALLER __builtin_return_address(0)

struct Span {
    char* start;
    size_t bytes;

    bool holds(const void* address, size_t size) const {
        size_t offset = (size_t)address - (size_t)start;
        return offset < bytes && size <= bytes - offset;
    }
};

struct SpinLock {
    bool is_held;

    void lock() {
        while (__atomic_exchange_n(&is_held, true, __ATOMIC_ACQUIRE)) libc::sched_yield();
    }
    void unlock() { __atomic_store_n(&is_held, false, __ATOMIC_RELEASE); }
};

template <class T> POLYGPU_HOT T load(const T& from) { return __atomic_load_n(&from, __ATOMIC_ACQUIRE); }
template <class T> POLYGPU_HOT void store(T& to, T value) { __atomic_store_n(&to, value, __ATOMIC_RELEASE); }
template <class T> POLYGPU_HOT bool replace(T& to, T expected, T value) {
    return __atomic_compare_exchange_n(&to, &expected, value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}
inline Word later(Word one, Word other) { return one > other ? one : other; }
inline Word hash(Word value) { return value * 0x9e3779b97f4a7c15; }
// An address in a set of 64 bits. Such a set may hold more than was put into it.
inline Word bit_of(const void* address) { return Word(1) << (hash((size_t)address / 4) >> 58); }

// The structs below have the same layout for any size of warp, since all images share their memory.
constexpr unsigned max_warps = POLYGPU_MAX_THREADS / 32, max_lanes = 64;

// order.h explains these.
struct Knowledge { Word sequence, flags; };
struct Horizon { Word thread, warp, block; };
enum Scope { InBlock, InGrid };
struct Fences { Horizon in[2]; };
struct Released { Word until, sequence, flags; };

struct Thread {
    // The rest is of that block. See `own`.
    Word serial;
    Knowledge known;
    Fences fences;
    Released released;
    // Its last `volatile` store that no fence has followed.
    struct { char* address; size_t bytes; Word stamp; } unfenced;
    // Its last `volatile` read, unless it has stored since.
    const void *looked_at, *looked_from;
    // The words that it and another thread have stored the same value to.
    Word repeated;
    unsigned local_count;
};

// A read of memory that nothing has written.
struct Suspicion {
    Finding finding;
    // No byte of it is written. Otherwise it may be the copy of a struct with padding.
    bool is_whole;
    bool is_global;
};

// What a block has done to global memory.
struct Event {
    enum Type : unsigned { Store, Atomic, Unwritten } type;
    unsigned bytes;
    char* address;
    // For `Unwritten`, `before` is the site. For `Atomic` they are the result and the operand.
    Word before, after;
};

// A word of shared memory that one warp wrote and another read, between the same two barriers.
struct Contested {
    // Its `Cell`'s place and that of the barrier before, or zero.
    Word key;
    unsigned writing_warp;
};

// What a block is suspected of, and what it takes to run it again.
struct Case {
    static constexpr unsigned capacity = 8;
    Word position, block;
    // Blocks with the same key have read as often at the same sites.
    Word key;
    bool is_repeatable;
    unsigned count;
    Suspicion suspicions[capacity];
    // The first race of a read in shared memory, if `contested_count` is not zero.
    Finding race;
    unsigned contested_count;
    // A hash table.
    static constexpr unsigned contested_capacity = 1 << 12;
    Contested* contested;
    bool prints;
    Event* journal;
    size_t events;
};

// What the threads that run one launch share.
struct Grid {
    static constexpr unsigned case_capacity = 16;
    struct Member { Checker* checker; Member* next; } *members;
    SpinLock lock;
    // order.h
    Word sequence;
    Knowledge* flags;
    struct Releases* releases;
    // trials.h
    unsigned case_count;
    Case cases[case_capacity];
};

// What the checker knows of the running block. It starts as zeros.
struct BlockState {
    // order.h
    Word start, last_barrier, clock, barriers;
    // Fences, atomics or `volatile` have been used.
    bool uses_flags;
    // Some thread has seen a release.
    bool follows_others;
    bool has_spun;
    // A bit for each warp that has had a meeting of only some of its lanes.
    unsigned split_warps;
    Word last_meeting[max_warps];
    // A word that was stored as `Use::Published`.
    const char* published;

    // shadow.h: the range of the static shared variables that it has used.
    const Variable *first_used, *last_used;

    // threads.h
    Word at_end[max_warps];
    unsigned barrier_site[max_warps];
};

// The same, but cleared only once the block `uses_flags`.
struct BlockFlags {
    // What the last barrier has given to all threads, and what the next will.
    Knowledge known, next_known;
    Fences fences;
    bool has_fenced[2];
    Released released;
    struct { Knowledge known; Fences fences; bool has_fenced[2]; } warps[max_warps];
};

// The region that an instruction used last, in the form that is quickest to test.
struct Recent {
    static constexpr size_t max_size = 4096;
    size_t start, end;
    Word** chunks;
    // The region, unless all of it is written.
    const Region* fresh;

    bool holds(const void* address, size_t size) const {
        return __builtin_expect((size_t)address >= start, 1) && __builtin_expect((size_t)address <= end - size, 1);
    }
};

struct Checker {
    static constexpr unsigned recent_count = 128, accesses_between_polls = 1 << 26;
    static constexpr unsigned local_capacity = 16, journal_capacity = 1 << 17;

    // The running thread.
    Word stamp;
    unsigned rank;
    bool has_returned;  // early from some function, since it last waited
    unsigned looks;     // at flags, since it last waited
    char* stack_top;
    // The time of its warp's last meeting.
    Word warp_met;
    // The flag that it has just read, by `volatile`.
    const char* polled;
    // The word of its last atomic, if that was a load.
    const void* loaded;
    // The last index that was outside its dimension of an array, until the next access to the stack.
    ptrdiff_t stray_index;
    // The store to global memory that it may not have made yet. Other checkers read these.
    const char *storing, *storing_end;
    // A store that races unless it leaves the bytes that `raced` has a bit for as they were.
    struct { char* address; unsigned raced; char before[16]; Word other; Use use; const void* site; } suspect;

    // The launch.
    Check* check;
    const Kernel* kernel;
    const Grid* grid;
    // The stamps of a block are less than this apart.
    Word block_span;
    bool is_large;
    Span static_shared, dynamic_shared;
    Cell *static_cells, *dynamic_cells;
    unsigned until_poll;
    unsigned char warp_order[max_warps], lane_order[max_lanes];

    // Counts the blocks that this thread of the system has run.
    Word serial;
    // The `Cell::state` that needs no care.
    Word usual_state;
    BlockState block;
    const void* barrier_address;
    Event* journal_end;
    const struct Trial* trial;
    unsigned trial_yields;
    const Event* replayed;
    // What a trial has changed for one read.
    struct { char* address; size_t bytes; char before[16]; } lent;

    // For loads and for stores.
    Recent recent[2][recent_count];
    Case suspected;
    BlockFlags flags;
    const void* stopped_at[POLYGPU_MAX_THREADS];
    Word paths[POLYGPU_MAX_THREADS];
    Thread threads[POLYGPU_MAX_THREADS];
    Finding::Local locals[POLYGPU_MAX_THREADS][local_capacity];
    // For each thread and each lane of its warp, the time up to which meetings of only some lanes have
    // put that lane's work before the thread's, directly or through others.
    Word heard[POLYGPU_MAX_THREADS][max_lanes];
    Contested contested[Case::contested_capacity];
    Event journal[journal_capacity];
};

static_assert(sizeof(Checker) <= POLYGPU_CHECKER_BYTES && sizeof(Grid) <= POLYGPU_GRID_BYTES);

POLYGPU_PINNED(Checker* checker, "r14");

// Few threads need one, so it is cleared when it is first asked for.
inline Thread& thread_at(unsigned rank) {
    Thread& thread = checker->threads[rank];
    if (thread.serial != checker->serial) thread = {checker->serial};
    return thread;
}
inline Thread& own() { return thread_at(checker->rank); }
inline unsigned own_warp() { return checker->rank / warpSize; }

POLYGPU_HOT bool is_on_stack(const void* address) {
    char here;
    return (size_t)address - (size_t)&here < (size_t)checker->stack_top - (size_t)&here;
}

inline bool is_shared(const void* address) {
    return checker->static_shared.holds(address, 1) || checker->dynamic_shared.holds(address, 1);
}

inline Finding describe(Kind kind, const void* site, const void* address, size_t bytes) {
    Finding finding = {kind, blockIdx, threadIdx};
    finding.address = address, finding.bytes = bytes, finding.return_address = site;
    finding.thread_index = &threadIdx, finding.dynamic_shared = checker->dynamic_shared.start;
    return finding;
}

[[noreturn]] __attribute__((cold)) POLYGPU_APART void report(const Finding& finding) {
    // A race that has not been judged yet is the likely cause.
    checker->check->finding = checker->suspected.contested_count ? checker->suspected.race : finding;
    abandon();
}

[[noreturn]] __attribute__((cold)) POLYGPU_APART void report(Kind kind, const void* site, const void* address, size_t bytes) {
    report(describe(kind, site, address, bytes));
}

[[noreturn]] __attribute__((cold)) POLYGPU_APART void report(const char* statement, const void* site) {
    Finding finding = describe(Kind::Stated, site, nullptr, 0);
    finding.statement = statement;
    report(finding);
}

void fault(const char* what, const char*, unsigned) { report(what, POLYGPU_CALLER); }

[[noreturn]] inline void out_of_memory() { report("checked mode has no memory left for its records", nullptr); }

// Zeros that last as long as the launch, or null.
template <class T> T* try_take(size_t count) { return (T*)checker->check->take(checker->check->arena, count * sizeof(T)); }

// The `table` of the launch, which whoever needs it first makes.
template <class T> T* made(T*& table, size_t count) {
    if (T* known = load(table)) return known;
    T* fresh = try_take<T>(count);
    if (!fresh) out_of_memory();
    return replace(table, (T*)nullptr, fresh) ? fresh : load(table);
}

}  // namespace __polygpu
