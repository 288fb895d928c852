// Barriers and warp operations in a checked unit. They are calls into the checker, which is a unit
// of its own, so that the compiler does not instrument it.

namespace __polygpu {

struct Checked {
    // `site` tells apart the barriers of the source.
    static Tally synchronize(bool vote, unsigned site);
    static Word meet(Meeting meeting, Lanes mask, Word value, unsigned source = 0);
    static void pause(unsigned nanoseconds);
};

// A thread is at the closing brace of the kernel, and has not left by `return`.
void reached_end();

#if !POLYGPU_CHECKER
using Block = Checked;
inline unsigned lane() { return thread_rank() % warpSize; }
#endif

}  // namespace __polygpu
