// <cooperative_groups.h>: the grid, the cluster, the block, and groups within one warp.
//
// A group within a warp is a mask of lanes, and its ranks count the mask's bits from the lowest.
// A tile's lanes are also adjacent and aligned, so that its shuffles are single instructions.
#pragma once

namespace polygpu {

POLYGPU_INLINE unsigned rank_in_block() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
POLYGPU_INLINE unsigned block_size() { return blockDim.x * blockDim.y * blockDim.z; }
#if POLYGPU_ROCM
extern "C" __device__ int __ockl_grid_is_valid();
POLYGPU_INLINE bool is_cooperative() { return __ockl_grid_is_valid(); }
#else
POLYGPU_INLINE bool is_cooperative() { return grid_barrier() != nullptr; }
#endif

POLYGPU_INLINE polygpu_mask_t lanes_below(unsigned lane) { return (polygpu_mask_t(1) << lane) - 1; }

// The aligned run of `size` lanes that holds this one.
POLYGPU_INLINE polygpu_mask_t tile_lanes(unsigned size) {
    return POLYGPU_FULL_MASK >> (POLYGPU_WARP_SIZE - size) << (polygpu_lane_id() & ~(size - 1));
}

// Applies `move` to each word of a value of any type.
template <class Value, class Move> POLYGPU_INLINE Value move_words(Value value, Move move) {
    int words[(sizeof(Value) + 3) / 4] = {};
    memcpy(words, &value, sizeof value);
#pragma unroll
    for (int& word : words) word = move(word);
    memcpy((void*)&value, words, sizeof value);
    return value;
}

// What every group within a warp can do. `Group` has `lanes()`, and `ranks(lanes)` for turning a
// mask of lanes into one of ranks.
template <class Group> class WarpGroup {
    POLYGPU_INLINE const Group& self() const { return static_cast<const Group&>(*this); }

public:
    POLYGPU_INLINE void sync() const { __syncwarp(self().lanes()); }
    POLYGPU_INLINE int any(int vote) const { return __any_sync(self().lanes(), vote); }
    POLYGPU_INLINE int all(int vote) const { return __all_sync(self().lanes(), vote); }
    POLYGPU_INLINE polygpu_mask_t ballot(int vote) const { return self().ranks(__ballot_sync(self().lanes(), vote)); }
    template <class Value> POLYGPU_INLINE polygpu_mask_t match_any(Value value) const {
        return self().ranks(__match_any_sync(self().lanes(), value));
    }
    template <class Value> POLYGPU_INLINE polygpu_mask_t match_all(Value value, int& all_equal) const {
        return self().ranks(__match_all_sync(self().lanes(), value, &all_equal));
    }
};

}  // namespace polygpu

namespace cooperative_groups {

class thread_block {
public:
#if POLYGPU_CHECKED
    // Checked mode tells these barriers apart by their caller's line.
    static POLYGPU_INLINE void sync(unsigned line = __builtin_LINE()) { __polygpu::Block::synchronize(false, 1u << 31 | line); }
#else
    static POLYGPU_INLINE void sync() { __syncthreads(); }
#endif
    // All of the waiting is done in `barrier_wait`.
    struct arrival_token {};
    static POLYGPU_INLINE arrival_token barrier_arrive() { return {}; }
    static POLYGPU_INLINE void barrier_wait(arrival_token&&) { sync(); }
    static POLYGPU_INLINE unsigned thread_rank() { return polygpu::rank_in_block(); }
    static POLYGPU_INLINE unsigned num_threads() { return polygpu::block_size(); }
    static POLYGPU_INLINE unsigned size() { return num_threads(); }
    static POLYGPU_INLINE dim3 group_index() { return dim3(blockIdx.x, blockIdx.y, blockIdx.z); }
    static POLYGPU_INLINE dim3 thread_index() { return dim3(threadIdx.x, threadIdx.y, threadIdx.z); }
    static POLYGPU_INLINE dim3 dim_threads() { return dim3(blockDim.x, blockDim.y, blockDim.z); }
    static POLYGPU_INLINE dim3 group_dim() { return dim_threads(); }
};

// Only a cooperative launch may synchronize it.
class grid_group {
public:
    static POLYGPU_INLINE void sync() { polygpu_grid_sync(); }
    // All of the waiting is done in `barrier_wait`.
    struct arrival_token {};
    static POLYGPU_INLINE arrival_token barrier_arrive() { return {}; }
    static POLYGPU_INLINE void barrier_wait(arrival_token&&) { sync(); }
    static POLYGPU_INLINE unsigned long long block_rank() {
        return ((unsigned long long)blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    }
    static POLYGPU_INLINE unsigned long long num_blocks() { return (unsigned long long)gridDim.x * gridDim.y * gridDim.z; }
    static POLYGPU_INLINE unsigned long long thread_rank() { return block_rank() * polygpu::block_size() + polygpu::rank_in_block(); }
    static POLYGPU_INLINE unsigned long long num_threads() { return num_blocks() * polygpu::block_size(); }
    static POLYGPU_INLINE unsigned long long size() { return num_threads(); }
    static POLYGPU_INLINE dim3 block_index() { return thread_block::group_index(); }
    static POLYGPU_INLINE dim3 dim_blocks() { return dim3(gridDim.x, gridDim.y, gridDim.z); }
    static POLYGPU_INLINE dim3 group_dim() { return dim_blocks(); }
    static POLYGPU_INLINE dim3 thread_index() {
        return dim3(blockIdx.x * blockDim.x + threadIdx.x, blockIdx.y * blockDim.y + threadIdx.y, blockIdx.z * blockDim.z + threadIdx.z);
    }
    static POLYGPU_INLINE dim3 dim_threads() { return dim3(gridDim.x * blockDim.x, gridDim.y * blockDim.y, gridDim.z * blockDim.z); }
    static POLYGPU_INLINE bool is_valid() { return polygpu::is_cooperative(); }
};

// Without the hardware for them, a cluster is one block.
class cluster_group {
public:
    static POLYGPU_INLINE void sync() { polygpu_cluster_sync(); }
    static POLYGPU_INLINE unsigned block_rank() { return polygpu_cluster_rank(); }
    static POLYGPU_INLINE unsigned num_blocks() { return polygpu_cluster_size(); }
    static POLYGPU_INLINE unsigned thread_rank() { return block_rank() * polygpu::block_size() + polygpu::rank_in_block(); }
    static POLYGPU_INLINE unsigned num_threads() { return num_blocks() * polygpu::block_size(); }
    static POLYGPU_INLINE unsigned size() { return num_threads(); }
};

class coalesced_group : public polygpu::WarpGroup<coalesced_group> {
    polygpu_mask_t mask;
    unsigned own_rank, count;

public:
    // It is number `rank` of the `count` that a partition made.
    POLYGPU_INLINE explicit coalesced_group(polygpu_mask_t mask, unsigned rank = 0, unsigned count = 1)
        : mask(mask), own_rank(rank), count(count) {}
    POLYGPU_INLINE polygpu_mask_t lanes() const { return mask; }
    POLYGPU_INLINE polygpu_mask_t ranks(polygpu_mask_t among) const {
        polygpu_mask_t result = 0, rank = 1;
        for (polygpu_mask_t rest = mask; rest; rest &= rest - 1, rank <<= 1) result |= among & rest & (0 - rest) ? rank : 0;
        return result;
    }
    // Its lanes from `rank` on.
    POLYGPU_INLINE polygpu_mask_t lanes_from(unsigned rank) const {
        polygpu_mask_t rest = mask;
        for (; rank && rest; rank--) rest &= rest - 1;
        return rest;
    }

    POLYGPU_INLINE unsigned thread_rank() const { return polygpu_mask_count(mask & polygpu::lanes_below(polygpu_lane_id())); }
    POLYGPU_INLINE unsigned num_threads() const { return polygpu_mask_count(mask); }
    POLYGPU_INLINE unsigned size() const { return num_threads(); }
    POLYGPU_INLINE unsigned meta_group_rank() const { return own_rank; }
    POLYGPU_INLINE unsigned meta_group_size() const { return count; }

    template <class Value> POLYGPU_INLINE Value shfl(Value value, unsigned rank) const {
        int lane = __ffsll(lanes_from(rank % size())) - 1;
        return polygpu::move_words(value, [&](int word) { return __shfl_sync(mask, word, lane); });
    }
    template <class Value> POLYGPU_INLINE Value shfl_up(Value value, unsigned delta) const {
        return shfl(value, thread_rank() - (delta <= thread_rank() ? delta : 0));
    }
    template <class Value> POLYGPU_INLINE Value shfl_down(Value value, unsigned delta) const {
        return shfl(value, thread_rank() + (delta < size() - thread_rank() ? delta : 0));
    }
};

template <unsigned Size, class Parent = void> class thread_block_tile;

template <unsigned Size> class thread_block_tile<Size, void> : public polygpu::WarpGroup<thread_block_tile<Size, void>> {
    static_assert(Size > 0 && (Size & (Size - 1)) == 0, "the size of a tile is a power of two");
    static_assert(Size <= POLYGPU_WARP_SIZE, "a tile of the built-in cooperative groups is at most a warp");
    unsigned own_rank, count;

public:
    POLYGPU_INLINE thread_block_tile(unsigned rank, unsigned count) : own_rank(rank), count(count) {}
    static POLYGPU_INLINE polygpu_mask_t lanes() { return polygpu::tile_lanes(Size); }
    static POLYGPU_INLINE polygpu_mask_t ranks(polygpu_mask_t among) { return among >> (polygpu_lane_id() & ~(Size - 1)); }
    POLYGPU_INLINE operator coalesced_group() const { return coalesced_group(lanes(), own_rank, count); }

    static POLYGPU_INLINE unsigned thread_rank() { return polygpu_lane_id() % Size; }
    static __device__ constexpr unsigned num_threads() { return Size; }
    static __device__ constexpr unsigned size() { return Size; }
    POLYGPU_INLINE unsigned meta_group_rank() const { return own_rank; }
    POLYGPU_INLINE unsigned meta_group_size() const { return count; }

#define POLYGPU_SHUFFLE(name)                                                                 \
    template <class Value> POLYGPU_INLINE Value name(Value value, unsigned offset) const {    \
        return polygpu::move_words(value, [=](int word) { return __##name##_sync(lanes(), word, offset, Size); }); \
    }
    POLYGPU_SHUFFLE(shfl) POLYGPU_SHUFFLE(shfl_up) POLYGPU_SHUFFLE(shfl_down) POLYGPU_SHUFFLE(shfl_xor)
#undef POLYGPU_SHUFFLE
};

template <unsigned Size, class Parent> class thread_block_tile : public thread_block_tile<Size, void> {
public:
    POLYGPU_INLINE explicit thread_block_tile(const Parent& parent)
        : thread_block_tile<Size, void>(parent.thread_rank() / Size, (parent.size() + Size - 1) / Size) {}
};

// Any group of these, known only at run time.
class thread_group {
    enum Kind { Lanes, Block, Grid } kind;
    coalesced_group warp;

public:
    POLYGPU_INLINE thread_group(const thread_block&) : kind(Block), warp(0) {}
    POLYGPU_INLINE thread_group(const grid_group&) : kind(Grid), warp(0) {}
    POLYGPU_INLINE thread_group(const coalesced_group& group) : kind(Lanes), warp(group) {}
    template <unsigned Size> POLYGPU_INLINE thread_group(const thread_block_tile<Size>& tile) : kind(Lanes), warp(tile) {}

    POLYGPU_INLINE void sync() const { kind == Lanes ? warp.sync() : kind == Block ? thread_block::sync() : grid_group::sync(); }
    POLYGPU_INLINE unsigned long long thread_rank() const {
        return kind == Lanes ? warp.thread_rank() : kind == Block ? thread_block::thread_rank() : grid_group::thread_rank();
    }
    POLYGPU_INLINE unsigned long long num_threads() const {
        return kind == Lanes ? warp.size() : kind == Block ? thread_block::size() : grid_group::size();
    }
    POLYGPU_INLINE unsigned long long size() const { return num_threads(); }

    // The run of `size` threads that holds this one.
    POLYGPU_INLINE coalesced_group tile(unsigned size) const {
        unsigned rank = thread_rank() / size, count = (num_threads() + size - 1) / size;
        if (size == 0 || size > POLYGPU_WARP_SIZE || (size & (size - 1))) __trap();
        if (kind != Lanes) return coalesced_group(polygpu::tile_lanes(size), rank, count);
        return coalesced_group(warp.lanes_from(rank * size) & ~warp.lanes_from((rank + 1) * size), rank, count);
    }
};

POLYGPU_INLINE thread_block this_thread_block() { return {}; }
POLYGPU_INLINE grid_group this_grid() { return {}; }
POLYGPU_INLINE cluster_group this_cluster() { return {}; }
POLYGPU_INLINE thread_block_tile<1> this_thread() { return {0, 1}; }
#if POLYGPU_HOST
// The host backend tells the places that ask apart by their lines.
POLYGPU_INLINE coalesced_group coalesced_threads(unsigned line = __builtin_LINE()) { return coalesced_group(__activemask(line)); }
#else
POLYGPU_INLINE coalesced_group coalesced_threads() { return coalesced_group(__activemask()); }
#endif

template <unsigned Size, class Parent> POLYGPU_INLINE thread_block_tile<Size, Parent> tiled_partition(const Parent& parent) {
    return thread_block_tile<Size, Parent>(parent);
}
POLYGPU_INLINE coalesced_group tiled_partition(const thread_group& parent, unsigned size) { return parent.tile(size); }

template <class Group> POLYGPU_INLINE coalesced_group binary_partition(const Group& group, bool side) {
    polygpu_mask_t chosen = __ballot_sync(group.lanes(), side), others = __ballot_sync(group.lanes(), !side);
    return coalesced_group(side ? chosen : others, side, 2);
}
template <class Group, class Label> POLYGPU_INLINE coalesced_group labeled_partition(const Group& group, Label label) {
    polygpu_mask_t same = __match_any_sync(group.lanes(), (unsigned long long)label);
    unsigned first = __ffsll(same) - 1;
    polygpu_mask_t firsts = __ballot_sync(group.lanes(), first == polygpu_lane_id());
    return coalesced_group(same, polygpu_mask_count(firsts & polygpu::lanes_below(first)), polygpu_mask_count(firsts));
}

template <class Group> POLYGPU_INLINE void sync(const Group& group) { group.sync(); }
#if POLYGPU_CHECKED
POLYGPU_INLINE void sync(const thread_block& block, unsigned line = __builtin_LINE()) { block.sync(line); }
#endif
template <class Group> POLYGPU_INLINE auto thread_rank(const Group& group) { return group.thread_rank(); }
template <class Group> POLYGPU_INLINE auto group_size(const Group& group) { return group.size(); }

template <class Group, class Function, class... Arguments>
POLYGPU_INLINE void invoke_one(const Group& group, Function&& function, Arguments&&... arguments) {
    if (group.thread_rank() == 0) function(static_cast<Arguments&&>(arguments)...);
}
template <class Group, class Function, class... Arguments>
POLYGPU_INLINE auto invoke_one_broadcast(const Group& group, Function&& function, Arguments&&... arguments) {
    decltype(function(static_cast<Arguments&&>(arguments)...)) result{};
    if (group.thread_rank() == 0) result = function(static_cast<Arguments&&>(arguments)...);
    return group.shfl(result, 0);
}

// <cooperative_groups/reduce.h> and <cooperative_groups/scan.h>. `less` and `greater` give the
// value that wins, and not whether it does.
#define POLYGPU_OPERATION(name, result)                                                       \
    template <class Value> struct name { POLYGPU_INLINE Value operator()(Value a, Value b) const { return result; } };
POLYGPU_OPERATION(plus, a + b) POLYGPU_OPERATION(less, b < a ? b : a) POLYGPU_OPERATION(greater, a < b ? b : a)
POLYGPU_OPERATION(bit_and, a & b) POLYGPU_OPERATION(bit_or, a | b) POLYGPU_OPERATION(bit_xor, a ^ b)
#undef POLYGPU_OPERATION

template <class Group, class Value, class Operation = plus<Value>>
POLYGPU_INLINE Value inclusive_scan(const Group& group, Value value, Operation operation = {}) {
    for (unsigned delta = 1; delta < group.size(); delta *= 2) {
        Value earlier = group.shfl_up(value, delta);
        if (group.thread_rank() >= delta) value = operation(earlier, value);
    }
    return value;
}
template <class Group, class Value, class Operation = plus<Value>>
POLYGPU_INLINE Value exclusive_scan(const Group& group, Value value, Operation operation = {}) {
    value = group.shfl_up(inclusive_scan(group, value, operation), 1);
    return group.thread_rank() ? value : Value{};
}

template <class Value, class Operation> POLYGPU_INLINE Value reduce(const coalesced_group& group, Value value, Operation operation) {
    return group.shfl(inclusive_scan(group, value, operation), group.size() - 1);
}
template <unsigned Size, class Value, class Operation>
POLYGPU_INLINE Value reduce(const thread_block_tile<Size>& tile, Value value, Operation operation) {
#pragma unroll
    for (unsigned flip = Size / 2; flip; flip /= 2) value = operation(value, tile.shfl_xor(value, flip));
    return value;
}
#if POLYGPU_CUDA && __CUDA_ARCH__ >= 800
#define POLYGPU_REDUCE(operation, name, Value)                                                \
    template <unsigned Size> POLYGPU_INLINE Value reduce(const thread_block_tile<Size>& tile, Value value, operation<Value>) { \
        return __reduce_##name##_sync(tile.lanes(), value);                                   \
    }
#define POLYGPU_EITHER_SIGN(operation, name) POLYGPU_REDUCE(operation, name, int) POLYGPU_REDUCE(operation, name, unsigned)
POLYGPU_EITHER_SIGN(plus, add) POLYGPU_EITHER_SIGN(less, min) POLYGPU_EITHER_SIGN(greater, max)
POLYGPU_EITHER_SIGN(bit_and, and) POLYGPU_EITHER_SIGN(bit_or, or) POLYGPU_EITHER_SIGN(bit_xor, xor)
#undef POLYGPU_EITHER_SIGN
#undef POLYGPU_REDUCE
#endif

// <cooperative_groups/memcpy_async.h>. The copy is made at once, so waiting is only a barrier.
template <class Group, class Element>
POLYGPU_INLINE void memcpy_async(const Group& group, Element* to, size_t room, const Element* from, size_t count) {
    for (size_t index = group.thread_rank(); index < count && index < room; index += group.size()) to[index] = from[index];
}
template <class Group, class Element>
POLYGPU_INLINE void memcpy_async(const Group& group, Element* to, const Element* from, size_t bytes) {
    if (bytes % sizeof(Element)) memcpy_async(group, (char*)to, bytes, (const char*)from, bytes);
    else memcpy_async(group, to, bytes / sizeof(Element), from, bytes / sizeof(Element));
}
template <class Group> POLYGPU_INLINE void wait(const Group& group) { group.sync(); }
template <unsigned Stages, class Group> POLYGPU_INLINE void wait_prior(const Group& group) { group.sync(); }

}  // namespace cooperative_groups
