// c = a b, with a 16 x 16 block for each tile of c.
#define TILE 16
constexpr int M = 24, K = 40, N = 56;

__device__ float element(const float *matrix, int row, int column, int rows, int columns) {
  return row < rows && column < columns ? matrix[row * columns + column] : 0.0f;
}

extern "C" __global__ void tiled_matmul(const float *__restrict__ a, const float *__restrict__ b, float *c) {
  __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
  const int row = blockIdx.y * TILE + threadIdx.y, column = blockIdx.x * TILE + threadIdx.x;
  float sum = 0.0f;
  for (int first = 0; first < K; first += TILE) {
    a_tile[threadIdx.y][threadIdx.x] = element(a, row, first + threadIdx.x, M, K);
    b_tile[threadIdx.y][threadIdx.x] = element(b, first + threadIdx.y, column, K, N);
    __syncthreads();
    for (int k = 0; k < TILE; k++) sum += a_tile[threadIdx.y][k] * b_tile[k][threadIdx.x];
    __syncthreads();
  }
  if (row < M && column < N) c[row * N + column] = sum;
}
