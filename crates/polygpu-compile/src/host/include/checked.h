// Barriers and warp operations in a checked unit. They are calls into the checker, which is a unit
// of its own, so that the compiler does not instrument it.

namespace __polygpu {

struct Checked {
    // `site` tells apart the barriers of the source.
    static Tally synchronize(bool vote, unsigned site);
    POLYGPU_NOT_MERGED static Word meet(Meeting meeting, Lanes mask, Word value, unsigned source);
    static void pause(unsigned nanoseconds);
    static void declare(const volatile void* start, size_t bytes, const char* name, bool is_unwritten);
};

// The rewriter calls it after the declaration of a thread's array, or of a variable with no value.
__forceinline__ constexpr void declared(const volatile void* start, size_t bytes, const char* name, bool is_unwritten) {
    if (!__builtin_is_constant_evaluated()) Checked::declare(start, bytes, name, is_unwritten);
}

// The rewriter calls `returns` before each `return;`.
void note_return();
constexpr void returns() {
    if (!__builtin_is_constant_evaluated()) note_return();
}

#if !POLYGPU_CHECKER
// The image has this symbol only if some kernel can wait, and so needs stacks.
inline const char waits = 0;

struct Block {
    __forceinline__ static void mark() { __asm__ volatile("" : : "m"(waits)); }
    __forceinline__ static Tally synchronize(bool vote, unsigned site) { return mark(), Checked::synchronize(vote, site); }
    __forceinline__ static Word meet(Meeting meeting, Lanes mask, Word value, unsigned source = 0) {
        return mark(), Checked::meet(meeting, mask, value, source);
    }
    __forceinline__ static void pause(unsigned nanoseconds) { mark(), Checked::pause(nanoseconds); }
};

inline unsigned lane() { return thread_rank() % warpSize; }
#endif

}  // namespace __polygpu

#if !POLYGPU_CHECKER
// What the rewriter puts in the place of the compiler's own. A copy that is one load and one
// store is instrumented as such, and often needs no memory at all.
extern "C" void* __tsan_memmove(void*, const void*, size_t);
__forceinline__ void* __polygpu_checked_memmove(void* to, const void* from, size_t size) {
    bool is_one_word = __builtin_constant_p(size) && size <= 8 && !(size & (size - 1));
    return is_one_word ? __builtin_memmove(to, from, size) : __tsan_memmove(to, from, size);
}
__forceinline__ void* __polygpu_checked_memcpy(void* to, const void* from, size_t size) {
    return __polygpu_checked_memmove(to, from, size);
}
__forceinline__ void* __polygpu_checked_memset(void* to, int value, size_t size) { return memset(to, value, size); }
[[noreturn]] __forceinline__ void __polygpu_checked_unreachable() {
    __polygpu::fault("it came to __builtin_unreachable(), or a __builtin_assume() was false");
}
#endif
