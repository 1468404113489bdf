// Loads and stores of up to 16 bytes, and copies from global to shared memory.
constexpr int BF_THREADS = 256;

// Every body overlays this one buffer. Code passes byte offsets into it.
extern __shared__ __align__(1024) u8 bf_shared[];

template <class T>
BF_INLINE T *bf_shared_at(u32 offset) {
  return (T *)(bf_shared + offset);
}
BF_INLINE u32 bf_shared_address(u32 offset) { return (u32)__cvta_generic_to_shared(bf_shared) + offset; }

template <class T, int N>
struct bf_vector {
  T at[N];
};

template <int BYTES>
struct bf_word;
#define BF_WORD(T)            \
  template <>                 \
  struct bf_word<sizeof(T)> { \
    typedef T type;           \
  }
BF_WORD(u8);
BF_WORD(u16);
BF_WORD(u32);
BF_WORD(uint2);
BF_WORD(uint4);

constexpr bool BF_WEIGHTS = true;

// N elements at `from`, which is aligned to their size, or zeros if not `wanted`. Only weights are CONSTANT: that path
// through the cache does not see what other blocks write.
template <int N, bool CONSTANT = false, class T>
BF_INLINE bf_vector<T, N> bf_load(const T *from, bool wanted = true) {
  typedef typename bf_word<N * sizeof(T)>::type word;
  word bits = {};
  if (wanted) bits = CONSTANT ? __ldg((const word *)from) : *(const word *)from;
  return bf_bitcast<bf_vector<T, N>>(bits);
}

template <class T, class... Values>
BF_INLINE void bf_store(T *to, Values... values) {
  constexpr int N = sizeof...(values);
  typedef typename bf_word<N * sizeof(T)>::type word;
  *(word *)to = bf_bitcast<word>(bf_vector<T, N>{{(T)values...}});
}

// Starts a copy of 16 bytes, or of zeros if not `wanted`.
template <class T, class Offset>
BF_INLINE void bf_copy(u32 to, const T *base, Offset offset, bool wanted) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(bf_shared_address(to)),
               "l"(__cvta_generic_to_global(base + (wanted ? offset : 0))), "r"(wanted ? 16 : 0)
               : "memory");
}
BF_INLINE void bf_commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING>
BF_INLINE void bf_await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// The thread's number. The compiler cannot see through it, so it does not move one body's index arithmetic to the top
// of the kernel, where it would hold registers during every other body.
BF_INLINE int bf_thread() {
  u32 thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  __builtin_assume(thread < BF_THREADS);
  return (int)thread;
}
