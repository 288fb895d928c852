// Switching between stacks, on CPUs for which fiber.h has no switch of its own. `prepare` makes a
// context that starts in `entry`, which never returns; `swap` saves the running context and resumes
// another.

#if defined(__aarch64__)

extern "C" __attribute__((visibility("hidden"))) void __polygpu_swap(void** save, void* resume);

// Only the registers that a callee must preserve are saved.
__asm__(".pushsection .text\n"
        ".p2align 4\n"
        ".type __polygpu_swap, %function\n"
        "__polygpu_swap:\n"
        "sub sp, sp, #160\n"
        "stp x19, x20, [sp]; stp x21, x22, [sp, #16]; stp x23, x24, [sp, #32]\n"
        "stp x25, x26, [sp, #48]; stp x27, x28, [sp, #64]; stp x29, x30, [sp, #80]\n"
        "stp d8, d9, [sp, #96]; stp d10, d11, [sp, #112]\n"
        "stp d12, d13, [sp, #128]; stp d14, d15, [sp, #144]\n"
        "mov x2, sp; str x2, [x0]\n"
        "mov sp, x1\n"
        "ldp x19, x20, [sp]; ldp x21, x22, [sp, #16]; ldp x23, x24, [sp, #32]\n"
        "ldp x25, x26, [sp, #48]; ldp x27, x28, [sp, #64]; ldp x29, x30, [sp, #80]\n"
        "ldp d8, d9, [sp, #96]; ldp d10, d11, [sp, #112]\n"
        "ldp d12, d13, [sp, #128]; ldp d14, d15, [sp, #144]\n"
        "add sp, sp, #160\n"
        "ret\n"
        ".size __polygpu_swap, . - __polygpu_swap\n"
        ".popsection\n");

namespace __polygpu {

struct Context {
    void* stack_pointer;

    void prepare(char* top, size_t, void (*entry)()) {
        void** frame = (void**)top - 20;
        frame[10] = nullptr;       // x29
        frame[11] = (void*)entry;  // x30
        stack_pointer = frame;
    }

    void swap(Context& next) { __polygpu_swap(&stack_pointer, next.stack_pointer); }
};

}  // namespace __polygpu

#elif !defined(__x86_64__)

namespace __polygpu {

// The C library's ucontext_t, whose layout the library passes in. It is slower: every switch
// sets the signal mask.
struct alignas(16) Context {
    char bytes[POLYGPU_UCONTEXT_BYTES];

    static int get(Context*) __asm__("getcontext");
    static void make(Context*, void (*)(), int, ...) __asm__("makecontext");
    static int exchange(Context*, Context*) __asm__("swapcontext");

    void prepare(char* top, size_t size, void (*entry)()) {
        get(this);
        *(char**)(bytes + POLYGPU_UCONTEXT_STACK) = top - size;
        *(size_t*)(bytes + POLYGPU_UCONTEXT_STACK_SIZE) = size;
        make(this, entry, 0);
    }

    void swap(Context& next) { exchange(this, &next); }
};

}  // namespace __polygpu

#endif
