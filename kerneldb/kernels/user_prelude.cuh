// CUDA's declarations, for libclang to read a user's kernel by. It cannot parse NVIDIA's own headers. NVRTC never sees
// this file.
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
#define __CUDACC__ 1
#define NULL 0
typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;

#define BF_VECTORS(name, T)                                      \
  struct __align__(2 * sizeof(T)) name##2 {                      \
    T x, y;                                                      \
  };                                                             \
  struct name##3 {                                               \
    T x, y, z;                                                   \
  };                                                             \
  struct __align__(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { \
    T x, y, z, w;                                                \
  };                                                             \
  __device__ name##2 make_##name##2(T, T);                       \
  __device__ name##3 make_##name##3(T, T, T);                    \
  __device__ name##4 make_##name##4(T, T, T, T);
BF_VECTORS(char, signed char)
BF_VECTORS(uchar, unsigned char)
BF_VECTORS(short, short)
BF_VECTORS(ushort, unsigned short)
BF_VECTORS(int, int)
BF_VECTORS(uint, unsigned)
BF_VECTORS(float, float)
BF_VECTORS(double, double)

struct dim3 {
  unsigned x, y, z;
  __device__ dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1);
  __device__ dim3(uint3);
  __device__ operator uint3() const;
};
extern const __device__ uint3 threadIdx, blockIdx;
extern const __device__ dim3 blockDim, gridDim;
extern const __device__ int warpSize;

// Only the types of results matter here. NVRTC checks the arguments.
#define BF_GIVES(T, name) \
  template <class... A>   \
  __device__ T name(A...);
#define BF_MATH(name)      \
  BF_GIVES(float, name##f) \
  template <class... A>    \
  __device__ auto name(A... a)->decltype((a + ... + 0.0f));
#define BF_LIKE_OPERANDS(name) \
  template <class... A>        \
  __device__ auto name(A... a)->decltype((a + ...));
#define BF_SHUFFLE(name)         \
  template <class T, class... A> \
  __device__ T name(unsigned, T, A...);
#define BF_THROUGH_POINTER(name) \
  template <class T, class... A> \
  __device__ T name(const volatile T *, A...);
#define BF_FLOAT(name) BF_GIVES(float, name)
#define BF_ROUNDED(name) BF_FLOAT(name##_rn) BF_FLOAT(name##_rz) BF_FLOAT(name##_ru) BF_FLOAT(name##_rd)
#define BF_INT(name) BF_GIVES(int, name)
#define BF_UNSIGNED(name) BF_GIVES(unsigned, name)

// clang-format off
BF_MATH(acos) BF_MATH(acosh) BF_MATH(asin) BF_MATH(asinh) BF_MATH(atan) BF_MATH(atan2) BF_MATH(atanh) BF_MATH(cbrt)
BF_MATH(ceil) BF_MATH(copysign) BF_MATH(cos) BF_MATH(cosh) BF_MATH(cospi) BF_MATH(erf) BF_MATH(erfc) BF_MATH(erfinv)
BF_MATH(exp) BF_MATH(exp10) BF_MATH(exp2) BF_MATH(expm1) BF_MATH(fabs) BF_MATH(fdim) BF_MATH(floor) BF_MATH(fma)
BF_MATH(fmax) BF_MATH(fmin) BF_MATH(fmod) BF_MATH(hypot) BF_MATH(ldexp) BF_MATH(lgamma) BF_MATH(log) BF_MATH(log10)
BF_MATH(log1p) BF_MATH(log2) BF_MATH(nearbyint) BF_MATH(normcdf) BF_MATH(pow) BF_MATH(remainder) BF_MATH(rint)
BF_MATH(round) BF_MATH(rsqrt) BF_MATH(sin) BF_MATH(sinh) BF_MATH(sinpi) BF_MATH(sqrt) BF_MATH(tan) BF_MATH(tanh)
BF_MATH(tgamma) BF_MATH(trunc)
BF_LIKE_OPERANDS(abs) BF_LIKE_OPERANDS(max) BF_LIKE_OPERANDS(min)
BF_FLOAT(__cosf) BF_FLOAT(__exp10f) BF_FLOAT(__expf) BF_FLOAT(__fdividef) BF_FLOAT(__log10f) BF_FLOAT(__log2f)
BF_FLOAT(__logf) BF_FLOAT(__powf) BF_FLOAT(__saturatef) BF_FLOAT(__sinf) BF_FLOAT(__tanf) BF_FLOAT(__frsqrt_rn)
BF_FLOAT(fdividef) BF_FLOAT(frexpf) BF_FLOAT(modff) BF_FLOAT(__int_as_float) BF_FLOAT(__uint_as_float)
BF_ROUNDED(__fadd) BF_ROUNDED(__fdiv) BF_ROUNDED(__fmaf) BF_ROUNDED(__fmul) BF_ROUNDED(__frcp) BF_ROUNDED(__fsqrt)
BF_ROUNDED(__fsub) BF_ROUNDED(__int2float) BF_ROUNDED(__uint2float)
BF_INT(__float2int_rd) BF_INT(__float2int_rn) BF_INT(__float2int_ru) BF_INT(__float2int_rz) BF_INT(__float_as_int)
BF_INT(__all_sync) BF_INT(__any_sync) BF_INT(__clz) BF_INT(__ffs) BF_INT(__mul24) BF_INT(__mulhi) BF_INT(__popc)
BF_INT(isfinite) BF_INT(isinf) BF_INT(isnan) BF_INT(signbit) BF_INT(lrintf) BF_INT(lroundf)
BF_INT(__syncthreads_and) BF_INT(__syncthreads_count) BF_INT(__syncthreads_or) BF_INT(printf)
BF_UNSIGNED(__activemask) BF_UNSIGNED(__ballot_sync) BF_UNSIGNED(__brev) BF_UNSIGNED(__byte_perm)
BF_UNSIGNED(__float_as_uint) BF_UNSIGNED(__umul24) BF_UNSIGNED(__umulhi)
BF_SHUFFLE(__shfl_sync) BF_SHUFFLE(__shfl_down_sync) BF_SHUFFLE(__shfl_up_sync) BF_SHUFFLE(__shfl_xor_sync)
BF_SHUFFLE(__reduce_add_sync) BF_SHUFFLE(__reduce_max_sync) BF_SHUFFLE(__reduce_min_sync)
BF_THROUGH_POINTER(__ldg) BF_THROUGH_POINTER(atomicAdd) BF_THROUGH_POINTER(atomicAnd) BF_THROUGH_POINTER(atomicCAS)
BF_THROUGH_POINTER(atomicExch) BF_THROUGH_POINTER(atomicMax) BF_THROUGH_POINTER(atomicMin) BF_THROUGH_POINTER(atomicOr)
BF_THROUGH_POINTER(atomicSub) BF_THROUGH_POINTER(atomicXor)
BF_GIVES(void, __sincosf) BF_GIVES(void, sincosf) BF_GIVES(void, __syncwarp) BF_GIVES(void, __threadfence)
BF_GIVES(void, __threadfence_block) BF_GIVES(void *, memcpy) BF_GIVES(void *, memset)
