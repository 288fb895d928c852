// The built-in variables of CUDA C++, and the little of the C library that kernels have.

// Units that are linked share their state. A lone one keeps it to itself, which optimises better.
#if POLYGPU_RELOCATABLE
#define POLYGPU_STATE inline thread_local
#else
#define POLYGPU_STATE static thread_local
#endif

// The checker sets the built-in variables for the unit that it checks. There they are constants,
// since each call into that unit runs one thread, and the compiler instruments no read of them.
#if POLYGPU_CHECKER
#define POLYGPU_BUILT_IN(...) __attribute__((used)) __thread __VA_ARGS__
#elif POLYGPU_CHECKED
#define POLYGPU_BUILT_IN(...) extern __attribute__((visibility("hidden"), tls_model("local-dynamic"))) __thread __VA_ARGS__ const
#else
#define POLYGPU_BUILT_IN(...) POLYGPU_STATE __VA_ARGS__
#endif

// State that is used so often that it gets a register to itself, where the compiler can do that.
// A unit for the linker may meet one from a compiler that cannot.
#if defined(__x86_64__) && !defined(__clang__) && !POLYGPU_RELOCATABLE
#define POLYGPU_PINS_REGISTERS 1
#define POLYGPU_PINNED(declaration, name) register declaration __asm__(name)
#else
#define POLYGPU_PINNED(declaration, name) POLYGPU_STATE declaration
#endif

// For a function whose calls are told apart by their addresses. GCC has options for that.
#ifdef __clang__
#define POLYGPU_NOT_MERGED __attribute__((convergent, nomerge))
#else
#define POLYGPU_NOT_MERGED
#endif

// A block stays on one operating system thread, and a thread runs one block at a time.
POLYGPU_BUILT_IN(uint3) threadIdx, blockIdx;
#if POLYGPU_CHECKED
// GCC takes no `dim3` for a constant, since that has a constructor. The two convert to each other.
POLYGPU_BUILT_IN(uint3) blockDim, gridDim;
#else
POLYGPU_BUILT_IN(dim3) blockDim, gridDim;
#endif
constexpr int warpSize = POLYGPU_WARP_SIZE;

#if POLYGPU_CHECKED
#define POLYGPU_WHEN_CHECKED(symbol) __asm__(symbol)
#else
#define POLYGPU_WHEN_CHECKED(symbol)
#endif

extern "C" {
void* malloc(size_t) noexcept POLYGPU_WHEN_CHECKED("__polygpu_malloc");
void free(void*) noexcept POLYGPU_WHEN_CHECKED("__polygpu_free");
void* memcpy(void*, const void*, size_t) noexcept POLYGPU_WHEN_CHECKED("__tsan_memcpy");
void* memset(void*, int, size_t) noexcept POLYGPU_WHEN_CHECKED("__tsan_memset");
}
inline void* operator new(size_t, void* place) noexcept { return place; }
inline void* operator new[](size_t, void* place) noexcept { return place; }

namespace __polygpu {

// The C library, under names that leave the usual ones to the user.
namespace libc {
struct timespec { long seconds, nanoseconds; };
int clock_gettime(int, timespec*) __asm__("clock_gettime");
int sched_yield() __asm__("sched_yield");
#if POLYGPU_CHECKED
int vdprintf(int, const char*, __builtin_va_list) __asm__("__polygpu_vdprintf");
#else
int vdprintf(int, const char*, __builtin_va_list) __asm__("vdprintf");
#endif
// A `jmp_buf`, which is smaller than this on every CPU.
struct alignas(16) JumpBuffer { char bytes[1024]; };
__attribute__((returns_twice)) int setjmp(JumpBuffer*) __asm__("_setjmp");
[[noreturn]] void longjmp(JumpBuffer*, int) __asm__("_longjmp");
}

template <class To, class From> inline To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    __builtin_memcpy(&to, &from, sizeof to);
    return to;
}

// Ends the launch with an error.
[[noreturn]] __attribute__((cold)) void fault(const char* what, const char* file = __builtin_FILE(),
                                              unsigned line = __builtin_LINE());

// It is never defined. The rewriter puts a call of it in the place of inline assembly.
__attribute__((error("the host backend cannot run inline assembly such as PTX; put a portable "
                     "version under #ifdef POLYGPU_HOST"))) void inline_assembly();

}  // namespace __polygpu

// Unbuffered, so that the text is out by the time the stream is synchronized.
__attribute__((format(printf, 1, 2))) inline int printf(const char* format, ...) {
    __builtin_va_list arguments;
    __builtin_va_start(arguments, format);
    int written = __polygpu::libc::vdprintf(1, format, arguments);
    __builtin_va_end(arguments);
    return written;
}

#define POLYGPU_TRAP(name, what)                                                              \
    [[noreturn]] __forceinline__ void name(const char* file = __builtin_FILE(), unsigned line = __builtin_LINE()) { \
        __polygpu::fault(what, file, line);                                                   \
    }
POLYGPU_TRAP(__trap, "__trap() was called")
POLYGPU_TRAP(__brkpt, "__brkpt() was called")
#undef POLYGPU_TRAP

// Nanoseconds, as from a 1 GHz clock.
inline long long clock64() {
    __polygpu::libc::timespec now;
    __polygpu::libc::clock_gettime(POLYGPU_CLOCK_MONOTONIC, &now);
    return now.seconds * 1000000000LL + now.nanoseconds;
}
inline long clock() { return (long)clock64(); }

#define POLYGPU_ASSERT(...) ((__VA_ARGS__) ? (void)0 : ::__polygpu::fault("assertion `" #__VA_ARGS__ "` failed"))
