// Atomics, and loads and stores with cache hints.

namespace __polygpu {

// CUDA's atomics order no other access, and the checker holds kernels to that.
constexpr int atomic_order = POLYGPU_CHECKED ? __ATOMIC_RELAXED : __ATOMIC_SEQ_CST;

// Replaces `*address` with `change(*address)`, and returns what it was. The checker knows a sum by
// its weak exchange.
template <bool IsSum, class T, class Change> inline T update(T* address, Change change) {
    T old, next;
    __atomic_load(address, &old, __ATOMIC_RELAXED);
    do next = change(old);
    while (!__atomic_compare_exchange(address, &old, &next, IsSum, atomic_order, __ATOMIC_RELAXED));
    return old;
}

// Gives back the `old` value of an atomic, after which a thread that `may_spin` lets others run.
// The checker sees to that itself.
template <class T> __forceinline__ T polled(T old, bool may_spin) {
#if !POLYGPU_CHECKED
    if (may_spin) Block::spin();
#endif
    return old;
}

template <class T> struct Same { using type = T; };

}  // namespace __polygpu

// They are templates, so that a source may supply those for the types that CUDA lacks.
#define POLYGPU_ATOMIC(name, T, ...)                                                          \
    template <class = void> inline T name(T* address, T value) { return __VA_ARGS__; }
#define POLYGPU_FETCH(name, T, operation)                                                     \
    POLYGPU_ATOMIC(name, T, __polygpu::polled(__atomic_##operation(address, value, __polygpu::atomic_order), \
                                              __builtin_constant_p(value) && !value))
#define POLYGPU_UPDATE(name, T, is_sum, next)                                                 \
    POLYGPU_ATOMIC(name, T, __polygpu::update<is_sum>(address, [value](T old) -> T { return next; }))
#define POLYGPU_CAS(T)                                                                        \
    template <class = void> inline T atomicCAS(T* address, T expected, T value) {             \
        T old = expected;                                                                     \
        __atomic_compare_exchange_n(address, &old, value, false, __polygpu::atomic_order, __ATOMIC_RELAXED); \
        return __polygpu::polled(old, old != expected || old == value);                       \
    }
#define POLYGPU_EXCHANGE(T)                                                                   \
    template <class = void> inline T atomicExch(T* address, T value) {                        \
        T old;                                                                                \
        __atomic_exchange(address, &value, &old, __polygpu::atomic_order);                    \
        return __polygpu::polled(old, old == value);                                          \
    }
#define POLYGPU_INTEGER_ATOMICS(T)                                                            \
    POLYGPU_FETCH(atomicAdd, T, fetch_add)                                                    \
    POLYGPU_FETCH(atomicSub, T, fetch_sub)                                                    \
    POLYGPU_FETCH(atomicAnd, T, fetch_and)                                                    \
    POLYGPU_FETCH(atomicOr, T, fetch_or)                                                      \
    POLYGPU_FETCH(atomicXor, T, fetch_xor)                                                    \
    POLYGPU_EXCHANGE(T)                                                                       \
    POLYGPU_UPDATE(atomicMin, T, false, value < old ? value : old)                            \
    POLYGPU_UPDATE(atomicMax, T, false, value > old ? value : old)                            \
    POLYGPU_CAS(T)
POLYGPU_INTEGER_ATOMICS(int)
POLYGPU_INTEGER_ATOMICS(unsigned)
POLYGPU_INTEGER_ATOMICS(long long)
POLYGPU_INTEGER_ATOMICS(unsigned long long)
POLYGPU_CAS(unsigned short)
POLYGPU_UPDATE(atomicInc, unsigned, true, old >= value ? 0 : old + 1)
POLYGPU_UPDATE(atomicDec, unsigned, true, old == 0 || old > value ? value : old - 1)
POLYGPU_UPDATE(atomicAdd, float, true, old + value)
POLYGPU_UPDATE(atomicAdd, double, true, old + value)
POLYGPU_EXCHANGE(float)
POLYGPU_EXCHANGE(double)

// Every atomic has the widest scope.
#define POLYGPU_SCOPES(name)                                                                  \
    template <class T, class... V> inline T name##_block(T* address, V... values) {           \
        return name(address, values...);                                                      \
    }                                                                                         \
    template <class T, class... V> inline T name##_system(T* address, V... values) {          \
        return name(address, values...);                                                      \
    }
POLYGPU_SCOPES(atomicAdd) POLYGPU_SCOPES(atomicSub) POLYGPU_SCOPES(atomicExch)
POLYGPU_SCOPES(atomicAnd) POLYGPU_SCOPES(atomicOr) POLYGPU_SCOPES(atomicXor)
POLYGPU_SCOPES(atomicMin) POLYGPU_SCOPES(atomicMax) POLYGPU_SCOPES(atomicCAS)
POLYGPU_SCOPES(atomicInc) POLYGPU_SCOPES(atomicDec)

#define POLYGPU_LOAD(name) template <class T> inline T name(const T* address) { return *address; }
POLYGPU_LOAD(__ldg) POLYGPU_LOAD(__ldca) POLYGPU_LOAD(__ldcg) POLYGPU_LOAD(__ldcs)
POLYGPU_LOAD(__ldlu)
template <class T> inline T __ldcv(const T* address) {
    __asm__ volatile("" ::: "memory");
    return *address;
}

#define POLYGPU_STORE(name)                                                                   \
    template <class T> inline void name(T* address, typename __polygpu::Same<T>::type value) { \
        *address = value;                                                                     \
    }
POLYGPU_STORE(__stwb) POLYGPU_STORE(__stcg) POLYGPU_STORE(__stcs) POLYGPU_STORE(__stwt)

#undef POLYGPU_ATOMIC
#undef POLYGPU_FETCH
#undef POLYGPU_UPDATE
#undef POLYGPU_CAS
#undef POLYGPU_EXCHANGE
#undef POLYGPU_INTEGER_ATOMICS
#undef POLYGPU_SCOPES
#undef POLYGPU_LOAD
#undef POLYGPU_STORE
