// The start of every stand-in library. A line of FORWARD follows for each symbol.
#include <stdlib.h>

typedef unsigned long word;
static word (*entry)(const void *library, const char *symbol, const word *arguments);

__attribute__((constructor)) static void find_entry(void) {
    entry = (void *)strtoul(getenv("POLYGPU_STANDIN_ENTRY"), 0, 10);
}

// Every modelled call takes at most 14 words of arguments. On x86-64 and AArch64 Linux each
// has a register or a stack word of its own, and reading surplus ones is harmless.
#define FORWARD(name)                                                                    \
    word name(word a, word b, word c, word d, word e, word f, word g, word h, word i,    \
              word j, word k, word l, word m, word n) {                                  \
        return entry(&entry, #name, (word[]){a, b, c, d, e, f, g, h, i, j, k, l, m, n}); \
    }
