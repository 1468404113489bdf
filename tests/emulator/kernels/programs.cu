// Ordinary CUDA, for the emulator's control flow, memory spaces and warp instructions.
#define KERNEL extern "C" __global__ void

KERNEL collatz(const unsigned *starts, unsigned *steps, unsigned *totals) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned count = 0;
  for (unsigned long long n = starts[i]; n != 1; count++) {
    if (n % 2 == 0) {
      n /= 2;
      continue;
    }
    n = 3 * n + 1;
    if (n > 5000) break;
  }
  steps[i] = count;
  totals[i] = __reduce_add_sync(~0U, count) + __popc(__activemask());
}

struct pair {
  float scale;
  int table[6];
};

__device__ __noinline__ pair inner(pair p, int i) {
  if (i % 3 == 0) return p;
  p.table[i % 6] += i;
  p.scale *= 2;
  return p;
}

__device__ __noinline__ int outer(int *counts, int i) {
  const pair p = inner(inner({1.5F, {1, 2, 3, 4, 5, 6}}, i), i + 1);
  counts[i % 4] += 10;
  return (int)p.scale + p.table[i % 6];
}

KERNEL calls(int *out) {
  int counts[4] = {1, 2, 3, 4};
  const int i = threadIdx.x, result = i % 2 ? outer(counts, i) : -1;
  out[i] = result + 100 * counts[i / 2 % 4];
}

__constant__ short primes[6] = {2, 3, 5, 7, 11, -13};
__device__ int bases[3] = {100, 200, 300};
__device__ int *middle = &bases[1];

struct slots {
  int *slot[3];
};

KERNEL spaces(const __grid_constant__ slots s, int *out) {
  __shared__ int near[32];
  extern __shared__ int far[];
  const int i = threadIdx.x;
  int own[4] = {i, 2 * i, 3 * i, 4 * i};
  near[i] = 1000 + i;
  far[i] = 2000 + i;
  __syncthreads();
  int *volatile places[] = {&near[31 - i], &far[31 - i], &own[i % 3], middle};
  out[i] = *places[i % 4] + primes[i % 6] + (int)(size_t)s.slot[i % 3];
}

KERNEL indexed_branch(int *out) {
  int value = 0;
  asm("{ targets: .branchtargets A, B, C, B, D; brx.idx %1, targets;"
      "A: add.s32 %0, %0, 1; B: add.s32 %0, %0, 10; bra D; C: add.s32 %0, %0, 100; D: }"
      : "+r"(value)
      : "r"(threadIdx.x % 5));
  out[threadIdx.x] = value;
}

KERNEL coordinates(unsigned *out) {
  const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  unsigned lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  out[block * blockDim.x * blockDim.y * blockDim.z + thread] = block * 100 + lane;
}

template <typename T>
__device__ void all_functions(const T *in, T *out) {
  const T x = in[threadIdx.x], y = fabs(x);
  const T values[] = {exp(x / 1000), log(y),  sin(x),   cos(x),   tan(x),         tanh(x),       erf(x),
                      atan(x),       cbrt(x), rsqrt(y), log1p(y), pow(y, (T)0.3), fmod(x, (T)3), x / 7};
  for (int i = 0; i < 14; i++) out[i * blockDim.x + threadIdx.x] = values[i];
}

KERNEL math_float32(const float *in, float *out) { all_functions(in, out); }
KERNEL math_float64(const double *in, double *out) { all_functions(in, out); }

KERNEL exchanges(const int *in, int *out) {
  const int i = threadIdx.x, x = in[i];
  const unsigned half = i < 16 ? 0xffff : 0xffff0000;
  const int values[] = {
      __shfl_sync(~0U, x, 3 * i, 8),     __shfl_up_sync(~0U, x, 3, 16),  __shfl_down_sync(~0U, x, 5),
      __shfl_xor_sync(half, x, 6),       (int)__ballot_sync(~0U, x > 0), __all_sync(half, i != 20),
      (int)__match_any_sync(~0U, x & 3), __reduce_min_sync(half, x),     (int)__reduce_min_sync(~0U, (unsigned)x),
      __syncthreads_count(x > 0),        __syncthreads_or(i == 7)};
  for (int j = 0; j < 11; j++) out[j * 32 + i] = values[j];
}

KERNEL atomics(const int *in, int *words, float *sum, unsigned *tickets) {
  __shared__ int largest;
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (threadIdx.x == 0) largest = -1000;
  __syncthreads();
  atomicMax(&largest, in[i]);
  atomicMin(&words[0], in[i]);
  atomicXor(&words[1], in[i]);
  atomicAdd(sum, (float)in[i]);
  tickets[i] = atomicInc((unsigned *)&words[2], 99);
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(&words[3], largest);
}

// Lanes of one warp take turns, so one that holds the lock must get to run while the others spin.
KERNEL lock(int *flag, int *total) {
  while (atomicCAS(flag, 0, 1)) {
  }
  __threadfence();
  *total += threadIdx.x;
  __threadfence();
  atomicExch(flag, 0);
}

KERNEL named_barriers(int *out) {
  __shared__ int box[32];
  int sum = 0;
  for (int round = 0; round < 4; round++) {
    if (threadIdx.x < 32) {
      box[threadIdx.x] = round * threadIdx.x;
      asm volatile("bar.arrive 1, 64; bar.sync 2, 64;" ::: "memory");
    } else {
      asm volatile("bar.sync 1, 64;" ::: "memory");
      sum += box[63 - threadIdx.x];
      asm volatile("bar.arrive 2, 64;" ::: "memory");
    }
  }
  out[threadIdx.x] = sum;
}

KERNEL sync_apart(int *out) {
  __shared__ int box[32];
  const int i = threadIdx.x;
  if (i >= 30) return;
  if (i % 2) {
    box[i] = i;
    asm volatile("bar.warp.sync -1; // odd" ::: "memory");
    out[i] = box[i - 1];
  } else {
    box[i] = -i;
    asm volatile("bar.warp.sync -1; // even" ::: "memory");
    out[i] = 2 * box[i + 1];
  }
}

KERNEL partial_copies(const char *in, uint4 *out) {
  __shared__ uint4 box[32];
  const unsigned i = threadIdx.x, to = __cvta_generic_to_shared(&box[i]);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.wait_all;" ::"r"(to), "l"(in + 16 * i),
               "r"(i < 17 ? 16 - i : 0)
               : "memory");
  out[i] = box[i];
}

struct __align__(64) tensor_map {
  char bytes[128];
};

KERNEL load_box(const __grid_constant__ tensor_map map, char *out, int bytes) {
  __shared__ __align__(128) char box[8192];
  __shared__ long long full;
  if (threadIdx.x == 0)
    asm volatile(
        "{ .reg .pred p; .reg .b64 phase; mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;"
        "mbarrier.arrive.expect_tx.shared.b64 phase, [%0], %1;"
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%2], [%3, {-8, -1, -1}], [%0];"
        "AGAIN: mbarrier.test_wait.shared.b64 p, [%0], phase; @!p bra AGAIN; }" ::"l"(__cvta_generic_to_shared(&full)),
        "r"(bytes), "l"(__cvta_generic_to_shared(box)), "l"(&map)
        : "memory");
  __syncthreads();
  for (int i = threadIdx.x; i < bytes; i += 32) out[i] = box[i];
}

KERNEL strided(const float *in, float *out, int global_stride, int shared_stride) {
  __shared__ float box[1024];
  box[threadIdx.x * shared_stride] = in[threadIdx.x * global_stride];
  __syncwarp();
  out[threadIdx.x] = box[0];
}

KERNEL arrival_order(unsigned *next, unsigned *order) {
  if (threadIdx.x % 32 == 0) order[atomicAdd(next, 1)] = blockIdx.x * 4 + threadIdx.x / 32;
}

KERNEL give_up(const volatile int *flag, int *gave_up) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do {
    __nanosleep(50);
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  } while (!*flag && now - start < 10000000000ULL);
  *gave_up = 1;
}
