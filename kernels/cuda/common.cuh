// This text is put in front of every .cu file. Blocks are one-dimensional, and hold only whole warps.

typedef long long Index;
constexpr int WARP = 32;

__device__ inline Index thread_number() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline Index thread_count() { return Index(gridDim.x) * blockDim.x; }

// Views floats in fours, for 16-byte loads and stores. cupy's allocations are aligned far beyond that.
__device__ inline const float4* fours(const float* x) { return reinterpret_cast<const float4*>(x); }
__device__ inline float4* fours(float* x) { return reinterpret_cast<float4*>(x); }

struct Plus {
    template <class T> __device__ T operator()(T a, T b) const { return a + b; }
};
struct Greater {
    __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Combines one value from each thread. Every thread of the block must call it, and each gets the result.
template <class T, class Combine> __device__ T across_block(T value, Combine combine) {
    __shared__ T of_warps[WARP];
    for (int distance = WARP / 2; distance; distance /= 2)
        value = combine(value, __shfl_xor_sync(0xffffffffu, value, distance));
    if (threadIdx.x % WARP == 0) of_warps[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warps[0];
    for (unsigned warp = 1; warp < blockDim.x / WARP; warp++) value = combine(value, of_warps[warp]);
    __syncthreads();  // before the next call writes of_warps again
    return value;
}
