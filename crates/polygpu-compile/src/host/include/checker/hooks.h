// The functions that the sanitizers call, and the C library's as kernels get them.
//
// A kernel may use shared memory, its own thread's stack, what it has from `malloc`, signals, and the
// regions that the library lists: the launch's buffers and the image.

namespace __polygpu {

__attribute__((always_inline)) inline bool is_on_stack(const void* address) {
    char here;
    return (size_t)address - (size_t)&here < (size_t)checker->stack_top - (size_t)&here;
}

// After so many accesses, the thread may be in a loop that waits for another block.
inline void poll() {
    checker->until_poll = Checker::accesses_between_polls;
    give_up_if_failed();
}

inline Bounds& recent(bool writes, const void* site) {
    return checker->recent[writes][(size_t)site / 8 % Checker::recent_count];
}

inline void remember(Span span, bool writes, const void* site) {
    if (span.start) recent(writes, site) = {(size_t)span.start, (size_t)span.start + span.bytes};
}

__attribute__((noinline)) inline void use_slowly(const void* address, size_t size, bool writes, const void* site) {
    if (!checker->until_poll) poll();
    if (!size || is_on_stack(address)) return;
    if (checker->static_shared.holds(address, 1) || checker->dynamic_shared.holds(address, size))
        return use_shared_slowly((char*)address, size, writes, site);
    const Check& check = *checker->check;
    for (const Region* region = check.regions; region < check.regions + check.region_count; region++) {
        Span span = {region->start, region->bytes};
        if (span.holds(address, size) && (region->is_writable || !writes)) return remember(span, writes, site);
    }
    // The built-in variables, and what the built-in functions read.
    const Span built_in[] = {{(char*)&threadIdx, sizeof threadIdx}, {(char*)&blockIdx, sizeof blockIdx},
                             {(char*)&blockDim, sizeof blockDim},   {(char*)&gridDim, sizeof gridDim},
                             {(char*)&launch, sizeof launch},       {(char*)launch, sizeof *launch}};
    for (Span span : built_in)
        if (!writes && span.holds(address, size)) return remember(span, writes, site);
    if (address && address == launch->grid_barrier) return;
    if (!check.is_allocated(address, size)) report(writes ? Kind::Write : Kind::Read, site, address, size);
    // It may be spinning on a signal.
    if (!--checker->until_poll) poll();
}

template <size_t Size, bool Writes>
__attribute__((always_inline)) inline void use(const void* address, const void* site) {
    size_t offset = (size_t)address - (size_t)checker->static_shared.start;
    if (__builtin_expect(offset < checker->static_shared.bytes, 0)) {
        if (use_shared_quickly<Size, Writes>(checker->static_cells, offset)) return;
    } else if (recent(Writes, site).holds(address, Size)) {
        if (__builtin_expect(--checker->until_poll, 1)) return;
    } else if (checker->dynamic_shared.holds(address, Size)) {
        offset = (size_t)address - (size_t)checker->dynamic_shared.start;
        if (use_shared_quickly<Size, Writes>(checker->dynamic_cells, offset)) return;
    }
    use_slowly(address, Size, Writes, site);
}

template <size_t Size, bool Writes, size_t Alignment>
__attribute__((always_inline)) inline void use_aligned(const void* address, const void* site) {
    if ((size_t)address % Alignment && !is_on_stack(address)) report(Kind::Misaligned, site, address, Alignment);
    use<Size, Writes>(address, site);
}

// Atomics do not race with each other, so in shared memory one counts as a read.
template <class T> __attribute__((always_inline)) inline T* atomic(const volatile void* address, bool writes, const void* site) {
    T* word = (T*)address;
    if ((size_t)word % sizeof(T)) report(Kind::Misaligned, site, word, sizeof(T));
    if (writes && !checker->static_shared.holds(word, 1) && !checker->dynamic_shared.holds(word, 1))
        use<sizeof(T), true>(word, site);
    else
        use<sizeof(T), false>(word, site);
    return word;
}

// For a result that the C library is about to store.
template <class T> inline T* written(T* address, const void* site) {
    use_aligned<sizeof(T), true, sizeof(T)>(address, site);
    return address;
}

// A struct that is copied as a whole.
template <bool Writes> __attribute__((always_inline)) inline void use_range(const void* address, size_t size, const void* site) {
    if (size > Bounds::max_size || !recent(Writes, site).holds(address, size) || !--checker->until_poll) use_slowly(address, size, Writes, site);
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
    void prefix##read##size(void* address) { use_aligned<size, false, alignment>(address, POLYGPU_CALLER); } \
    void prefix##write##size(void* address) { use_aligned<size, true, alignment>(address, POLYGPU_CALLER); }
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
void __tsan_read_range(void* address, size_t size) { use_range<false>(address, size, POLYGPU_CALLER); }
void __tsan_write_range(void* address, size_t size) { use_range<true>(address, size, POLYGPU_CALLER); }
void __tsan_vptr_read(void* address) { use_slowly(address, sizeof address, false, POLYGPU_CALLER); }
void __tsan_vptr_update(void* address, void*) { use_slowly(address, sizeof address, true, POLYGPU_CALLER); }

void* __tsan_memmove(void* to, const void* from, size_t size) {
    use_slowly(from, size, false, POLYGPU_CALLER);
    use_slowly(to, size, true, POLYGPU_CALLER);
    return __builtin_memmove(to, from, size);
}
void* __tsan_memcpy(void*, const void*, size_t) __attribute__((alias("__tsan_memmove")));
void* __tsan_memset(void* to, int value, size_t size) {
    use_slowly(to, size, true, POLYGPU_CALLER);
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

void* __polygpu_malloc(size_t size) { return checker->check->allocate(size); }
void __polygpu_free(void* address) {
    if (address && !checker->check->release(address))
        report("free() was given a pointer that is not from malloc(), or was freed before", POLYGPU_CALLER);
}

#define POLYGPU_UPDATE(bits, T, name, built_in)                                               \
    T __tsan_atomic##bits##_##name(volatile void* address, T value, int) {                    \
        return __atomic_##built_in(atomic<T>(address, true, POLYGPU_CALLER), value, __ATOMIC_SEQ_CST); \
    }
#define POLYGPU_FETCH(bits, T, name) POLYGPU_UPDATE(bits, T, name, name)
#define POLYGPU_EXCHANGE(bits, T, name)                                                       \
    bool __tsan_atomic##bits##_compare_exchange_##name(volatile void* address, void* expected, T value, int, int) { \
        return __atomic_compare_exchange_n(atomic<T>(address, true, POLYGPU_CALLER), (T*)expected, value, \
                                           false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);        \
    }
#define POLYGPU_ATOMICS(bits, T)                                                              \
    T __tsan_atomic##bits##_load(const volatile void* address, int) {                         \
        return __atomic_load_n(atomic<T>(address, false, POLYGPU_CALLER), __ATOMIC_SEQ_CST);  \
    }                                                                                         \
    void __tsan_atomic##bits##_store(volatile void* address, T value, int) {                  \
        __atomic_store_n(atomic<T>(address, true, POLYGPU_CALLER), value, __ATOMIC_SEQ_CST);  \
    }                                                                                         \
    T __tsan_atomic##bits##_compare_exchange_val(volatile void* address, T expected, T value, int, int) { \
        return __sync_val_compare_and_swap(atomic<T>(address, true, POLYGPU_CALLER), expected, value); \
    }                                                                                         \
    POLYGPU_EXCHANGE(bits, T, strong) POLYGPU_EXCHANGE(bits, T, weak)                         \
    POLYGPU_UPDATE(bits, T, exchange, exchange_n)                                             \
    POLYGPU_FETCH(bits, T, fetch_add) POLYGPU_FETCH(bits, T, fetch_sub) POLYGPU_FETCH(bits, T, fetch_and) \
    POLYGPU_FETCH(bits, T, fetch_or) POLYGPU_FETCH(bits, T, fetch_xor) POLYGPU_FETCH(bits, T, fetch_nand)
POLYGPU_ATOMICS(8, unsigned char)
POLYGPU_ATOMICS(16, unsigned short)
POLYGPU_ATOMICS(32, unsigned)
POLYGPU_ATOMICS(64, Word)

// Threads that use fences order their accesses themselves, in ways that the cells cannot follow.
void __tsan_atomic_signal_fence(int) { settle_block(); }
void __tsan_atomic_thread_fence(int) {
    settle_block();
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

void __tsan_init() {}
void __tsan_func_exit() {}
void __tsan_func_entry(void*) {
    // The margin is for the next frame, and for the C library.
    char here;
    if ((size_t)checker->stack_top - (size_t)&here > POLYGPU_STACK_BYTES - (16 << 10))
        report("the thread's stack has overflowed", POLYGPU_CALLER);
}

void __ubsan_handle_type_mismatch_v1(void* data, void* address) {
    // A GPU keeps a local array in registers, where it has no alignment to get wrong.
    if (is_on_stack(address)) return;
    report(Kind::Misaligned, POLYGPU_CALLER, address, size_t(1) << ((TypeCheck*)data)->log_alignment);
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
