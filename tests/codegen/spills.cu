extern "C" __global__ void before(int *p) { *p = 1; }

// 64 values are live at once, and the bounds leave 32 registers.
extern "C" __global__ void __launch_bounds__(1024, 2) hungry(volatile float *p) {
  float values[64];
#pragma unroll
  for (int i = 0; i < 64; i++) values[i] = p[i];
#pragma unroll
  for (int i = 0; i < 64; i++) p[i] = values[63 - i];
}

extern "C" __global__ void later(int *p) { *p = 2; }
