// How the library finds and runs kernels. abi.rs declares the same structs for Rust.

// The image is linked without start files, so that every initialiser in it is the user's.
extern "C" { __attribute__((weak)) void* __dso_handle; }

namespace __polygpu {

struct Kernel {
    // Runs the block's threads from `threadIdx` on, or only that one if they have become fibers.
    void (*run_threads)(const char* arguments);
    const size_t* argument_sizes;
    unsigned argument_count;
    unsigned max_threads;
};

struct Launch {
    const Kernel* kernel;
    const char* arguments;  // packed, without padding
    uint3 grid, block;
    void* dynamic_shared;  // the same for all of a thread's launches
    void* workspace;
    char* (*stacks)(void* workspace, unsigned count);
    unsigned* grid_barrier;  // null unless the launch is cooperative
};

struct Module {
    unsigned abi_version, warp_size;
    void (*run_blocks)(const Launch*, unsigned long long first, unsigned long long count);
};

POLYGPU_STATE const Launch* launch;
// Set once the block's threads have become fibers. It runs those that are left to their end.
POLYGPU_STATE void (*finish_fibers)();

#if POLYGPU_RELOCATABLE
inline bool has_fibers() { return finish_fibers; }
#else
struct Fiber;
// The one that is running, or null while the block is a plain loop.
POLYGPU_PINNED(Fiber* fiber, "r15");
inline bool has_fibers() { return fiber; }
#endif

// Steps to the next index within `size`. False after the last.
inline bool advance(uint3& index, uint3 size) {
    if (__builtin_expect(++index.x < size.x, 1)) return true;
    index.x = 0;
    if (++index.y < size.y) return true;
    index.y = 0;
    return ++index.z < size.z;
}

static void run_blocks(const Launch* next, unsigned long long first, unsigned long long count) {
#if !POLYGPU_RELOCATABLE
    // The caller has its own use for the register.
    Fiber* callers = fiber;
    fiber = nullptr;
#endif
    launch = next;
    gridDim = next->grid;
    blockDim = next->block;
    unsigned long long row = first / gridDim.x;
    blockIdx = {unsigned(first % gridDim.x), unsigned(row % gridDim.y), unsigned(row / gridDim.y)};
    for (; count; count--, advance(blockIdx, gridDim)) {
        threadIdx = {0, 0, 0};
        next->kernel->run_threads(next->arguments);
        if (finish_fibers) finish_fibers();
    }
#if !POLYGPU_RELOCATABLE
    fiber = callers;
#endif
}

// What an `extern __shared__` declaration becomes a reference to.
struct DynamicShared {
    template <class T> operator T&() const { return *static_cast<T*>(launch->dynamic_shared); }
};

template <size_t... I> struct Indices {};
template <size_t N, size_t... I> struct Count : Count<N - 1, N - 1, I...> {};
template <size_t... I> struct Count<0, I...> { using type = Indices<I...>; };

// An aligned copy of one argument, whatever constructors its type has.
template <class T> struct Argument {
    union { T value; };
    explicit Argument(const char* bytes) { __builtin_memcpy((void*)&value, bytes, sizeof(T)); }
    ~Argument() {}
};

template <class Body, class Order, class... A> struct Entry;
template <class Body, size_t... I, class... A> struct Entry<Body, Indices<I...>, A...> {
    static constexpr size_t sizes[] = {sizeof(A)..., 0};
    template <size_t N> static constexpr size_t offset = (0 + ... + (I < N ? sizeof(A) : 0));

    __attribute__((always_inline)) static void each_thread(A... arguments) {
        uint3 index = threadIdx, size = blockDim;
        do {
            threadIdx = index;
            Body::run(arguments...);
        } while (!has_fibers() && advance(index, size));
    }

    static void run_threads(const char* bytes) {
        each_thread(Argument<A>(bytes + offset<I>).value...);
    }
};

// The arguments after the signature are those of `__launch_bounds__`.
template <class Body, class... A>
constexpr Kernel describe(void (*)(A...), unsigned max_threads = 0, unsigned = 0, unsigned = 0) {
    using E = Entry<Body, typename Count<sizeof...(A)>::type, A...>;
    return {&E::run_threads, E::sizes, sizeof...(A), max_threads};
}

// The body left under a kernel's own name. It also keeps the descriptor in the image.
[[noreturn]] inline void called_directly(const Kernel* kernel) {
    __asm__ volatile("" : : "r"(kernel));
    fault("a __global__ function was called from device code");
}

}  // namespace __polygpu

extern "C" __attribute__((weak, visibility("default"))) const __polygpu::Module __polygpu_module = {
    POLYGPU_ABI_VERSION, POLYGPU_DEVICE_WARP_SIZE, __polygpu::run_blocks};
