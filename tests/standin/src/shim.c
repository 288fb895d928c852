// The start of every stand-in library. A line of FORWARD follows for each symbol.
#include <stdlib.h>

typedef unsigned long word;
static word (*entry)(const void *library, const char *symbol, const word *arguments);

__attribute__((constructor)) static void find_entry(void) {
    entry = (void *)strtoul(getenv("POLYGPU_STANDIN_ENTRY"), 0, 10);
}

// Every modelled call takes at most 32 words of arguments. On x86-64 and AArch64 Linux each
// has a register or a stack word of its own, and reading surplus ones is harmless.
#define EIGHT(type, x) \
    type x##0, type x##1, type x##2, type x##3, type x##4, type x##5, type x##6, type x##7
#define ALL(type) EIGHT(type, a), EIGHT(type, b), EIGHT(type, c), EIGHT(type, d)
#define FORWARD(name) \
    word name(ALL(word)) { return entry(&entry, #name, (word[]){ALL()}); }
