// The functions that the sanitizers call, and the C library's as kernels get them.
//
// A kernel may use shared memory, its own thread's stack, what it has from `malloc`, signals, and the
// regions that the library lists: the launch's buffers and the image.

namespace __polygpu {

// After so many accesses, the thread may be in a loop that waits for another block.
inline void poll() {
    checker->until_poll = Checker::accesses_between_polls;
    if (checker->trial) abandon();
    store(checker->storing_end, (const char*)nullptr);
    give_up_if_failed();
}

POLYGPU_HOT Recent& recent(bool for_writing, const void* site) {
    return checker->recent[for_writing][(size_t)site / 8 % Checker::recent_count];
}

inline void remember(const Region& region, bool for_writing, const void* site) {
    if (!region.start || (checker->trial && for_writing)) return;
    Recent& known = recent(for_writing, site) = {(size_t)region.start, (size_t)region.start + region.bytes};
    if (!checker->trial) known.chunks = region.chunks, known.fresh = region.fresh_end ? &region : nullptr;
}

POLYGPU_HOT void announce_store(const void* address, size_t size) {
    store(checker->storing, (const char*)address), store(checker->storing_end, (const char*)address + size);
}

[[noreturn]] inline void report_overrun(const void* address, Finding::Local local, const void* site) {
    Finding finding = describe(Kind::Overrun, site, address, 0);
    finding.local = local;
    report(finding);
}

// An index may leave its row and stay in the array, or only go into an address. It is a bug if an
// access follows that is so many elements from the start of an array, and outside it.
POLYGPU_APART void judge_index(const void* address, size_t size, const void* site) {
    const char* start = (const char*)address - checker->stray_index * ptrdiff_t(size);
    checker->stray_index = 0;
    Finding::Local local = local_near(start);
    if (local.start == start && local.bytes > size && !Span{(char*)start, local.bytes}.holds(address, size))
        report_overrun(address, local, site);
}

POLYGPU_HOT void use_stack(const void* address, size_t size, bool is_write, const void* site) {
    if (__builtin_expect(checker->stray_index, 0)) return judge_index(address, size, site);
    if (!is_write) read_local(address, size, site);
}

POLYGPU_APART void use_shared(char* address, size_t size, Use use, const void* site) {
    take_back_value();
    bool is_memory = true;
    if (checker->static_shared.holds(address, 1)) {
        const Variable* variable = variable_at(address, size);
        if (!variable) report(writes(use) ? Kind::Write : Kind::Read, site, address, size);
        auto& block = checker->block;
        if (!block.first_used || variable < block.first_used) block.first_used = variable;
        if (variable > block.last_used) block.last_used = variable;
        is_memory = is_real(*variable);
    }
    bool is_written = true;
    each_word(address, size, [&](char* word, unsigned bytes) {
        Cell& cell = cell_of(word);
        if (!cell.is_current() || !is_memory) {
            cell.state = checker->serial << 8 | (is_memory ? 0 : bytes_mask);
            cell.slots[0] = cell.slots[1] = cell.slots[2] = 0;
        }
        is_written &= !(bytes & ~cell.state);
        if (is_memory) note_shared(cell, word, stamp_for(use, bytes), site);
    });
    if (!is_written && !writes(use)) read_unwritten_shared(address, size, site);
    if (checker->trial && checker->trial->is_for_races && !writes(use)) lend_value(address, size);
}

inline void use_global(const Region& region, char* address, size_t size, Use use, const void* site) {
    if (writes(use) && !is_atomic(use) && use != Use::Published) announce_store(address, size), journal_store(address, size);
    if (checker->trial) return;
    if (region.chunks)
        each_word(address, size, [&](char* word, unsigned bytes) { note_global(region.chunks, word, stamp_for(use, bytes), site); });
    if (is_written(region, address, size)) return;
    writes(use) ? mark_written(region, address, size) : read_unwritten_global(region, address, size, site);
}

POLYGPU_APART void use_slowly(const void* address, size_t size, Use use, const void* site) {
    if (!checker->until_poll || !--checker->until_poll) poll();
    if (!size) return;
    if (is_on_stack(address)) return use_stack(address, size, writes(use), site);
    if (writes(use)) judge_suspect();
    if (checker->static_shared.holds(address, 1) || checker->dynamic_shared.holds(address, size))
        return use_shared((char*)address, size, use, site);
    if (const Region* region = region_at(address, size, writes(use)))
        return remember(*region, writes(use), site), use_global(*region, (char*)address, size, use, site);
    // The built-in variables, and what the built-in functions read.
    const Span built_in[] = {{(char*)&threadIdx, sizeof threadIdx}, {(char*)&blockIdx, sizeof blockIdx},
                             {(char*)&blockDim, sizeof blockDim},   {(char*)&gridDim, sizeof gridDim},
                             {(char*)&launch, sizeof launch},       {(char*)launch, sizeof *launch}};
    for (Span span : built_in)
        if (!writes(use) && span.holds(address, size)) return remember({span.start, span.bytes}, false, site);
    if (address && address == launch->grid_barrier) return;
    if (!checker->check->is_allocated(address, size)) report(writes(use) ? Kind::Write : Kind::Read, site, address, size);
    note_unrepeatable();
}

// A plain access to the region that the instruction used last.
template <bool Writes> POLYGPU_HOT bool use_recent(const Recent& known, const void* address, size_t size) {
    if (__builtin_expect(!--checker->until_poll, 0)) return false;
    bool needs_mark = known.fresh && !is_written(*known.fresh, address, size);
    if (!Writes) return !needs_mark && (!known.chunks || use_global_quickly<false>(known.chunks, address, size));
    announce_store(address, size);
    if (!use_global_quickly<true>(known.chunks, address, size)) return false;
    journal_store(address, size);
    if (needs_mark) mark_written(*known.fresh, address, size);
    return true;
}

// Each kind of memory has a function of its own, so that the others pay nothing for its registers.
// A `Size` of zero stands for any.
template <bool Writes, size_t Size> POLYGPU_APART void use_region(const void* address, size_t size, const void* site) {
    if (!use_recent<Writes>(recent(Writes, site), address, Size ? Size : size))
        use_slowly(address, size, Writes ? Use::Write : Use::Read, site);
}

template <bool Writes, size_t Size>
POLYGPU_APART void use_cells(const void* address, size_t size, const void* site, Cell* cells, size_t offset) {
    if (!use_shared_quickly<Writes>(cells, offset, Size ? Size : size)) use_slowly(address, size, Writes ? Use::Write : Use::Read, site);
}

template <bool Writes, size_t Size> POLYGPU_HOT void use(const void* address, size_t size, const void* site) {
    if (size_t offset = (size_t)address - (size_t)checker->static_shared.start; offset < checker->static_shared.bytes) {
        if (Size || checker->static_shared.holds(address, size))
            return use_cells<Writes, Size>(address, size, site, checker->static_cells, offset);
    } else if (const Recent& known = recent(Writes, site); size <= Recent::max_size && known.holds(address, size)) {
        // The shuffled order of the warps hides from the CPU what the next block will use.
        __builtin_prefetch((const char*)address + 4096, Writes);
        if (Writes || known.chunks || known.fresh) return use_region<Writes, Size>(address, size, site);
        if (__builtin_expect(--checker->until_poll, 1)) return;
    } else if (checker->dynamic_shared.holds(address, size)) {
        return use_cells<Writes, Size>(address, size, site, checker->dynamic_cells, (char*)address - checker->dynamic_shared.start);
    } else if (is_on_stack(address)) {
        return use_stack(address, size, Writes, site);
    }
    use_slowly(address, size, Writes ? Use::Write : Use::Read, site);
}

template <bool Writes, size_t Size, size_t Alignment> POLYGPU_HOT void use_aligned(const void* address, const void* site) {
    if ((size_t)address % Alignment && !is_on_stack(address)) report(Kind::Misaligned, site, address, Alignment);
    use<Writes, Size>(address, Size, site);
}

// For a result that the C library is about to store.
template <class T> inline T* written(T* address, const void* site) {
    use_aligned<true, sizeof(T), sizeof(T)>(address, site);
    return address;
}

// A value that is thrown away may be anything. If it came from unwritten memory, a trial decides.
inline void report_arithmetic(const char* statement, const void* site) {
    if (!checker->trial && !checker->suspected.count) report(statement, site);
}

// What the undefined-behaviour sanitizer knows of a pointer's type.
struct TypeCheck {
    const char* file;
    unsigned line, column;
    const void* type;
    unsigned char log_alignment;
};

extern "C" {

#define POLYGPU_ACCESS(prefix, size, alignment)                                               \
    void prefix##read##size(void* address) { use_aligned<false, size, alignment>(address, POLYGPU_CALLER); } \
    void prefix##write##size(void* address) { use_aligned<true, size, alignment>(address, POLYGPU_CALLER); }
#ifdef __clang__
// clang leaves the alignment of a struct's assignment unchecked, but calls these only for a type
// that has this much.
POLYGPU_ACCESS(__tsan_, 2, 2) POLYGPU_ACCESS(__tsan_, 4, 4) POLYGPU_ACCESS(__tsan_, 8, 8) POLYGPU_ACCESS(__tsan_, 16, 8)
#define POLYGPU_ANY_ALIGNMENT(size) POLYGPU_ACCESS(__tsan_unaligned_, size, 1)
#else
#define POLYGPU_ANY_ALIGNMENT(size) POLYGPU_ACCESS(__tsan_, size, 1)
#endif
POLYGPU_ACCESS(__tsan_, 1, 1)
POLYGPU_ANY_ALIGNMENT(2) POLYGPU_ANY_ALIGNMENT(4) POLYGPU_ANY_ALIGNMENT(8) POLYGPU_ANY_ALIGNMENT(16)
// A struct that is copied as a whole.
void __tsan_read_range(void* address, size_t size) { use<false, 0>(address, size, POLYGPU_CALLER); }
void __tsan_write_range(void* address, size_t size) { use<true, 0>(address, size, POLYGPU_CALLER); }
void __tsan_vptr_read(void* address) { use_slowly(address, sizeof address, Use::Read, POLYGPU_CALLER); }
void __tsan_vptr_update(void* address, void*) { use_slowly(address, sizeof address, Use::Write, POLYGPU_CALLER); }

void* __tsan_memmove(void* to, const void* from, size_t size) {
    use_slowly(from, size, Use::Read, POLYGPU_CALLER);
    use_slowly(to, size, Use::Write, POLYGPU_CALLER);
    return __builtin_memmove(to, from, size);
}
void* __tsan_memcpy(void*, const void*, size_t) __attribute__((alias("__tsan_memmove")));
void* __tsan_memset(void* to, int value, size_t size) {
    use_slowly(to, size, Use::Write, POLYGPU_CALLER);
    return __builtin_memset(to, value, size);
}

#define POLYGPU_MATHS(T, f)                                                                   \
    T __polygpu_frexp##f(T x, int* power) { return __builtin_frexp##f(x, written(power, POLYGPU_CALLER)); } \
    T __polygpu_modf##f(T x, T* whole) { return __builtin_modf##f(x, written(whole, POLYGPU_CALLER)); } \
    T __polygpu_remquo##f(T x, T y, int* bits) { return __builtin_remquo##f(x, y, written(bits, POLYGPU_CALLER)); } \
    void __polygpu_sincos##f(T x, T* sine, T* cosine) {                                       \
        *written(sine, POLYGPU_CALLER) = __builtin_sin##f(x);                                 \
        *written(cosine, POLYGPU_CALLER) = __builtin_cos##f(x);                               \
    }
POLYGPU_MATHS(double, ) POLYGPU_MATHS(float, f)

void* __polygpu_malloc(size_t size) { return note_unrepeatable(), checker->check->allocate(size); }
void __polygpu_free(void* address) {
    note_unrepeatable();
    if (address && !checker->check->release(address))
        report("free() was given a pointer that is not from malloc(), or was freed before", POLYGPU_CALLER);
}

int __polygpu_vdprintf(int file, const char* format, __builtin_va_list arguments) {
    checker->suspected.prints = true;
    return checker->trial ? 0 : libc::vdprintf(file, format, arguments);
}

void __tsan_init() {}
void __tsan_func_exit() {}
void __tsan_func_entry(void*) {
    // The margin is for the next frame, and for the C library.
    char here;
    if ((size_t)checker->stack_top - (size_t)&here > POLYGPU_STACK_BYTES - (16 << 10))
        report("the thread's stack has overflowed", POLYGPU_CALLER);
}

// The access is misaligned, or outside the variable that its address was computed from.
void __ubsan_handle_type_mismatch_v1(void* data, void* address) {
    size_t alignment = size_t(1) << ((TypeCheck*)data)->log_alignment;
    // Below its own frame, the thread's stack may still be within reach of an index.
    bool is_local = (size_t)checker->stack_top + 4096 - (size_t)address < POLYGPU_STACK_BYTES;
    if ((size_t)address % alignment) {
        // A GPU keeps a local array in registers, where it has no alignment to get wrong.
        if (is_local) return;
        report(Kind::Misaligned, POLYGPU_CALLER, address, alignment);
    }
    // An access to no known memory is put into better words when it is made.
    bool is_known = is_shared(address) ? variable_at((char*)address, 1) != nullptr : region_at(address, 1, false) != nullptr;
    if (is_local || is_known) report_overrun(address, is_local ? local_near(address) : Finding::Local{}, POLYGPU_CALLER);
}

// The check above lets a negative index pass, and in clang any that is not a constant.
void __ubsan_handle_out_of_bounds(void*, void* index) { checker->stray_index = int((size_t)index); }

void __ubsan_handle_shift_out_of_bounds(void*, void*, void*) {
    report_arithmetic("a shift is by a negative count, or by the width of its type or more. NVIDIA's cards shift all "
                      "bits out, where AMD's and the CPU use the count's low bits", POLYGPU_CALLER);
}

void __ubsan_handle_float_cast_overflow(void*, void*) {
    report_arithmetic("a float was converted to an integer that cannot hold it. A GPU saturates, and this CPU's compiler "
                      "does so only for a cast such as `(int)x` and for `__float2int_rz`", POLYGPU_CALLER);
}

void __ubsan_handle_divrem_overflow(void*, void*, void* divisor) {
    report(divisor ? "an integer division overflowed" : "an integer was divided by zero", POLYGPU_CALLER);
}

// These come with the check of a division's overflow. On a GPU they wrap, and kernels rely on that.
void __ubsan_handle_add_overflow(void*, void*, void*) {}
void __ubsan_handle_sub_overflow(void*, void*, void*) {}
void __ubsan_handle_mul_overflow(void*, void*, void*) {}
void __ubsan_handle_negate_overflow(void*, void*) {}

void __ubsan_handle_missing_return(void*) { report("a function ended without returning its value", POLYGPU_CALLER); }

}  // extern "C"

}  // namespace __polygpu
