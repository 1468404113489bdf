// Kernels that are right with bug == 0, and have one fault for each other value. All run as 2 blocks of 64 threads.
// `data` holds 1,024 words that the host has set to zero, and `fresh` as many that nothing has written.
#define KERNEL(name) extern "C" __global__ void name(int *data, int *fresh, int bug)
#define PTX(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")
#define LOAD(form, address)                                                      \
  [&] {                                                                          \
    int value;                                                                   \
    asm volatile(form ".s32 %0, [%1];" : "=r"(value) : "l"(address) : "memory"); \
    return value;                                                                \
  }()
#define T threadIdx.x
#define OWN (blockIdx.x * 64 + threadIdx.x)

__device__ unsigned shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

__device__ void signal(int *flag) {
  __syncthreads();
  if (T == 0) PTX("red.release.gpu.add.s32 [%0], 1;", "l"(flag));
}

__device__ void wait(int *flag, int count) {
  while (T == 0 && LOAD("ld.acquire.gpu", flag) < count) {
  }
  __syncthreads();
}

KERNEL(hand_off) {
  if (blockIdx.x == 0) {
    fresh[T] = T;
    if (bug == 1) __syncwarp();
    if (bug != 1) __syncthreads();
    if (T == 0 && bug == 2) PTX("red.relaxed.gpu.add.s32 [%0], 1;", "l"(data));
    if (T == 0 && bug == 3) PTX("red.release.cta.add.s32 [%0], 1;", "l"(data));
    if (T == 0 && bug != 2 && bug != 3) PTX("red.release.gpu.add.s32 [%0], 1;", "l"(data));
    if (bug == 6) fresh[T] = 1;
  } else {
    while (T == 0 && !(bug == 4 ? LOAD("ld.relaxed.gpu", data) : LOAD("ld.acquire.gpu", data))) {
    }
    if (bug != 5) __syncthreads();
    data[64 + T] = bug == 7 ? LOAD("ld.global.nc", fresh + T) : fresh[T];
  }
}

KERNEL(fences) {
  if (T) return;
  if (blockIdx.x == 0) {
    data[1] = 5;
    if (bug == 1) __threadfence_block();
    if (bug != 1) __threadfence();
    if (bug == 3) data[1] = 6;
    *(volatile int *)data = 1;
  } else {
    while (!*(volatile int *)data) {
    }
    if (bug != 2) __threadfence();
    fresh[0] = data[1];
  }
}

// Every block reads a buffer, and block 0 then uses it again. Waiting for the last reader alone is not enough.
KERNEL(reuse) {
  if (blockIdx.x == 0) wait(data + 1, 1);
  fresh[OWN] = data[64 + T];
  if (blockIdx.x == 1) {
    if (T == 0) PTX("red.relaxed.gpu.add.s32 [%0], 1;", "l"(data + 1));
    signal(data + 2);
  } else {
    if (!bug) wait(data + 2, 1);
    __syncthreads();
    data[64 + T] = 1;
  }
}

KERNEL(counter) {
  if (bug == 1 && OWN == 70) fresh[0] = data[0];
  if (bug == 2) atomicAdd_block(data, 1);
  if (bug != 2) atomicAdd(data, 1);
}

KERNEL(neighbouring_bytes) { ((char *)fresh)[bug && OWN == 127 ? 3 : OWN] = OWN; }

KERNEL(tile) {
  __shared__ int box[64];
  box[T] = T;
  if (bug != 1) __syncthreads();
  const int other = box[bug == 1 && T < 32 ? T : T ^ 32];
  if (bug != 2) __syncthreads();
  box[T] = other;
  if (bug != 3) __syncwarp();
  if (bug == 3) __shfl_sync(~0U, other, 0);
  fresh[OWN] = box[T ^ 1];
  __syncthreads();
  box[T / 32] = bug == 4 ? T : 7;
}

KERNEL(unwritten) {
  __shared__ short box[128];
  if (bug != 1 || T != 9) box[2 * T + 1] = T;
  box[2 * T] = T;
  if (bug != 2 || T != 9) fresh[OWN] = 1;
  __syncthreads();
  data[OWN] = ((int *)box)[63 - T] + fresh[OWN ^ 1];
}

KERNEL(stray) {
  __shared__ int box[64];
  int own[4] = {};
  box[T + (bug == 1)] = 1;
  own[T % 4 + 4 * (bug == 2)] = T;
  __syncthreads();
  data[896 + OWN + (bug == 3)] = box[T ^ 1] + own[T / 16];
  *(int2 *)(fresh + 2 * OWN + (bug == 4)) = {1, 2};
  if (bug == 5) *(int *)(size_t)data[0] = 1;
  if (bug == 6) __trap();
}

KERNEL(copies) {
  __shared__ int box[2][64];
  for (int stage = 0; stage < 2; stage++) {
    PTX("cp.async.ca.shared.global [%0], [%1], 4;", "r"(shared_address(&box[stage][T])), "l"(data + 128 * stage + OWN));
    if (bug != 1) PTX("cp.async.commit_group;");
  }
  if (bug == 2) data[OWN] = 1;
  if (bug == 3) __syncthreads();
  PTX("cp.async.wait_group 1;");
  if (bug != 3) __syncthreads();
  fresh[OWN] = box[bug == 4][T ^ 1];
  PTX("cp.async.wait_all;");
}

KERNEL(barriers) {
  if (bug == 1 ? T < 16 : bug == 2 ? T < 32 : true)
    PTX("bar.sync 0; // one");
  else
    PTX("bar.sync 0; // another");
  if (bug == 3) PTX("bar.sync %0, 64;", "r"(1 + T / 32));
  fresh[OWN] = __shfl_sync(bug == 4 ? 0xffff : ~0U, T, 0);
}

KERNEL(everyone_waits) {
  signal(data);
  wait(data, gridDim.x + bug);
}

__device__ void wait_for_phase(unsigned mbarrier, int parity) {
  PTX("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra AGAIN; }", "r"(mbarrier),
      "r"(parity));
}

KERNEL(bulk) {
  __shared__ __align__(16) int box[64];
  __shared__ long long full;
  const unsigned mbarrier = shared_address(&full);
  if (T == 0 && bug != 1) PTX("mbarrier.init.shared.b64 [%0], 1;", "r"(mbarrier));
  __syncthreads();
  if (T == 0) {
    PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", "r"(mbarrier), "r"(bug == 2 ? 512 : 256));
    PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];",
        "r"(shared_address(box)), "l"(data + OWN), "r"(mbarrier));
  }
  __syncthreads();
  wait_for_phase(mbarrier, bug == 3);
  box[T] += T;
  if (bug != 4) PTX("fence.proxy.async.shared::cta;");
  __syncthreads();
  if (T == 0) {
    PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256; cp.async.bulk.commit_group;", "l"(fresh + OWN),
        "r"(shared_address(box)));
    if (bug != 5) PTX("cp.async.bulk.wait_group.read 0;");
  }
  __syncthreads();
  box[T] = 0;
  if (T == 0 && bug != 6) PTX("cp.async.bulk.wait_group 0;");
  __syncthreads();
  data[512 + OWN] = fresh[OWN];
}

KERNEL(copies_on_mbarrier) {
  __shared__ int box[64];
  __shared__ long long full;
  const unsigned mbarrier = shared_address(&full);
  if (T == 0) PTX("mbarrier.init.shared.b64 [%0], 64;", "r"(mbarrier));
  __syncthreads();
  PTX("cp.async.ca.shared.global [%0], [%1], 4;", "r"(shared_address(&box[T])), "l"(data + T));
  PTX("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];", "r"(mbarrier));
  if (!bug) wait_for_phase(mbarrier, 0);
  fresh[OWN] = box[bug ? T : 63 - T];
}

// This one runs as three warpgroups, which start with 168 registers a thread.
extern "C" __global__ void __launch_bounds__(384, 1) registers(int *data, int *fresh, int bug) {
  if (T < 128) {
    PTX("setmaxnreg.dec.sync.aligned.u32 40;");
  } else if (bug) {
    PTX("setmaxnreg.inc.sync.aligned.u32 240;");
  } else {
    PTX("setmaxnreg.inc.sync.aligned.u32 232;");
  }
  fresh[blockIdx.x * 384 + T] = data[T];
}

// This one runs as a warpgroup.
KERNEL(product) {
  __shared__ __align__(128) int b[64];
  if (T < 64) b[T] = 0;
  if (bug != 1) PTX("fence.proxy.async;");
  __syncthreads();
  float d[4] = {};
  asm volatile(
      "wgmma.fence.sync.aligned;"
      "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, {%4, %4, %4, %4}, %5, 1, 1, 1, 0;"
      "wgmma.commit_group.sync.aligned;"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(T), "l"(shared_address(b) >> 4 | 8ULL << 16)
      : "memory");
  if (bug < 2) PTX("wgmma.wait_group.sync.aligned 0;");
  __syncthreads();
  if (T < 64) b[T] = 1;
  __syncthreads();
  if (bug != 3) PTX("wgmma.wait_group.sync.aligned 0;");
  fresh[blockIdx.x * 128 + T] = d[0] + b[0];
}
