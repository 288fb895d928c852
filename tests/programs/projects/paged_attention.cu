// mistral.rs: keys and values go into a paged cache, and two sequences attend to them.
#include "arrays.h"

extern "C" void reshape_and_cache(void* key, void* value, void* key_cache, void* value_cache, int64_t* slots, int tokens, int heads,
                                  int head_size, int block_size, int x, int key_stride, int value_stride, cudaStream_t, uint32_t type,
                                  uint32_t cache_type, float*, float*);
extern "C" void paged_attention_v1_f16(void* out, void* query, void* key_cache, void* value_cache, void*, int kv_heads, float scale,
                                       float softcapping, uint32_t* tables, uint32_t* lengths, int block_size, int longest, int sequences,
                                       int heads, int head_size, int blocks_each, int query_stride, int block_stride, int head_stride,
                                       cudaStream_t, uint32_t cache_type, float*, float*, const float*);

int main() {
    const int heads = 4, kv_heads = 2, size = 64, page = 16, row = kv_heads * size;
    const std::vector<uint32_t> lengths = {37, 9}, tables = {3, 0, 2, 1, 0, 0};
    std::vector<int64_t> slots;
    for (int sequence = 0; sequence < 2; sequence++)
        for (uint32_t token = 0; token < lengths[sequence]; token++) slots.push_back(tables[sequence * 3 + token / page] * page + token % page);
    auto keys = random_values<half>(slots.size() * row), values = random_values<half>(slots.size() * row);
    auto queries = random_values<half>(2 * heads * size);

    cudaStream_t stream;
    OK(cudaStreamCreate(&stream));
    half *key_cache = device_array<half>(4 * page * row), *value_cache = device_array<half>(4 * page * row);
    half* out = device_array<half>(queries.size());
    reshape_and_cache(upload(keys), upload(values), key_cache, value_cache, upload(slots), slots.size(), kv_heads, size, page, 8, row, row,
                      stream, 0, 0, nullptr, nullptr);
    paged_attention_v1_f16(out, upload(queries), key_cache, value_cache, nullptr, kv_heads, 0.5f, 1, upload(tables), upload(lengths), page,
                           lengths[0], 2, heads, size, 3, heads * size, page * row, page * size, stream, 0, nullptr, nullptr, nullptr);

    std::vector<double> expected(queries.size());
    for (int index = 0; index < 2 * heads; index++) {
        const int sequence = index / heads, first = sequence * lengths[0] * row + index % heads / 2 * size;
        double total = 0;
        for (uint32_t token = 0; token < lengths[sequence]; token++) {
            double score = 0;
            for (int i = 0; i < size; i++) score += float(queries[index * size + i]) * float(keys[first + token * row + i]);
            total += exp(score / 2);
            for (int i = 0; i < size; i++) expected[index * size + i] += exp(score / 2) * float(values[first + token * row + i]);
        }
        for (int i = 0; i < size; i++) expected[index * size + i] /= total;
    }
    expect_close(out, expected, 5e-3);
    puts("ok");
}
