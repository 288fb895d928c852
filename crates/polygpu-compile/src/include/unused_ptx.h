// Lets AMD's compiler pass over inline PTX that no kernel reaches, as in a header
// of helpers. clang refuses PTX's operands wherever it sees them, so each statement becomes one
// that fails only if it is assembled. An empty one stays the barrier that it was.
#pragma once
#pragma clang diagnostic ignored "-Wkeyword-macro"
#define POLYGPU_REFUSE(...) (".if %0\n.error \"inline assembly for NVIDIA\"\n.endif" :: "n"(#__VA_ARGS__[1] != '"') : "memory")

// A macro with parameters expands only before a parenthesis, so other uses of `volatile` stay.
#define asm(...) asm POLYGPU_REFUSE(__VA_ARGS__)
#define __asm(...) __asm POLYGPU_REFUSE(__VA_ARGS__)
#define __asm__(...) __asm__ POLYGPU_REFUSE(__VA_ARGS__)
#define volatile(...) volatile POLYGPU_REFUSE(__VA_ARGS__)
#define __volatile__(...) __volatile__ POLYGPU_REFUSE(__VA_ARGS__)
