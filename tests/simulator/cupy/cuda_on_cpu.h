// Enough of CUDA to run a kernel with one CPU thread for each thread of a block. Blocks run in turn.
// The launch comes on standard input, and the arrays go back on standard output.

#include <assert.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tuple>
#include <vector>

#define __global__
#define __device__
#define __shared__ static

struct alignas(16) float4 { float x, y, z, w; };
struct Extent { unsigned x; };
static thread_local Extent threadIdx, blockIdx;
static Extent blockDim, gridDim;
// Not std::barrier, through which the thread sanitizer sees no races at all.
static pthread_barrier_t block_barrier, warp_barriers[32];

inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
template <class T> T __ldcg(const T* at) { return *at; }
inline void __syncthreads() { pthread_barrier_wait(&block_barrier); }

template <class T> T __shfl_xor_sync(unsigned mask, T value, int distance) {
    static T lanes[1024];
    assert(mask == 0xffffffffu && distance < 32);
    lanes[threadIdx.x] = value;
    pthread_barrier_wait(&warp_barriers[threadIdx.x / 32]);
    value = lanes[threadIdx.x ^ distance];
    pthread_barrier_wait(&warp_barriers[threadIdx.x / 32]);
    return value;
}

static std::vector<std::pair<void*, size_t>> arrays;

inline void take(void* into, size_t bytes) {
    if (fread(into, 1, bytes, stdin) != bytes) abort();
}

// Each array is an allocation of exactly its size, so that the address sanitizer sees any overrun.
template <class T> T argument() {
    using Element = std::remove_pointer_t<T>;
    struct { long long is_array, is_float, width, bytes; } form;
    take(&form, sizeof form);
    assert(form.is_array == std::is_pointer_v<T> && form.width == sizeof(Element));
    assert(form.is_float == std::is_floating_point_v<Element>);
    T value;
    if constexpr (std::is_pointer_v<T>) {
        void* memory;
        if (posix_memalign(&memory, 256, form.bytes)) abort();
        take(memory, form.bytes);
        arrays.push_back({memory, form.bytes});
        value = static_cast<T>(memory);
    } else {
        take(&value, sizeof value);
    }
    return value;
}

template <class... Parameters> int run(void (*given)(Parameters...)) {
    long long launch[2];
    take(launch, sizeof launch);
    gridDim.x = launch[0], blockDim.x = launch[1];
    static auto kernel = given;
    static std::tuple<Parameters...> arguments{argument<Parameters>()...};
    assert(getchar() == EOF && blockDim.x % 32 == 0);
    pthread_barrier_init(&block_barrier, nullptr, blockDim.x);
    for (auto& barrier : warp_barriers) pthread_barrier_init(&barrier, nullptr, 32);
    const auto work = [](void* number) -> void* {
        threadIdx.x = reinterpret_cast<size_t>(number);
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) {
            std::apply(kernel, arguments);
            __syncthreads();  // the next block has the same shared memory
        }
        return nullptr;
    };
    pthread_t threads[1024];
    for (size_t i = 0; i < blockDim.x; i++)
        if (pthread_create(&threads[i], nullptr, work, reinterpret_cast<void*>(i))) abort();
    for (size_t i = 0; i < blockDim.x; i++) pthread_join(threads[i], nullptr);
    for (const auto& [memory, bytes] : arrays)
        if (fwrite(memory, 1, bytes, stdout) != bytes) return 1;
    return 0;
}
