// Over 4 KiB of parameters, which a cubin describes in another way.

struct Large { char bytes[20001]; };
struct Page { int words[1024]; };

extern "C" __global__ void one_large(char a, Large large, int* out) { *out = large.bytes[20000] + a; }
extern "C" __global__ void two_pages(Page a, Page b, short, int* out) { *out = a.words[1] + b.words[2]; }
extern "C" __global__ void small_beside_them(int, double) {}
