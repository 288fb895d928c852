__global__ void child(int* out) { *out = 1; }
extern "C" void launch(int* out) {
    cudaTextureObject_t table;  // error: textures
    child<<<1, 1>>>(out);
}
