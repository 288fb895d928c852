// NVTX. Its calls do nothing, as they do without a profiler.
#pragma once
#include <stdint.h>

#define NVTX_VERSION 3
#define NVTX_EVENT_ATTRIB_STRUCT_SIZE ((uint16_t)sizeof(nvtxEventAttributes_t))

enum { NVTX_COLOR_UNKNOWN, NVTX_COLOR_ARGB };
enum { NVTX_MESSAGE_UNKNOWN, NVTX_MESSAGE_TYPE_ASCII, NVTX_MESSAGE_TYPE_UNICODE, NVTX_MESSAGE_TYPE_REGISTERED };
enum { NVTX_PAYLOAD_UNKNOWN, NVTX_PAYLOAD_TYPE_UNSIGNED_INT64, NVTX_PAYLOAD_TYPE_INT64, NVTX_PAYLOAD_TYPE_DOUBLE };

typedef uint64_t nvtxRangeId_t;
typedef struct polygpu_nvtx_domain* nvtxDomainHandle_t;
typedef struct polygpu_nvtx_string* nvtxStringHandle_t;
typedef struct nvtxEventAttributes_t {
    uint16_t version, size;
    uint32_t category;
    int32_t colorType;
    uint32_t color;
    int32_t payloadType, reserved0;
    union { uint64_t ullValue; int64_t llValue; double dValue; } payload;
    int32_t messageType;
    union { const char* ascii; const wchar_t* unicode; nvtxStringHandle_t registered; } message;
} nvtxEventAttributes_t;

#define POLYGPU_NOTHING(Result, name, ...) static inline Result nvtx##name(__VA_ARGS__) { return (Result)0; }
#define POLYGPU_WITH_TEXT(Result, name, ...) POLYGPU_NOTHING(Result, name, __VA_ARGS__) POLYGPU_NOTHING(Result, name##A, __VA_ARGS__)
#define POLYGPU_EVENT(Result, name)                                                           \
    POLYGPU_WITH_TEXT(Result, name, const char*)                                              \
    POLYGPU_NOTHING(Result, name##Ex, const nvtxEventAttributes_t*)                           \
    POLYGPU_NOTHING(Result, Domain##name##Ex, nvtxDomainHandle_t, const nvtxEventAttributes_t*)
POLYGPU_EVENT(void, Mark) POLYGPU_EVENT(int, RangePush) POLYGPU_EVENT(nvtxRangeId_t, RangeStart)
POLYGPU_NOTHING(int, RangePop, void) POLYGPU_NOTHING(int, DomainRangePop, nvtxDomainHandle_t)
POLYGPU_NOTHING(void, RangeEnd, nvtxRangeId_t) POLYGPU_NOTHING(void, DomainRangeEnd, nvtxDomainHandle_t, nvtxRangeId_t)
POLYGPU_WITH_TEXT(nvtxDomainHandle_t, DomainCreate, const char*) POLYGPU_NOTHING(void, DomainDestroy, nvtxDomainHandle_t)
POLYGPU_WITH_TEXT(nvtxStringHandle_t, DomainRegisterString, nvtxDomainHandle_t, const char*)
POLYGPU_WITH_TEXT(void, NameCategory, uint32_t, const char*) POLYGPU_WITH_TEXT(void, NameOsThread, uint32_t, const char*)
POLYGPU_WITH_TEXT(void, NameCudaDevice, int, const char*)
POLYGPU_WITH_TEXT(void, NameCudaStream, cudaStream_t, const char*) POLYGPU_WITH_TEXT(void, NameCudaEvent, cudaEvent_t, const char*)
#undef POLYGPU_NOTHING
#undef POLYGPU_WITH_TEXT
#undef POLYGPU_EVENT
