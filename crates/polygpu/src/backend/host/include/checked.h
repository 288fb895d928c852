// Barriers and warp operations in a checked unit. They are calls into the checker, which is a unit
// of its own, so that the compiler does not instrument it.

namespace __polygpu {

struct Checked {
    // `site` tells apart the barriers of the source.
    static Tally synchronize(bool vote, unsigned site);
    static Word meet(Meeting meeting, Lanes mask, Word value, unsigned source);
    static void pause(unsigned nanoseconds);
};

// compile/rewrite.rs calls it at a kernel's closing brace, which a thread that returns does not reach.
void reached_end();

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
