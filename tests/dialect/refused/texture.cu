extern "C" __global__ void k(float* out,
                             cudaTextureObject_t image) {  // error: textures
    *out = tex2D<float>(image, 0, 0);
}
