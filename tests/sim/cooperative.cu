// Kernels that exist only on a GPU; test_nvcc.py knows their results.
#include <cooperative_groups.h>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>
#include <cuda/barrier>
#include <cuda_pipeline.h>

namespace cg = cooperative_groups;

__constant__ int primes[4] = {2, 3, 5, 7};
__device__ short squares[4] = {0, 1, 4, 9};

extern "C" __global__ void sort_and_scan(int *keys, int *sums) {
    using Sort = cub::BlockRadixSort<int, 128, 4>;
    using Scan = cub::BlockScan<int, 128>;
    __shared__ Sort::TempStorage sorting;
    __shared__ Scan::TempStorage scanning;
    int mine[4], first = 4 * (blockIdx.x * 128 + threadIdx.x);
    for (int i = 0; i < 4; i++) mine[i] = keys[first + i];
    Sort(sorting).Sort(mine);
    for (int i = 0; i < 4; i++) keys[first + i] = mine[i];
    Scan(scanning).InclusiveSum(mine, mine);
    for (int i = 0; i < 4; i++) sums[first + i] = mine[i];
}

extern "C" __global__ void lanes(const unsigned *in, unsigned *out, unsigned *histogram) {
    unsigned x = in[threadIdx.x], steps = 0, *mine = out + 16 * threadIdx.x;
    for (unsigned rest = x % 50; rest; rest /= 2) steps += in[rest];
    *mine++ = __shfl_xor_sync(~0u, steps, 5);
    *mine++ = __shfl_up_sync(~0u, x, 3, 8);
    *mine++ = __shfl_down_sync(~0u, x, 3, 16);
    *mine++ = __shfl_sync(~0u, x, 9, 4);
    *mine++ = __ballot_sync(~0u, x & 1);
    *mine++ = __match_any_sync(~0u, x % 3);
    *mine++ = threadIdx.x % 32 < 16 ? __reduce_add_sync(0xffff, x) : __reduce_max_sync(0xffff0000, int(x));
    *mine++ = __syncthreads_count(x & 2);
    *mine++ = __brev(x);
    *mine++ = __popc(x) + 100 * __clz(x >> 9) + 10000 * __ffs(x);
    *mine++ = __byte_perm(x, ~x, 0x4172);
    *mine++ = __funnelshift_l(x, ~x, 7);
    *mine++ = __dp4a(int(x), 0x01ff02fe, 5);
    *mine++ = __umulhi(x, x);
    *mine++ = primes[x % 4] + squares[x / 4 % 4];
    *mine++ = __float_as_uint(__fmaf_ru(float(x % 1000), 1.0f / 3, 0.5f));
    atomicAdd(histogram + x % 8, 1);
}

extern "C" __global__ void functions(const float *in, float *out, double *wide) {
    float x = in[threadIdx.x];
    float values[] = {expf(x),       logf(fabsf(x)), sinf(x * 1e6f),   tanhf(x),        erff(x),
                      powf(2.5f, x), __expf(x),      rsqrtf(fabsf(x)), __fdividef(3, x)};
    double doubles[] = {exp(double(x)), log(fabs(double(x))), cos(x * 1e15), atan(double(x)),
                        cbrt(double(x))};
    for (int i = 0; i < 9; i++) out[i * blockDim.x + threadIdx.x] = values[i];
    for (int i = 0; i < 5; i++) wide[i * blockDim.x + threadIdx.x] = doubles[i];
}

#pragma nv_diag_suppress static_var_with_dynamic_init
extern "C" __global__ void staged_reverse(const int4 *in, int4 *out) {
    __shared__ int4 tile[64];
    __shared__ cuda::barrier<cuda::thread_scope_block> ready;
    if (!threadIdx.x) init(&ready, 64);
    __syncthreads();
    cuda::memcpy_async(cg::this_thread_block(), tile, in, cuda::aligned_size_t<16>(sizeof tile), ready);
    ready.arrive_and_wait();
    out[threadIdx.x] = tile[63 - threadIdx.x];
}

extern "C" __global__ void short_copies(const int4 *in, int4 *out) {
    __shared__ int4 tile[8];
    tile[threadIdx.x] = make_int4(-1, -1, -1, -1);
    __pipeline_memcpy_async(tile + threadIdx.x, in + threadIdx.x, 16, 2 * threadIdx.x);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    out[threadIdx.x] = tile[threadIdx.x];
}

#if __CUDA_ARCH__ >= 900
extern "C" __global__ void rotate_in_cluster(int *data) {
    __shared__ int tile[32];
    cg::cluster_group cluster = cg::this_cluster();
    tile[threadIdx.x] = data[blockIdx.x * 32 + threadIdx.x];
    cluster.sync();
    data[blockIdx.x * 32 + threadIdx.x] =
        cluster.map_shared_rank(tile, (cluster.block_rank() + 1) % cluster.num_blocks())[threadIdx.x];
    cluster.sync();
}
#endif
