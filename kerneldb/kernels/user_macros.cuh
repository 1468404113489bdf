// What CUDA's names mean in a user's kernel. `bf_user` is its bf_user_launch.
#define threadIdx bf_user::thread_index()
#define blockIdx bf_user::block_index()
#define blockDim bf_user::block_size()
#define gridDim bf_user::grid_size()
#define __syncthreads() bf_user::barrier()

#undef __global__
#define __global__ __device__
#undef __launch_bounds__
#define __launch_bounds__(...)

// Another task may have written an input in this launch, and ld.global.nc would not see that.
#define __restrict__
#define __restrict
#define __ldg(...) (*(__VA_ARGS__))

// The code that libclang read and the emulator checked is the code that runs, whatever the target.
#undef __CUDA_ARCH__
#define __CUDA_ARCH__ 800
