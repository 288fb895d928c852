// How the library finds and runs kernels. abi.rs declares the same structs for Rust.

// The image is linked without start files, so that every initialiser in it is the user's.
extern "C" { __attribute__((weak)) void* __dso_handle; }

namespace __polygpu {

#if POLYGPU_CHECKED
// A parameter's type, for checked mode. The name of this function holds the type's own.
struct Type { char kind; const char* function; };
template <class T> constexpr const char* function_naming() { return __PRETTY_FUNCTION__; }
template <class T> constexpr char kind_of = __is_class(T) || __is_union(T) ? 's' : 'i';
template <class T> constexpr char kind_of<T*> = 'p';
template <class T> constexpr char kind_of<T&> = 'p';
template <> constexpr char kind_of<float> = 'f';
template <> constexpr char kind_of<double> = 'f';
#endif

struct Kernel {
    // Runs the block's threads from `threadIdx` on, or only that one if they have become fibers.
    void (*run_threads)(const char* arguments);
    const size_t* argument_sizes;
    unsigned argument_count;
    unsigned max_threads;
#if POLYGPU_CHECKED
    const Type* types;
#endif
};

struct Fault {
    const char *what, *file;
    unsigned line;
    uint3 block, thread;
};

struct Launch {
    const Kernel* kernel;
    const char* arguments;  // packed, without padding
    uint3 grid, block;
    void* dynamic_shared;  // the same for all of a thread's launches
    void* workspace;
    char* (*stacks)(void* workspace, unsigned count);
    unsigned* grid_barrier;  // null unless the launch is cooperative
    void* check;             // null unless the image is checked
    Fault* fault;            // for the image to fill in
    const bool* has_failed;  // some block has had a fault, so the others must not wait for it
};

struct Module {
    unsigned abi_version, warp_size;
    void (*run_blocks)(const Launch*, unsigned long long first, unsigned long long count);
};

POLYGPU_BUILT_IN(const Launch*) launch;

#if !POLYGPU_CHECKED
// Set once the block's threads have become fibers. It runs those that are left to their end.
POLYGPU_STATE void (*finish_fibers)();

struct Fiber;
// The one that is running, or null while the block is a plain loop.
POLYGPU_PINNED(Fiber* fiber, "r15");

POLYGPU_STATE libc::JumpBuffer* way_out;

// Where an abandoned block comes out. It lives around the blocks of one call into the image.
struct Exit {
    libc::JumpBuffer buffer;
    // The caller has its own use for the register.
    Fiber* volatile callers = fiber;

    __forceinline__ Exit() { fiber = nullptr, finish_fibers = nullptr, way_out = &buffer; }
    __forceinline__ ~Exit() { fiber = callers; }
};

// Leaves the block where it is. Kernels own nothing, so their stacks need no unwinding.
[[noreturn]] inline void abandon() { libc::longjmp(way_out, 1); }

// For a block that may be waiting for another one, which a fault has ended.
inline void give_up_if_failed() {
    if (__atomic_load_n(launch->has_failed, __ATOMIC_RELAXED)) abandon();
}

// Steps to the next index within `size`. False after the last.
inline bool advance(uint3& index, uint3 size) {
    if (__builtin_expect(++index.x < size.x, 1)) return true;
    index.x = 0;
    if (++index.y < size.y) return true;
    index.y = 0;
    return ++index.z < size.z;
}

// GCC reaches thread-locals through descriptors here (`-mtls-dialect=gnu2`). The first use of one on
// a thread allocates, and glibc's code for that does not keep the vector registers, as the compiler
// expects it to. So the first use is always this one, which is an ordinary call.
#if defined(__x86_64__) && !defined(__clang__)
extern "C" __attribute__((visibility("hidden"))) void __polygpu_reach_thread_locals();
__asm__(".pushsection .tbss, \"awT\", @nobits\n"
        ".Lpolygpu_thread_locals:\n"
        ".popsection\n"
        ".pushsection .text\n"
        "__polygpu_reach_thread_locals:\n"
        "push %rax\n"
        "lea .Lpolygpu_thread_locals@tlsld(%rip), %rdi\n"
        "call __tls_get_addr@PLT\n"
        "pop %rax\n"
        "ret\n"
        ".popsection\n");
#else
inline void __polygpu_reach_thread_locals() {}
#endif

// `Module::run_blocks`. `Run` must not be inlined, or its look-ups could move ahead of the call.
template <void (*Run)(const Launch*, unsigned long long, unsigned long long)>
void enter_image(const Launch* launch, unsigned long long first, unsigned long long count) {
    __polygpu_reach_thread_locals();
    Run(launch, first, count);
}

// The block with that linear index.
inline uint3 block_at(unsigned long long index) {
    unsigned long long row = index / gridDim.x;
    return {unsigned(index % gridDim.x), unsigned(row % gridDim.y), unsigned(row / gridDim.y)};
}
#endif

#if !POLYGPU_CHECKED && !POLYGPU_CHECKER
__attribute__((noinline)) inline void fault(const char* what, const char* file, unsigned line) {
    *launch->fault = {what, file, line, blockIdx, threadIdx};
    abandon();
}

__attribute__((noinline)) static void run_in_order(const Launch* next, unsigned long long count) {
    // Unrolling calls gains nothing, and would add a tenth to the time that a small kernel compiles in.
#pragma GCC unroll 1
    for (; count; count--, advance(blockIdx, gridDim)) {
        threadIdx = {0, 0, 0};
        next->kernel->run_threads(next->arguments);
        if (finish_fibers) finish_fibers();
    }
}

__attribute__((noinline)) static void run_blocks(const Launch* next, unsigned long long first, unsigned long long count) {
    launch = next;
    gridDim = next->grid;
    blockDim = next->block;
    blockIdx = block_at(first);
    Exit exit;
    if (!libc::setjmp(&exit.buffer)) run_in_order(next, count);
}
#endif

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
    __forceinline__ explicit Argument(const char* bytes) { __builtin_memcpy((void*)&value, bytes, sizeof(T)); }
    __forceinline__ ~Argument() {}
};
template <class T> constexpr size_t passed_bytes = sizeof(T);

// A reference is passed as a pointer.
template <class T> struct Argument<T&> {
    T& value;
    __forceinline__ explicit Argument(const char* bytes) : value(*Argument<T*>(bytes).value) {}
};
template <class T> constexpr size_t passed_bytes<T&> = sizeof(T*);

template <class Body, class Order, class... A> struct Entry;
template <class Body, size_t... I, class... A> struct Entry<Body, Indices<I...>, A...> {
    static constexpr size_t sizes[] = {passed_bytes<A>..., 0};
    template <size_t N> static constexpr size_t offset = (0 + ... + (I < N ? passed_bytes<A> : 0));

#if POLYGPU_CHECKED
    static constexpr Type types[] = {{kind_of<A>, function_naming<A>()}..., {}};

    // The checker calls it for each thread.
    __attribute__((no_sanitize("thread"))) static void run_threads(const char* bytes) {
        Body::run(Argument<A>(bytes + offset<I>).value...);
    }
#elif !POLYGPU_CHECKER
    __attribute__((always_inline)) static void each_thread(A... arguments) {
        uint3 index = threadIdx, size = blockDim;
        do {
            threadIdx = index;
            Body::run(arguments...);
        } while (!fiber && advance(index, size));
    }

    static void run_threads(const char* bytes) {
        each_thread(Argument<A>(bytes + offset<I>).value...);
    }
#endif
};

// The arguments after the signature are those of `__launch_bounds__`.
template <class Body, class... A>
constexpr Kernel describe(void (*)(A...), unsigned max_threads = 0, unsigned = 0, unsigned = 0) {
    using E = Entry<Body, typename Count<sizeof...(A)>::type, A...>;
#if POLYGPU_CHECKED
    return {&E::run_threads, E::sizes, sizeof...(A), max_threads, E::types};
#else
    return {&E::run_threads, E::sizes, sizeof...(A), max_threads};
#endif
}

// The body left under a kernel's own name. It also keeps the descriptor in the image.
[[noreturn]] inline void called_directly(const Kernel* kernel) {
    __asm__ volatile("" : : "r"(kernel));
    fault("a __global__ function was called from device code");
}

}  // namespace __polygpu

#if !POLYGPU_CHECKED && !POLYGPU_CHECKER
extern "C" __attribute__((weak, visibility("default"))) const __polygpu::Module __polygpu_module = {
    POLYGPU_ABI_VERSION, POLYGPU_DEVICE_WARP_SIZE, __polygpu::enter_image<__polygpu::run_blocks>};
#endif
