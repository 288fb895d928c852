// Rust's names for C's types, so that the tables' spellings compile as they are.
#include <stddef.h>
#include <stdint.h>

typedef void c_void;
typedef char c_char;
typedef unsigned char c_uchar;
typedef short c_short;
typedef unsigned short c_ushort;
typedef int c_int;
typedef unsigned c_uint;
typedef long c_long;
typedef unsigned long c_ulong;
typedef long long c_longlong;
typedef unsigned long long c_ulonglong;
typedef float c_float, f32;
typedef double c_double, f64;
typedef int32_t i32;
typedef int64_t i64;
typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef size_t usize;

// In C, HIP gives this one only a tag.
typedef enum hipLimit_t hipLimit_t;

// NVTX gives these no name.
#ifdef NVTX_VERSION
typedef int (*GetModuleFunctionTable_fn)(NvtxCallbackModule, NvtxFunctionTable *, unsigned *);
typedef void (*SetInjectionNvtxVersion_fn)(uint32_t);
#endif

#define HAS_TYPE(value, ...) __builtin_types_compatible_p(__typeof__(value), __VA_ARGS__)
#define TEXT_OF(name) #name
#define EXPANDS_TO(name, text) (__builtin_strcmp(TEXT_OF(name), text) == 0)
