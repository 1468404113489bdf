// Kernels whose fragment layouts, swizzles and descriptors all come from NVIDIA's CuTe and CUTLASS.
#include <cutlass/numeric_conversion.h>
#include <mma.h>

#include <cute/tensor.hpp>

using namespace cute;

// c = a b^T for 32 x 32 matrices, by one warp. The operands come by cp.async and ldmatrix.
template <typename T, typename Mma, typename LoadA, typename LoadB, typename Major>
__device__ void warp_product(const T *a, const T *b, float *c) {
  __shared__ __align__(16) T staged[2][32 * 32];
  for (int i = threadIdx.x; i < sizeof staged[0] / 16; i += 32) {
    using Copy = SM80_CP_ASYNC_CACHEGLOBAL_ZFILL<uint128_t>;
    Copy::copy(((const uint128_t *)a)[i], ((uint128_t *)staged[0])[i], i != 5);
    SM80_CP_ASYNC_CACHEALWAYS<uint128_t>::copy(((const uint128_t *)b)[i], ((uint128_t *)staged[1])[i]);
  }
  cp_async_fence();
  cp_async_wait<0>();
  __syncwarp();
  const auto layout = make_layout(Shape<_32, _32>{}, Major{});
  auto shared_a = make_tensor(make_smem_ptr(staged[0]), layout), shared_b = make_tensor(make_smem_ptr(staged[1]), layout);
  const auto tiled = make_tiled_mma(Mma{});
  const auto thread = tiled.get_slice(threadIdx.x);
  auto fragment_a = thread.partition_fragment_A(shared_a);
  auto fragment_b = thread.partition_fragment_B(shared_b);
  const auto load_a = make_tiled_copy_A(Copy_Atom<LoadA, T>{}, tiled);
  const auto load_b = make_tiled_copy_B(Copy_Atom<LoadB, T>{}, tiled);
  copy(load_a, load_a.get_slice(threadIdx.x).partition_S(shared_a), load_a.get_slice(threadIdx.x).retile_D(fragment_a));
  copy(load_b, load_b.get_slice(threadIdx.x).partition_S(shared_b), load_b.get_slice(threadIdx.x).retile_D(fragment_b));
  auto out = thread.partition_C(make_tensor(make_gmem_ptr(c), Shape<_32, _32>{}, LayoutRight{}));
  auto sums = thread.make_fragment_C(out);
  clear(sums);
  gemm(tiled, fragment_a, fragment_b, sums);
  copy(sums, out);
}

#define WARP_PRODUCT(name, T, ...) \
  extern "C" __global__ void name(const T *a, const T *b, float *c) { warp_product<T, __VA_ARGS__>(a, b, c); }
WARP_PRODUCT(f16_k16, half_t, SM80_16x8x16_F32F16F16F32_TN, SM75_U32x4_LDSM_N, SM75_U32x2_LDSM_N, LayoutRight)
WARP_PRODUCT(f16_k8, half_t, SM80_16x8x8_F32F16F16F32_TN, SM75_U32x2_LDSM_N, SM75_U32x1_LDSM_N, LayoutRight)
WARP_PRODUCT(bf16_k16, bfloat16_t, SM80_16x8x16_F32BF16BF16F32_TN, SM75_U16x8_LDSM_T, SM75_U16x4_LDSM_T, LayoutLeft)
WARP_PRODUCT(bf16_k8, bfloat16_t, SM80_16x8x8_F32BF16BF16F32_TN, SM75_U16x4_LDSM_T, SM75_U16x2_LDSM_T, LayoutLeft)
WARP_PRODUCT(tf32_k8, tfloat32_t, SM80_16x8x8_F32TF32TF32F32_TN, SM75_U32x4_LDSM_N, SM75_U32x2_LDSM_N, LayoutRight)
WARP_PRODUCT(tf32_k4, tfloat32_t, SM80_16x8x4_F32TF32TF32F32_TN, SM75_U32x2_LDSM_N, SM75_U32x1_LDSM_N, LayoutRight)

// Copies a 16 x 16 matrix through an accumulator's layout and stmatrix.
template <typename Store, typename Major>
__device__ void store_matrix(const half_t *in, half_t *out) {
  __shared__ __align__(16) half_t staged[256];
  const auto tiled = make_tiled_mma(SM80_16x8x16_F16F16F16F16_TN{}, Layout<Shape<_1, _1, _1>>{}, Tile<_16, _16, _16>{});
  auto source = tiled.get_slice(threadIdx.x).partition_C(make_tensor(make_gmem_ptr(in), Shape<_16, _16>{}, LayoutRight{}));
  auto fragment = make_tensor<half_t>(shape(source));
  copy(source, fragment);
  const auto store = make_tiled_copy_C(Copy_Atom<Store, half_t>{}, tiled);
  const auto thread = store.get_slice(threadIdx.x);
  copy(store, thread.retile_S(fragment), thread.partition_D(make_tensor(make_smem_ptr(staged), Shape<_16, _16>{}, Major{})));
  __syncwarp();
  for (int i = threadIdx.x; i < 256; i += 32) out[i] = staged[i];
}

#define STORE_MATRIX(name, ...) \
  extern "C" __global__ void name(const half_t *in, half_t *out) { store_matrix<__VA_ARGS__>(in, out); }
STORE_MATRIX(store_x1, SM90_U32x1_STSM_N, LayoutRight)
STORE_MATRIX(store_x2, SM90_U32x2_STSM_N, LayoutRight)
STORE_MATRIX(store_x4, SM90_U32x4_STSM_N, LayoutRight)
STORE_MATRIX(store_x2_trans, SM90_U16x4_STSM_T, LayoutLeft)
STORE_MATRIX(store_x4_trans, SM90_U16x8_STSM_T, LayoutLeft)

// c = -a b^T for 64 x 64 matrices, by one warpgroup.
template <GMMA::Major MAJOR, typename Atom>
__device__ void group_product(const half_t *a, const half_t *b, float *c) {
  __shared__ __align__(1024) half_t staged[2][64 * 64];
  const auto layout = tile_to_shape(Atom{}, Shape<_64, _64>{});
  auto shared_a = make_tensor(make_smem_ptr(staged[0]), layout), shared_b = make_tensor(make_smem_ptr(staged[1]), layout);
  for (int i = threadIdx.x; i < 64 * 64; i += 128) shared_a(i / 64, i % 64) = a[i], shared_b(i / 64, i % 64) = b[i];
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
  const auto tiled = make_tiled_mma(SM90_64x64x16_F32F16F16_SS<MAJOR, MAJOR, GMMA::ScaleIn::Neg>{});
  const auto thread = tiled.get_slice(threadIdx.x);
  auto out = thread.partition_C(make_tensor(make_gmem_ptr(c), Shape<_64, _64>{}, LayoutRight{}));
  auto sums = thread.make_fragment_C(out);
  clear(sums);
  warpgroup_fence_operand(sums);
  warpgroup_arrive();
  gemm(tiled, thread.partition_fragment_A(shared_a), thread.partition_fragment_B(shared_b), sums);
  warpgroup_commit_batch();
  warpgroup_wait<0>();
  warpgroup_fence_operand(sums);
  copy(sums, out);
}

#define GROUP_PRODUCT(MAJOR, SWIZZLE)                                                                      \
  extern "C" __global__ void group_##MAJOR##_##SWIZZLE(const half_t *a, const half_t *b, float *c) {       \
    group_product<GMMA::Major::MAJOR, GMMA::Layout_##MAJOR##_##SWIZZLE##_Atom<half_t>>(a, b, c);           \
  }
#define GROUP_PRODUCTS(SWIZZLE) GROUP_PRODUCT(K, SWIZZLE) GROUP_PRODUCT(MN, SWIZZLE)
GROUP_PRODUCTS(INTER)
GROUP_PRODUCTS(SW32)
GROUP_PRODUCTS(SW64)
GROUP_PRODUCTS(SW128)

#define CONVERT(name, From, To, expression)                   \
  extern "C" __global__ void name(const From *in, To *out) { \
    const From x = in[threadIdx.x];                           \
    out[threadIdx.x] = expression;                            \
  }
CONVERT(to_f16, float, half_t, half_t(x))
CONVERT(to_bf16, float, bfloat16_t, bfloat16_t(x))
CONVERT(from_f16, half_t, float, float(x))
CONVERT(to_tf32_even, float, tfloat32_t, (cutlass::NumericConverter<tfloat32_t, float>::convert(x)))
CONVERT(to_tf32_away, float, float, nvcuda::wmma::__float_to_tf32(x))
