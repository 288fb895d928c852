// What the checker knows while it runs blocks, and how it gives up.
//
// The checker is linked into each checked image. The kernels there are compiled with the thread and
// the undefined-behaviour sanitizers, and the checker takes the place of those sanitizers' libraries:
// the compiler calls it before each load and store. On a finding it fills in `Check::finding` and
// jumps back to the library, which puts it into words. format/host/check.rs declares the same structs.

namespace __polygpu {

struct Region {
    char* start;
    size_t bytes;
    bool is_writable;
};

// A thread-local variable of the kernels' unit.
struct Variable {
    ptrdiff_t offset;  // from `threadIdx`
    size_t bytes;
    bool is_shared;  // and not one that the compiler made
};

// What was last done to four bytes of shared memory. See shared.h.
struct Cell { Word write, read; };

enum class Kind : unsigned { None, Stated, Read, Write, Misaligned, ReadAfterWrite, WriteAfterRead };

struct Finding {
    Kind kind;
    uint3 block, thread;
    unsigned other_rank;
    const char* statement;
    const void* address;
    size_t bytes;
    const void* return_address;
    const void* thread_index;
};

struct Check {
    const Region* regions;
    size_t region_count;
    const Variable* variables;  // by offset
    size_t variable_count;
    size_t dynamic_bytes;
    Cell *dynamic_cells, *static_cells;
    Word clock, seed;
    bool moves_all;
    // The block at `position` of the shuffled order has the linear index `block`. The next has
    // `block + step`, modulo `blocks`.
    Word position, block, step, blocks;
    // The least position of a block that has had a finding.
    const Word* failed_at;
    void* (*allocate)(size_t);
    bool (*release)(void*);
    bool (*is_allocated)(const void*, size_t);
    Finding finding;
};

struct Span {
    char* start;
    size_t bytes;

    bool holds(const void* address, size_t size) const {
        size_t offset = (size_t)address - (size_t)start;
        return offset < bytes && size <= bytes - offset;
    }
};

// A span, in the form that is quickest to test for an access of up to `max_size`. It starts empty.
struct Bounds {
    static constexpr size_t max_size = 4096;
    size_t start = ~size_t(0), end = max_size;

    bool holds(const void* address, size_t size) const {
        return __builtin_expect((size_t)address >= start, 1) && __builtin_expect((size_t)address <= end - size, 1);
    }
};

struct Checker {
    static constexpr unsigned warp_capacity = POLYGPU_MAX_THREADS / warpSize;
    static constexpr unsigned recent_count = 64, accesses_between_polls = 1 << 26;

    Check* check;
    const Kernel* kernel;

    // The running thread.
    unsigned rank;
    char* stack_top;
    Word stamp;
    bool has_returned;  // early from some function, since it last waited

    // shared.h
    Span static_shared, dynamic_shared;
    Cell *static_cells, *dynamic_cells;
    Word block_start, last_barrier, settled;
    Word last_meeting[warp_capacity];
    struct { const char* address; size_t bytes; char before[16]; Word read; const void* site; } suspect;

    // hooks.h: the region that each instruction used last, for loads and for stores.
    Bounds recent[2][recent_count];
    unsigned until_poll;

    // threads.h
    unsigned char warp_order[warp_capacity], lane_order[warpSize];
    Lanes at_end[warp_capacity];
    unsigned barrier_site[POLYGPU_MAX_THREADS / POLYGPU_DEVICE_WARP_SIZE];
    const void* barrier_address;
    const void* stopped_at[POLYGPU_MAX_THREADS];
};

POLYGPU_PINNED(Checker* checker, "r14");

[[noreturn]] __attribute__((cold, noinline)) inline void
report(Kind kind, const void* site, const void* address, size_t bytes, const char* statement = nullptr,
       unsigned other_rank = 0) {
    checker->check->finding = {kind,    blockIdx, threadIdx, other_rank, statement,
                               address, bytes,    site,      &threadIdx};
    abandon();
}

[[noreturn]] inline void report(const char* statement, const void* site) {
    report(Kind::Stated, site, nullptr, 0, statement);
}

#define POLYGPU_CALLER __builtin_return_address(0)

void fault(const char* what, const char*, unsigned) { report(what, POLYGPU_CALLER); }

}  // namespace __polygpu
