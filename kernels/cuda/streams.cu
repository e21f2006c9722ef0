// These kernels touch each element once. A thread takes four elements at a time, and the first threads
// also take one each of the up to three that are left over.

template <class Formula>
__device__ void map(Formula f, Index n, const float* __restrict__ a, const float* __restrict__ b,
                    float* __restrict__ out) {
    const Index i = thread_number();
    if (i < n / 4) {
        const float4 x = fours(a)[i], y = fours(b)[i];
        fours(out)[i] = make_float4(f(x.x, y.x), f(x.y, y.y), f(x.z, y.z), f(x.w, y.w));
    }
    if (i < n % 4) out[n - 1 - i] = f(a[n - 1 - i], b[n - 1 - i]);
}

extern "C" __global__ void triad(Index n, const float* a, const float* b, float* out) {
    map([](float x, float y) { return x + 3 * y; }, n, a, b, out);
}

extern "C" __global__ void chain(Index n, const float* a, const float* b, float* out) {
    map([](float x, float y) { return fabsf(x * y + x) * 0.5f + y; }, n, a, b, out);
}

// This leaves one sum per block. A second launch, of one block, adds those up.
extern "C" __global__ void sum(Index n, const float* __restrict__ x, float* __restrict__ sums) {
    float4 own = make_float4(thread_number() < n % 4 ? x[n - 1 - thread_number()] : 0, 0, 0, 0);
#pragma unroll 4
    for (Index i = thread_number(); i < n / 4; i += thread_count()) {
        const float4 next = fours(x)[i];
        own = make_float4(own.x + next.x, own.y + next.y, own.z + next.z, own.w + next.w);
    }
    const float total = across_block((own.x + own.y) + (own.z + own.w), Plus());
    if (threadIdx.x == 0) sums[blockIdx.x] = total;
}
