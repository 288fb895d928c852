// NVRTC has `assert` already, and on ROCm it comes on demand.
#if POLYGPU_HOST && !defined(assert)
#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert POLYGPU_ASSERT
#endif
#endif
