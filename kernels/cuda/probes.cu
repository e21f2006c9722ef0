// Each of these kernels probes one limit of a GPU: arithmetic, a cache, divergence or latency.

// Each thread runs one dependent chain, so that only more resident threads can fill the pipes.
template <class T> __device__ void iterate(Index n, int steps, T a, T b, const T* x, T* out) {
    if (const Index i = thread_number(); i < n) {
        T value = x[i];
#pragma unroll 128
        for (int step = 0; step < steps; step++) value = value * a + b;
        out[i] = value;
    }
}

extern "C" __global__ void fma_float32(Index n, int steps, float a, float b, const float* x, float* out) {
    iterate(n, steps, a, b, x, out);
}

extern "C" __global__ void fma_float64(Index n, int steps, double a, double b, const double* x, double* out) {
    iterate(n, steps, a, b, x, out);
}

// Each thread reads the same elements in every pass. The result is one sum per block.
template <class Load> __device__ void reread(Load load, Index n, int passes, const float* x, float* sums) {
    constexpr int IN_FLOAT = 64;  // passes summed in float, which is too few for rounding errors to add up
    double total = thread_number() < n % 4 ? double(passes) * x[n - 1 - thread_number()] : 0;
    for (Index done = 0; done < passes; done += IN_FLOAT) {
        float own = 0;
        for (int left = passes - done < IN_FLOAT ? passes - done : IN_FLOAT; left; left--) {
            asm volatile("" ::: "memory");
#pragma unroll 4
            for (Index i = thread_number(); i < n / 4; i += thread_count()) {
                const float4 next = load(fours(x) + i);
                own += (next.x + next.y) + (next.z + next.w);
            }
        }
        total += own;
    }
    total = across_block(total, Plus());
    if (threadIdx.x == 0) sums[blockIdx.x] = float(total);
}

extern "C" __global__ void read_nearest(Index n, int passes, const float* x, float* sums) {
    reread([](const float4* at) { return *at; }, n, passes, x, sums);
}

// These loads bypass the L1 caches, which on a large GPU add up to more than half of L2.
extern "C" __global__ void read_l2(Index n, int passes, const float* x, float* sums) {
    reread([](const float4* at) { return __ldcg(at); }, n, passes, x, sums);
}

// A warp whose threads disagree runs both loops, one after the other.
extern "C" __global__ void branch(Index n, int steps, float a, float b, const float* x, const float* conditions,
                                  float* out) {
    if (const Index i = thread_number(); i < n) {
        float value = x[i];
        if (conditions[i] > 0) {
            for (int step = 0; step < steps; step++) value = value * a + b;
        } else {
            for (int step = 0; step < steps; step++) value = b - value * a;
        }
        out[i] = value;
    }
}

extern "C" __global__ void chase(Index chains, int steps, int node_elements, const int* table, const int* starts,
                                 int* ends, float* out) {
    if (const Index i = thread_number(); i < chains) {
        int position = starts[i];
        for (int step = 0; step < steps; step++) position = table[position];
        ends[i] = position;
        out[i] = float(position / node_elements);
    }
}
