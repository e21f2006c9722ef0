// Each block works on one row. The later sweeps over a row find it in the cache.
// 16-byte loads need a row length that is a multiple of four, or some rows would be misaligned.

template <class Term, class Combine>
__device__ float fold(const float* __restrict__ row, Index columns, float own, Term f, Combine combine) {
    if (columns % 4 == 0) {
        for (Index i = threadIdx.x; i < columns / 4; i += blockDim.x) {
            const float4 x = fours(row)[i];
            own = combine(own, combine(combine(f(x.x), f(x.y)), combine(f(x.z), f(x.w))));
        }
    } else {
        for (Index i = threadIdx.x; i < columns; i += blockDim.x) own = combine(own, f(row[i]));
    }
    return across_block(own, combine);
}

template <class Formula>
__device__ void write(const float* __restrict__ row, Index columns, float* __restrict__ out, Formula f) {
    if (columns % 4 == 0) {
        for (Index i = threadIdx.x; i < columns / 4; i += blockDim.x) {
            const float4 x = fours(row)[i];
            fours(out)[i] = make_float4(f(x.x), f(x.y), f(x.z), f(x.w));
        }
    } else {
        for (Index i = threadIdx.x; i < columns; i += blockDim.x) out[i] = f(row[i]);
    }
}

extern "C" __global__ void softmax(Index columns, const float* x, float* out) {
    const float* row = x + blockIdx.x * columns;
    const float top = fold(row, columns, row[0], [](float v) { return v; }, Greater());
    const float factor = 1 / fold(row, columns, 0, [=](float v) { return expf(v - top); }, Plus());
    write(row, columns, out + blockIdx.x * columns, [=](float v) { return expf(v - top) * factor; });
}

// Values are taken relative to the first element, or a large mean would round the deviations away.
extern "C" __global__ void layernorm(Index columns, float epsilon, const float* x, float* out) {
    const float* row = x + blockIdx.x * columns;
    const float first = row[0];
    const float mean = fold(row, columns, 0, [=](float v) { return v - first; }, Plus()) / columns;
    const auto deviation = [=](float v) { return v - first - mean; };
    const auto square = [=](float v) { return deviation(v) * deviation(v); };
    const float factor = 1 / sqrtf(fold(row, columns, 0, square, Plus()) / columns + epsilon);
    write(row, columns, out + blockIdx.x * columns, [=](float v) { return deviation(v) * factor; });
}
