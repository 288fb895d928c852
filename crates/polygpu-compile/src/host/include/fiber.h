// One thread of a block, and the switch from one to the next. The switch is most of what a kernel
// with barriers or warp operations costs, so it is a few instructions within the kernel's own code.

namespace __polygpu {

#ifdef __x86_64__

// Like the `Context` of context.h, but the compiler saves the registers, and so only those in use.
struct Context {
    void *stack_pointer, *frame_pointer, *resume_at;

    void prepare(char* top, size_t, void (*entry)()) {
        // A null return address ends backtraces.
        void** frame = (void**)top - 1;
        *frame = nullptr;
        stack_pointer = frame;
        resume_at = (void*)entry;
    }

    __attribute__((always_inline)) void swap(Context& next) {
        Context *from = this, *to = &next;
        __asm__ volatile("lea 1f(%%rip), %%rax\n"
                         "mov %%rsp, (%0); mov %%rbp, 8(%0); mov %%rax, 16(%0)\n"
                         "mov (%1), %%rsp; mov 8(%1), %%rbp; jmp *16(%1)\n"
                         "1:"
                         : "+D"(from), "+S"(to)
#if POLYGPU_PINS_REGISTERS
                           , "+r"(fiber)
#endif
                         :
                         : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13",
#if !POLYGPU_PINS_REGISTERS
                           "r14", "r15",
#elif !POLYGPU_CHECKER
                           "r14",
#endif
#ifdef __APX_F__
                           "r16", "r17", "r18", "r19", "r20", "r21", "r22", "r23", "r24", "r25",
                           "r26", "r27", "r28", "r29", "r30", "r31",
#endif
#ifdef __AVX512F__
                           "xmm16", "xmm17", "xmm18", "xmm19", "xmm20", "xmm21", "xmm22", "xmm23",
                           "xmm24", "xmm25", "xmm26", "xmm27", "xmm28", "xmm29", "xmm30", "xmm31",
                           "k0", "k1", "k2", "k3", "k4", "k5", "k6", "k7",
#endif
                           "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8",
                           "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15", "st",
                           "st(1)", "st(2)", "st(3)", "st(4)", "st(5)", "st(6)", "st(7)", "cc",
                           "memory");
    }
};

#endif

struct alignas(64) Fiber {
    Context context;
    // The one after it in its round, or null for the last.
    Fiber* next;
    // What it has stopped for. A warp operation leaves its result in `result`.
    Word value, result;
    Lanes mask;
    Meeting meeting;
    unsigned char source;
    unsigned char lane;
    // Its `threadIdx`, narrowed so that a fiber fills one cache line.
    unsigned char z;
    unsigned short x, y;

    uint3 index() const { return {x, y, z}; }
};

}  // namespace __polygpu
