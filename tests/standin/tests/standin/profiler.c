// A profiler that writes each call to the file in PROFILER_LOG. It is an NVTX tool, or with ROCTX
// defined, a ROCTx.
#include <stdio.h>
#include <stdlib.h>

static int note(const char *what, const char *name) {
    FILE *log = fopen(getenv("PROFILER_LOG"), "a");
    fprintf(log, "%s %s;", what, name);
    return fclose(log);
}

#ifndef ROCTX
#define EXPORT static
#else
#define EXPORT
#endif

EXPORT void roctxMarkA(const char *name) { note("mark", name); }
EXPORT int roctxRangePushA(const char *name) { return note("push", name); }
EXPORT int roctxRangePop(void) { return note("pop", ""); }
EXPORT unsigned long roctxRangeStartA(const char *name) { return note("start", name) + (7ul << 40); }
EXPORT void roctxRangeStop(unsigned long id) { note("stop", id == 7ul << 40 ? "it" : "another"); }

#ifndef ROCTX
struct Callbacks {
    size_t size;
    int (*table_of)(int module, void ****table, unsigned *len);
};

int InitializeInjectionNvtx2(const void *(*export_table)(unsigned id)) {
    const struct Callbacks *callbacks = export_table(1);
    const unsigned *version = export_table(3);
    if (!callbacks || !version || version[2] != 3 || export_table(99)) return 0;
    void ***table;
    unsigned len;
    // As real tools do, it fills every slot of every module. The core's table comes last.
    for (int module = 6; module > 0; module--) {
        if (!callbacks->table_of(module, &table, &len) || table[len]) return 0;
        for (unsigned slot = 1; slot < len; slot++) *table[slot] = abort;
    }
    *table[2] = roctxMarkA;
    *table[5] = roctxRangeStartA;
    *table[7] = roctxRangeStop;
    *table[9] = roctxRangePushA;
    *table[11] = roctxRangePop;
    return 1;
}
#endif
