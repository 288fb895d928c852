// The functions that the thread sanitizer calls for atomics, fences and `volatile` accesses.

namespace __polygpu {

// The thread looks at a flag or a lock. If it keeps doing so, the others get to run.
inline void look(const void* site) {
    if (++checker->looks >= Block::looks_in_a_turn) pause(0, site);
}

POLYGPU_APART void read_volatile(const void* address, size_t size, const void* site) {
    if (is_on_stack(address)) return read_local(address, size, site);
    store(checker->storing_end, (const char*)nullptr);
    acquire_polled();
    look(site);
    Thread& thread = own();
    checker->block.has_spun |= thread.looked_at == address && thread.looked_from == site;
    thread.looked_at = address, thread.looked_from = site;
    use_slowly(address, size, Use::VolatileRead, site);
    checker->polled = (const char*)address;
}

POLYGPU_APART void write_volatile(const void* address, size_t size, const void* site) {
    if (is_on_stack(address)) return;
    bool is_flag = checker->block.uses_flags && fences().in[InBlock].thread;
    use_slowly(address, size, is_flag ? Use::Flag : Use::VolatileWrite, site);
    own().looked_at = nullptr;
    if (!is_flag) own().unfenced = {(char*)address, size, checker->stamp};
    release(address);
}

// Its last `volatile` store may be a result that the atomic is meant to announce.
inline void publish_unfenced(const void* site) {
    auto& stored = own().unfenced;
    if (!stored.address || is_shared(stored.address) || fences().in[InGrid].thread) return;
    Word now = checker->stamp;
    checker->stamp = stored.stamp;
    use_slowly(stored.address, stored.bytes, Use::Published, site);
    checker->stamp = now;
    checker->block.published = stored.address;
    stored.address = nullptr;
}

// Whether a thread has read the shared word plainly since the last barrier.
inline bool has_plain_reader(const char* address) {
    const Cell& cell = cell_of(address);
    for (unsigned at = 0; cell.is_current() && at < cell.slots_in_use(); at++)
        if (cell.slots[at] >= checker->block.last_barrier && use_of(cell.slots[at]) == Use::Read) return true;
    return false;
}

// All that comes before an atomic. It `combines` unless it replaces the word whatever that holds.
POLYGPU_APART void before_atomic(char* address, size_t size, Use use, bool combines, int order, const void* site) {
    if ((size_t)address % size) report(Kind::Misaligned, site, address, size);
    store(checker->storing_end, (const char*)nullptr);
    acquire_polled();
    bool is_unset = false;
    if (is_shared(address)) is_unset = !cell_of(address).is_current() || !(cell_of(address).state & bytes_of(address, size));
    else if (const Region* region = region_at(address, size, false)) is_unset = !checker->trial && is_unwritten(*region, address, size);
    if (writes(use) && order >= __ATOMIC_RELEASE) fence(InGrid);
    if (writes(use) && !is_shared(address)) publish_unfenced(site);
    // The built-in minimum and maximum load first. If no plain read came before, none is a look ahead.
    if (use == Use::Exchange && address == checker->loaded && is_shared(address) && !has_plain_reader(address)) use = Use::Accumulate;
    use_slowly(address, size, use, site);
    // No trial could tell, since the result does not pass through the thread.
    if (combines && is_unset && (unsigned char)*address == poison) report(Kind::Unwritten, site, address, size);
    if (writes(use)) release(address);
}

// A trial leaves global memory alone, and gets the result that the block got before.
POLYGPU_APART Word replay_atomic(const void* address) {
    const Case& tried = *checker->trial->tried;
    const Event*& next = checker->replayed;
    while (next < tried.journal + tried.events && next->type != Event::Atomic) next++;
    if (next == tried.journal + tried.events || next->address != address) abandon();
    return next++->before;
}

POLYGPU_APART void after_atomic(const void* address, size_t size, Use use, Word old, Word operand, const void* site) {
    if (Event* event = is_shared(address) ? nullptr : add_event(Event::Atomic, address, size, old)) event->after = operand;
    acquire(address);
    // A sum does not wait for anything, and nor does the load that starts one.
    bool is_sum = use == Use::Accumulate && operand;
    if (writes(use) && !is_sum) look(site);
    if (!writes(use) && address == checker->loaded) look(site);
    checker->loaded = writes(use) ? nullptr : address;
}

// Runs `operation`, which gives the word's old value.
template <class T, class Operation>
POLYGPU_HOT T atomic(const volatile void* given, T operand, Use use, bool combines, int order, const void* site, Operation operation) {
    T* address = (T*)given;
    if (is_on_stack(address)) return operation(address);
    // The upper bits are hints.
    before_atomic((char*)address, sizeof(T), use, combines, order & 7, site);
    T old = checker->trial && !is_shared(address) ? T(replay_atomic(address)) : operation(address);
    after_atomic(address, sizeof(T), use, old, operand, site);
    return old;
}

extern "C" {

#define POLYGPU_VOLATILE(prefix, size)                                                        \
    void prefix##read##size(void* address) { read_volatile(address, size, POLYGPU_CALLER); }  \
    void prefix##write##size(void* address) { write_volatile(address, size, POLYGPU_CALLER); }
#define POLYGPU_EACH_SIZE(prefix)                                                             \
    POLYGPU_VOLATILE(prefix, 1) POLYGPU_VOLATILE(prefix, 2) POLYGPU_VOLATILE(prefix, 4)       \
    POLYGPU_VOLATILE(prefix, 8) POLYGPU_VOLATILE(prefix, 16)
POLYGPU_EACH_SIZE(__tsan_volatile_) POLYGPU_EACH_SIZE(__tsan_unaligned_volatile_)

#define POLYGPU_UPDATE(bits, T, name, built_in, use, combines)                                \
    T __tsan_atomic##bits##_##name(volatile void* address, T value, int order) {              \
        auto operation = [=](T* word) { return __atomic_##built_in(word, value, __ATOMIC_SEQ_CST); }; \
        return atomic<T>(address, value, Use::use, combines, order, POLYGPU_CALLER, operation); \
    }
#define POLYGPU_FETCH(bits, T, name, use) POLYGPU_UPDATE(bits, T, name, name, use, true)
#define POLYGPU_SWAP(T, use, expected)                                                        \
    atomic<T>(address, value, Use::use, true, order, POLYGPU_CALLER, [=](T* word) { return __sync_val_compare_and_swap(word, expected, value); })
// The built-in functions add floats in a loop of the weak kind, and use that for nothing else.
#define POLYGPU_EXCHANGE(bits, T, name, use)                                                  \
    bool __tsan_atomic##bits##_compare_exchange_##name(volatile void* address, void* expected, T value, int order, int) { \
        T wanted = *(T*)expected;                                                             \
        return (*(T*)expected = POLYGPU_SWAP(T, use, wanted)) == wanted;                      \
    }
#define POLYGPU_ATOMICS(bits, T)                                                              \
    T __tsan_atomic##bits##_load(const volatile void* address, int order) {                   \
        return atomic<T>(address, 0, Use::VolatileRead, true, order, POLYGPU_CALLER, [](T* word) { return load(*word); }); \
    }                                                                                         \
    void __tsan_atomic##bits##_store(volatile void* address, T value, int order) {            \
        atomic<T>(address, value, Use::Exchange, false, order, POLYGPU_CALLER, [=](T* word) { return store(*word, value), 0; }); \
    }                                                                                         \
    T __tsan_atomic##bits##_compare_exchange_val(volatile void* address, T expected, T value, int order, int) { \
        return POLYGPU_SWAP(T, Exchange, expected);                                           \
    }                                                                                         \
    POLYGPU_EXCHANGE(bits, T, strong, Exchange) POLYGPU_EXCHANGE(bits, T, weak, Accumulate)   \
    POLYGPU_UPDATE(bits, T, exchange, exchange_n, Exchange, false)                            \
    POLYGPU_FETCH(bits, T, fetch_add, Accumulate) POLYGPU_FETCH(bits, T, fetch_sub, Accumulate) \
    POLYGPU_FETCH(bits, T, fetch_and, Exchange) POLYGPU_FETCH(bits, T, fetch_or, Exchange)    \
    POLYGPU_FETCH(bits, T, fetch_xor, Accumulate) POLYGPU_FETCH(bits, T, fetch_nand, Exchange)
POLYGPU_ATOMICS(8, unsigned char)
POLYGPU_ATOMICS(16, unsigned short)
POLYGPU_ATOMICS(32, unsigned)
POLYGPU_ATOMICS(64, Word)

void __tsan_atomic_signal_fence(int) { fence(InBlock); }
void __tsan_atomic_thread_fence(int) {
    fence(InGrid);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

}  // extern "C"

}  // namespace __polygpu
