// Reading a matrix in packs of 16 bytes. The program defines ALIGNED: whether every pack is whole, and
// at a multiple of 16 bytes.

#include "product.h"

constexpr int PACK = 16 / sizeof(Input);

struct Pack {
    unsigned words[4];

    __device__ Sum operator[](int index) const {
        Input values[PACK];
        memcpy(values, words, sizeof values);
        return Sum(values[index]);
    }
};

// The elements from `first` on of a line of `length`, and zeros for those past its end.
// What is read only once is kept from pushing the rest out of the cache.
template <bool IS_READ_ONCE>
__device__ Pack load(const Input* line, uint64_t step, unsigned first, unsigned length) {
    Pack pack = {};
    if (ALIGNED && first < length) {
        const uint4* from = (const uint4*)(line + first);
        const uint4 bits = IS_READ_ONCE ? __ldcs(from) : *from;
        pack = {{bits.x, bits.y, bits.z, bits.w}};
    } else if (!ALIGNED) {
        Input values[PACK];
#pragma unroll
        for (int i = 0; i < PACK; i++) values[i] = first + i < length ? line[(first + i) * step] : Input(0.0f);
        memcpy(pack.words, values, sizeof values);
    }
    return pack;
}
