// Groups of threads that share a row. The threads of a group are neighbours, or with ACROSS the groups are.
constexpr u32 BF_GROUP_SHARED = BF_THREADS * 8;

#define BF_COMBINE(op) [](auto a, auto b) { return bf_##op(a, b); }

// SCRATCH is the offset of BF_GROUP_SHARED bytes of shared memory.
template <int THREADS, bool ACROSS, u32 SCRATCH>
struct bf_group {
  static constexpr int ROWS = BF_THREADS / THREADS;
  static constexpr int STRIDE = ACROSS ? ROWS : 1;
  static constexpr int MEMBERS = (THREADS - 1) * STRIDE;  // the bits of a thread's number that differ in a group
  int thread = bf_thread();
  int lane = ACROSS ? thread / ROWS : thread % THREADS;
  int row = ACROSS ? thread % ROWS : thread / THREADS;

  template <class T>
  BF_INLINE static T exchange(T value, int bit) {
    if constexpr (sizeof(T) >= 4) return __shfl_xor_sync(~0u, value, bit);
    return (T)__shfl_xor_sync(~0u, (int)value, bit);
  }

  // Combines a value from each thread of the group, in a fixed order, and gives all of them the result.
  // Every thread of the block calls it.
  template <class T, class Combine>
  BF_INLINE T reduce(T value, Combine combine) const {
#pragma unroll
    for (int bit = 1; bit < 32; bit *= 2) {
      if (MEMBERS & bit) value = combine(value, exchange(value, bit));
    }
    if constexpr (MEMBERS >= 32) {
      T *partial = bf_shared_at<T>(SCRATCH);
      if ((thread & MEMBERS & 31) == 0) partial[thread] = value;
      __syncthreads();
      constexpr int STEP = STRIDE > 32 ? STRIDE : 32;
      value = partial[thread & ~MEMBERS];
#pragma unroll
      for (int other = STEP; other <= MEMBERS; other += STEP)
        value = combine(value, partial[(thread & ~MEMBERS) + other]);
      __syncthreads();
    }
    return value;
  }
};
