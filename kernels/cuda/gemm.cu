// These two kernels are steps on the way to the vendor's GEMM. Blocks are 16 x 16 threads, numbered row by row.

constexpr int SIDE = 16;
// Each thread of `tiled` keeps EACH x EACH results in registers.
constexpr int EACH = 4, TILE = SIDE * EACH;

struct Place {
    Index row, column;  // the position of the block's first result
    int down, across;   // the position of the thread within its block
};

__device__ inline Place place(Index n, int tile) {
    const Index tiles = (n + tile - 1) / tile;
    return {blockIdx.x / tiles * tile, blockIdx.x % tiles * tile, int(threadIdx.x / SIDE), int(threadIdx.x % SIDE)};
}

// Each thread computes one result, with two loads from global memory for every multiplication.
extern "C" __global__ void naive(Index m, Index k, Index n, const float* a, const float* b, float* out) {
    const Place at = place(n, SIDE);
    const Index row = at.row + at.down, column = at.column + at.across;
    if (row < m && column < n) {
        float sum = 0;
        for (Index i = 0; i < k; i++) sum += a[row * k + i] * b[i * n + column];
        out[row * n + column] = sum;
    }
}

// Each value goes to shared memory once, and is used TILE times from there.
extern "C" __global__ void tiled(Index m, Index k, Index n, const float* a, const float* b, float* out) {
    __shared__ float left[TILE][SIDE + 1], right[SIDE][TILE];  // the 1 keeps rows in different banks
    const Place at = place(n, TILE);
    float sums[EACH][EACH] = {};
    for (Index start = 0; start < k; start += SIDE) {
#pragma unroll
        for (int part = 0; part < TILE; part += SIDE) {
            const Index row = at.row + part + at.down, column = at.column + part + at.across;
            const Index in_a = start + at.across, in_b = start + at.down;
            left[part + at.down][at.across] = row < m && in_a < k ? a[row * k + in_a] : 0;
            right[at.down][part + at.across] = in_b < k && column < n ? b[in_b * n + column] : 0;
        }
        __syncthreads();
#pragma unroll
        for (int i = 0; i < SIDE; i++)
#pragma unroll
            for (int r = 0; r < EACH; r++)
#pragma unroll
                for (int c = 0; c < EACH; c++)
                    sums[r][c] += left[r * SIDE + at.down][i] * right[i][c * SIDE + at.across];
        __syncthreads();
    }
#pragma unroll
    for (int r = 0; r < EACH; r++)
#pragma unroll
        for (int c = 0; c < EACH; c++) {
            const Index row = at.row + r * SIDE + at.down, column = at.column + c * SIDE + at.across;
            if (row < m && column < n) out[row * n + column] = sums[r][c];
        }
}
