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

__device__ float scaled(const Buffers &b, int i) {
  const int index = *b.index;
  if (index >= 0 && index < WEIGHTS) return b.x[i] * b.weights[index] + b.tasks[0];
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

extern "C" __global__ void first(Buffers b, unsigned) { FOR_EACH(i) b.arena[i] = scaled(b, i); }

extern "C" __global__ void second(Buffers b, unsigned argument) {
  FOR_EACH(i) add(b, i, b.arena[COUNT - 1 - i], argument);
}

extern "C" __global__ void both(Buffers b, unsigned argument) {
  FOR_EACH(i) add(b, i, scaled(b, COUNT - 1 - i), argument);
}
