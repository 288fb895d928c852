// The checker, and what it and the library agree on. format/host/check.rs declares the same structs.
//
// The checker is linked into each checked image. The kernels there are compiled with the thread and
// the undefined-behaviour sanitizers, and the checker takes the place of those sanitizers' libraries:
// the compiler calls it at each load and store. On a finding it fills in `Check::finding` and jumps
// back to the library, which puts it into words.
//
// state.h      what it knows of the running block
// order.h      whether an earlier access is in order with the running thread
// races.h      which accesses race
// shadow.h     where it keeps the accesses to each word of shared and global memory
// unwritten.h  reads of memory that nothing has written
// hooks.h      the functions that the compiler calls
// threads.h    running a block, and the rules of barriers and warp operations
// atomics.h    the functions for atomics, fences and `volatile`
// trials.h     running a block again, to see whether a suspect read changes its results
// entry.h      what the library calls

namespace __polygpu {

// Memory that the kernel may use. Both tables are indexed by the whole address.
struct Region {
    char* start;
    size_t bytes;
    bool is_writable;
    // The shadow of each chunk, or null. The table is null if nothing can write to the region.
    Word** chunks;
    // A bit for each byte before `fresh_end`, which is set once something has written the byte.
    unsigned char* written;
    const char* fresh_end;
};

// A thread-local variable of the kernels' unit.
struct Variable {
    ptrdiff_t offset;  // from `threadIdx`
    size_t bytes;
    bool is_shared;  // and not one that the compiler made
};

enum class Kind : unsigned { None, Stated, Read, Write, Misaligned, Overrun, Unwritten, Race };

// How a thread uses memory. races.h says which kinds conflict.
enum class Use : unsigned { Read, VolatileRead, Write, VolatileWrite, Published, Flag, Exchange, Accumulate };

struct Finding {
    Kind kind;
    uint3 block, thread;
    // In a race: the other thread, and what each of the two did.
    unsigned other_rank;
    Word other_block;
    Use use, other_use;
    const char* statement;
    const void* address;
    size_t bytes;
    // The thread's variable that `address` is in or beside.
    struct Local { const char *name, *start; size_t bytes; } local;
    const void* return_address;
    const void *thread_index, *dynamic_shared;
};

struct Check {
    const Region* regions;
    size_t region_count;
    const Variable* variables;  // by offset
    size_t variable_count;
    size_t dynamic_bytes;
    // Memory that is zero at first: that of the calling thread, of the launch, and of the process.
    struct Checker* checker;
    struct Cell *dynamic_cells, *static_cells;
    struct Grid* grid;
    struct Overflow* overflows;
    Word seed;
    bool moves_all;
    // The call is to run the trials, and no blocks. The checker says whether it `needs_trials`.
    bool runs_trials, needs_trials;
    // The block at `position` of the shuffled order has the linear index `block`. The next has
    // `block + step`, modulo `blocks`.
    Word position, block, step, blocks;
    // The least position of a block that has had a finding.
    const Word* failed_at;
    // Gives zeros that last as long as the launch, or null.
    const void* arena;
    void* (*take)(const void* arena, size_t bytes);
    void* (*allocate)(size_t);
    bool (*release)(void*);
    bool (*is_allocated)(const void*, size_t);
    Finding finding;
};

}  // namespace __polygpu
