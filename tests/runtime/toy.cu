// A model by hand, so that the runtime's tests do not depend on the compiler:
//   total[i] += x[63 - i] * weights[index] + tasks[0],  y[i] = total[i] + argument,  grid = the number of blocks.
// An index of -1 stands for a wait that timed out.
struct Buffers {
  unsigned *control;
  float *arena;
  const float *weights, *tasks, *x;
  const int *index;
  const float *nothing;
  float *y;
  int *grid;
  float *total;
};

constexpr int COUNT = 64, WEIGHTS = 4;
#define FOR_EACH(i) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < COUNT; i += gridDim.x * blockDim.x)

__device__ float scaled(const Buffers &b, int i, float x) {
  const int index = *b.index;
  if (index >= 0 && index < WEIGHTS) return x * b.weights[index] + b.tasks[0];
  if (i == 0 && atomicCAS(&b.control[0], 0, index == -1 ? 2 : 1) == 0) {
    b.control[1] = 1;
    b.control[2] = 7;
  }
  return 0;
}

__device__ void add(const Buffers &b, int i, float value, unsigned argument) {
  b.total[i] += value;
  b.y[i] = b.total[i] + argument;
  if (i == 0) *b.grid = gridDim.x;
}

extern "C" __global__ void first(Buffers b, unsigned) { FOR_EACH(i) b.arena[i] = scaled(b, i, b.x[i]); }

extern "C" __global__ void second(Buffers b, unsigned argument) {
  FOR_EACH(i) add(b, i, b.arena[COUNT - 1 - i], argument);
}

extern "C" __global__ void both(Buffers b, unsigned argument) {
  FOR_EACH(i) add(b, i, scaled(b, COUNT - 1 - i, b.x[COUNT - 1 - i]), argument);
}

#if __CUDA_ARCH__ == 900
struct alignas(64) Maps {
  char map[2][128];
};

// As `first` on one block, with x copied through the second map as two rows of 128 bytes.
extern "C" __global__ void first_by_map(Buffers b, unsigned, const __grid_constant__ Maps maps) {
  __shared__ alignas(1024) float rows[COUNT];
  __shared__ unsigned long long arrived;
  const unsigned to = __cvta_generic_to_shared(rows), barrier = __cvta_generic_to_shared(&arrived);
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1;\nfence.proxy.async;" ::"r"(barrier) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 256;" ::"r"(barrier) : "memory");
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %2}], [%3];" ::"r"(
            to),
        "l"(maps.map[1]), "r"(0), "r"(barrier)
        : "memory");
  }
  __syncthreads();
  for (unsigned done = 0; !done;)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                 : "=r"(done)
                 : "r"(barrier)
                 : "memory");
  FOR_EACH(i) b.arena[i] = scaled(b, i, rows[i ^ i / 32 * 4]);  // the swizzle swaps 16-byte neighbours in row 1
}
#endif
