// Barriers, fences and warp operations. The prelude wraps the last, to refuse masks that are too
// narrow for the warp.

#if POLYGPU_CHECKED
// The rewriter gives each barrier of the source a number.
#define POLYGPU_BARRIER template <unsigned Site = 0> __forceinline__
POLYGPU_BARRIER void __syncthreads() { __polygpu::Block::synchronize(false, Site); }
POLYGPU_BARRIER int __syncthreads_count(int vote) { return __polygpu::Block::synchronize(vote, Site).votes; }
POLYGPU_BARRIER int __syncthreads_or(int vote) { return __syncthreads_count<Site>(vote) != 0; }
POLYGPU_BARRIER int __syncthreads_and(int vote) { return __syncthreads_count<Site>(!vote) == 0; }
#undef POLYGPU_BARRIER
#else
inline void __syncthreads() { __polygpu::Block::synchronize(false); }
inline int __syncthreads_count(int vote) { return __polygpu::Block::synchronize(vote).votes; }
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline int __syncthreads_and(int vote) { return __syncthreads_count(!vote) == 0; }
#endif

inline void __threadfence_block() { __atomic_signal_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_system() { __threadfence(); }

// Lets the block's other threads run. As on a GPU, it sleeps for a millisecond at most.
inline void __nanosleep(unsigned nanoseconds) {
    __polygpu::Block::pause(nanoseconds < 1000000 ? nanoseconds : 1000000);
}

namespace __polygpu {

#if !POLYGPU_CHECKED
// The rewriter calls it between the accesses of code that counts on a warp's lanes being in lockstep.
__forceinline__ constexpr void step(Word place) {
    if (!__builtin_is_constant_evaluated()) Block::step(place);
}
#endif

// What the rewriter gives to `__activemask`. It tells apart the calls of one line, and the copies of
// one call that inlining has made. Earlier lines still come first.
POLYGPU_NOT_MERGED __attribute__((noinline)) inline unsigned call_site(unsigned line = __builtin_LINE()) {
    __asm__ volatile("");
    return line << 12 | (size_t)__builtin_return_address(0) % 4093;
}

template <class T> inline Word to_word(T value) {
    static_assert(sizeof(T) <= sizeof(Word), "a warp operation takes values of up to 8 bytes");
    Word word = 0;
    __builtin_memcpy(&word, &value, sizeof value);
    return word;
}

template <class T> inline T shuffle(Lanes mask, T value, unsigned source) {
    Word word = Block::meet(Meeting::Shuffle, mask, to_word(value), source % warpSize);
    __builtin_memcpy((void*)&value, &word, sizeof value);
    return value;
}

// For a shuffle that names its source. One by a distance may well reach past the mask, in the lanes
// whose result is not used.
template <class T> inline T shuffle_within(Lanes mask, T value, unsigned source) {
#if POLYGPU_CHECKED
    if (mask & lane_bit(lane()) && !(mask & lane_bit(source % warpSize)))
        fault("a shuffle reads from a lane that its mask leaves out");
#endif
    return shuffle(mask, value, source);
}

template <class T, class Combine> inline T reduce(Lanes mask, T value, Combine combine) {
    Lanes group = Block::meet(Meeting::Ballot, mask, 1);
    T result = shuffle(mask, value, first_lane(group));
    while (group &= group - 1) result = combine(result, shuffle(mask, value, first_lane(group)));
    return result;
}

}  // namespace __polygpu

template <class T>
inline T __shfl_sync(__polygpu::Lanes mask, T value, int source, int width = warpSize) {
    unsigned last = width - 1;
    return __polygpu::shuffle_within(mask, value, (__polygpu::lane() & ~last) | (source & last));
}

template <class T>
inline T __shfl_up_sync(__polygpu::Lanes mask, T value, unsigned delta, int width = warpSize) {
    unsigned lane = __polygpu::lane();
    return __polygpu::shuffle(mask, value, delta <= (lane & (width - 1)) ? lane - delta : lane);
}

template <class T>
inline T __shfl_down_sync(__polygpu::Lanes mask, T value, unsigned delta, int width = warpSize) {
    unsigned lane = __polygpu::lane();
    return __polygpu::shuffle(mask, value, delta <= (~lane & (width - 1)) ? lane + delta : lane);
}

// A lane may read from an earlier group of `width` lanes, but not from a later one.
template <class T>
inline T __shfl_xor_sync(__polygpu::Lanes mask, T value, int flip, int width = warpSize) {
    unsigned lane = __polygpu::lane(), source = lane ^ flip;
    return __polygpu::shuffle_within(mask, value, source <= (lane | (width - 1)) ? source : lane);
}

inline __polygpu::Lanes __ballot_sync(__polygpu::Lanes mask, int vote) {
    return __polygpu::Block::meet(__polygpu::Meeting::Ballot, mask, vote != 0);
}
inline int __any_sync(__polygpu::Lanes mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(__polygpu::Lanes mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
inline void __syncwarp(__polygpu::Lanes mask = ~__polygpu::Lanes(0)) { __ballot_sync(mask, 0); }

template <class T> inline __polygpu::Lanes __match_any_sync(__polygpu::Lanes mask, T value) {
    return __polygpu::Block::meet(__polygpu::Meeting::Match, mask, __polygpu::to_word(value));
}

template <class T>
inline __polygpu::Lanes __match_all_sync(__polygpu::Lanes mask, T value, int* all_equal) {
    *all_equal = __match_any_sync(mask, value) == __ballot_sync(mask, 1);
    return *all_equal ? mask : 0;
}

inline __polygpu::Lanes __activemask(unsigned line = __builtin_LINE()) {
    return __polygpu::Block::meet(__polygpu::Meeting::Active, ~__polygpu::Lanes(0), line);
}

#define POLYGPU_REDUCE(name, T, combined)                                                     \
    inline T __reduce_##name##_sync(__polygpu::Lanes mask, T value) {                         \
        return __polygpu::reduce(mask, value, [](T x, T y) -> T { return combined; });        \
    }
POLYGPU_REDUCE(add, unsigned, x + y) POLYGPU_REDUCE(add, int, unsigned(x) + unsigned(y))
POLYGPU_REDUCE(min, unsigned, x < y ? x : y) POLYGPU_REDUCE(min, int, x < y ? x : y)
POLYGPU_REDUCE(max, unsigned, x > y ? x : y) POLYGPU_REDUCE(max, int, x > y ? x : y)
POLYGPU_REDUCE(and, unsigned, x & y) POLYGPU_REDUCE(or, unsigned, x | y)
POLYGPU_REDUCE(xor, unsigned, x ^ y)
#undef POLYGPU_REDUCE
