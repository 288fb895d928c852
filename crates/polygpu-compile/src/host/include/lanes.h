// Warps, and what their lanes stop for.

namespace __polygpu {

#if POLYGPU_WARP_SIZE == 64
using Lanes = unsigned long long;
#else
using Lanes = unsigned;
#endif
using Word = unsigned long long;

inline unsigned first_lane(Lanes lanes) { return __builtin_ctzll(lanes); }
inline Lanes lane_bit(unsigned lane) { return Lanes(1) << lane; }
inline unsigned thread_rank() {
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

// Why a thread has stopped, and for a warp operation what its lanes get back.
enum class Meeting : unsigned char {
    Shuffle,  // the value of the source lane
    Ballot,   // the lanes whose value is not zero
    Match,    // the lanes with the same value
    Active,   // the lanes that stopped at the same line, which is the value
    // These are no warp operations, but a thread stops for them in the same way.
    Step,     // in lockstep code, until no lane is before the place which is the value
    Barrier,
    Pause,
    End,
};

struct Tally { unsigned arrived, votes; };

}  // namespace __polygpu
