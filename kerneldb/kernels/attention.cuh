// One tile of softmax(score(Q K^T)) V. The scores stay in registers: a running maximum and sum rescale the result as
// the keys stream by, STEP at a time.
//
// Each warp takes 16 rows. Where a tile has fewer than 128, the other warps split the keys of each step.
template <class Math, int ROWS, int COLUMNS, int DEPTH, int KEYS, int TILE_ROWS, int TILE_COLUMNS, int STEP, int STAGES,
          int VECTOR, bool ZERO_EMPTY_ROWS>
struct bf_attention {
  static constexpr int SIZE = sizeof(typename Math::element);
  static constexpr int PARTS = 8 * 16 / TILE_ROWS;
  static constexpr int BLOCKS = STEP / PARTS / 8;  // of 8 keys, for one warp in one step
  static constexpr int DEPTH_BYTES = (DEPTH * SIZE + 31) / 32 * 32;
  typedef bf_tile<TILE_ROWS, DEPTH_BYTES> q_tile;
  typedef bf_tile<STEP, DEPTH_BYTES> k_tile;
  typedef bf_tile<STEP, TILE_COLUMNS * SIZE> v_tile;
  typedef bf_result<ROWS, COLUMNS, TILE_ROWS, TILE_COLUMNS, PARTS, VECTOR> result;
  typedef typename Math::fragment fragment;
  static constexpr u32 Q_BASE = BF_BODY_SHARED, K_BASE = Q_BASE + q_tile::SIZE, STAGE = k_tile::SIZE + v_tile::SIZE;
  static constexpr u32 TOTALS = BF_BODY_SHARED + result::SIZE;

  // A thread holds parts of two rows: lane / 4, and that + 8.
  struct warp {
    int lane, row, part;
    float peak[2], total[2];
    float sums[TILE_COLUMNS / 8][4];
  };

  BF_INLINE static float minus_infinity() { return __uint_as_float(0xff800000); }
  // What scores are measured from. Until a row has a finite score, there is nothing to subtract.
  BF_INLINE static float origin(float peak) { return peak == minus_infinity() ? 0 : peak; }
  BF_INLINE static float weight(float score, float from) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(__fsub_rn(score, from) * 1.44269504f));
    return power;
  }

  BF_INLINE static void multiply_keys(float (&scores)[BLOCKS][4], const warp &w, u32 k_base) {
#pragma unroll(Math::EXACT ? 1 : 8)
    for (int step = 0; step < DEPTH_BYTES / 32; step++) {
      fragment q = bf_left<Math, q_tile>(Q_BASE, w.row, step, w.lane);
#pragma unroll
      for (int j = 0; j < BLOCKS / 2; j++) {
        fragment k = bf_right<Math, k_tile>(k_base, 8 * BLOCKS * w.part + 16 * j, step, w.lane);
        Math::multiply(scores[2 * j], q, k, 0);
        Math::multiply(scores[2 * j + 1], q, k, 1);
      }
    }
  }

  // Turns scores into weights, and rescales what has been summed so far.
  BF_INLINE static void soften(float (&scores)[BLOCKS][4], warp &w) {
#pragma unroll
    for (int r = 0; r < 2; r++) {
      float peak = w.peak[r];
#pragma unroll
      for (int j = 0; j < BLOCKS; j++) peak = fmaxf(peak, fmaxf(scores[j][2 * r], scores[j][2 * r + 1]));
      peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, 1));
      peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, 2));
      float from = origin(peak), shrink = weight(w.peak[r], from);
      w.peak[r] = peak;
      w.total[r] *= shrink;
#pragma unroll
      for (int n = 0; n < 2 * BLOCKS; n++) {
        float &score = scores[n / 2][2 * r + n % 2];
        w.total[r] += score = weight(score, from);
      }
#pragma unroll
      for (int n = 0; n < TILE_COLUMNS / 4; n++) w.sums[n / 2][2 * r + n % 2] *= shrink;
    }
  }

  // Two accumulators side by side are already laid out as a left side of 16-bit elements.
  BF_INLINE static void multiply_narrow_values(const float (&p)[BLOCKS][4], warp &w, u32 v_base) {
#pragma unroll
    for (int j = 0; j < BLOCKS; j += 2) {
      fragment a = {{Math::pack(p[j][0], p[j][1]), Math::pack(p[j][2], p[j][3]), Math::pack(p[j + 1][0], p[j + 1][1]),
                     Math::pack(p[j + 1][2], p[j + 1][3])}};
#pragma unroll
      for (int n = 0; n < TILE_COLUMNS / 8; n += 2) {
        fragment b;
        bf_ldmatrix_transposed(b.words, v_base + v_tile::at(8 * (BLOCKS * w.part + j) + w.lane % 16, n + w.lane / 16));
        Math::multiply(w.sums[n], a, b, 0);
        Math::multiply(w.sums[n + 1], a, b, 1);
      }
    }
  }

  // A 32-bit left side wants keys t and t + 4 where the accumulator has 2t and 2t + 1. The order of a sum is free, so
  // the rows of V are read to match.
  BF_INLINE static void multiply_wide_values(const float (&p)[BLOCKS][4], warp &w, u32 v_base) {
    fragment a[BLOCKS];
#pragma unroll
    for (int j = 0; j < BLOCKS; j++) {
#pragma unroll
      for (int n = 0; n < 4; n++) a[j].words[n] = __float_as_uint(p[j][n % 2 * 2 + n / 2]);
      a[j].prepare();
    }
#pragma unroll
    for (int n = 0; n < TILE_COLUMNS / 8; n += 2) {
      float stage[2][4] = {};
#pragma unroll
      for (int j = 0; j < BLOCKS; j++) {
        fragment b;
#pragma unroll
        for (int i = 0; i < 4; i++) {
          u32 key = 8 * (BLOCKS * w.part + j) + w.lane % 4 * 2 + i % 2, column = 8 * (n + i / 2) + w.lane / 4;
          b.words[i] = *bf_shared_at<u32>(v_base + v_tile::at(key, column / 4) + column % 4 * 4);
        }
        b.prepare();
        Math::multiply(stage[0], a[j], b, 0);
        Math::multiply(stage[1], a[j], b, 1);
      }
#pragma unroll
      for (int i = 0; i < 8; i++) w.sums[n + i / 4][i % 4] += stage[i / 4][i % 4];
    }
  }

  // Divides by the sum of the weights, over all the warps that share the rows.
  BF_INLINE static void normalise(warp &w) {
    float2 *totals = bf_shared_at<float2>(TOTALS) + w.row + w.lane / 4;
#pragma unroll
    for (int r = 0; r < 2; r++) {
      w.total[r] += __shfl_xor_sync(~0u, w.total[r], 1);
      w.total[r] += __shfl_xor_sync(~0u, w.total[r], 2);
      if (w.lane % 4 == 0) totals[w.part * TILE_ROWS + 8 * r] = {w.peak[r], w.total[r]};
    }
    __syncthreads();
#pragma unroll
    for (int r = 0; r < 2; r++) {
      float2 parts[PARTS];
      float peak = minus_infinity(), total = 0;
#pragma unroll
      for (int part = 0; part < PARTS; part++) peak = fmaxf(peak, (parts[part] = totals[part * TILE_ROWS + 8 * r]).x);
#pragma unroll
      for (int part = 0; part < PARTS; part++) total += parts[part].y * weight(parts[part].x, origin(peak));
      float scale = weight(w.peak[r], origin(peak)) / total;
#pragma unroll
      for (int n = 0; n < TILE_COLUMNS / 4; n++) {
        float &sum = w.sums[n / 2][2 * r + n % 2];
        sum = ZERO_EMPTY_ROWS && !(total > 0) ? 0 : sum * scale;
      }
    }
  }

  // score(batch, row, key / 2, products) rewrites two products as scores, and as -inf for a key that does not exist.
  // following(batch, key) is the first multiple of STEP from `key` on with a key that may exist.
  template <class Task, class Q, class K, class V, class Score, class Following, class Epilogue>
  BF_INLINE static void run(const Task &task, const Q &q, const K &k, const V &v, Score score, Following following,
                            const Epilogue &epilogue) {
    const bf_position<ROWS, COLUMNS, TILE_ROWS, TILE_COLUMNS> tile(task.tile);
    const int thread = bf_thread();
    warp w = {
        thread % 32, thread / 32 % (8 / PARTS) * 16, thread / 32 / (8 / PARTS), {minus_infinity(), minus_infinity()}};
    task.wait();
    q_tile::fill(Q_BASE, q, thread, tile.batch, tile.row, 0);

    // Each round loads the keys from `next` while it works on those from `key`. The first round only loads.
    u32 filled = K_BASE;
#pragma unroll 1
    for (int key = -1, next = following(tile.batch, 0); key < KEYS;
         key = next, next = following(tile.batch, next + STEP)) {
      if (key >= 0) {
        bf_await_copies<0>();
        __syncthreads();
      }
      const u32 used = filled;
      if (STAGES > 1) filled = 2 * K_BASE + STAGE - filled;
      if (next < KEYS) {
        k_tile::fill(filled, k, thread, tile.batch, next, 0);
        v_tile::fill(filled + k_tile::SIZE, v, thread, tile.batch, next, tile.column * SIZE / 16);
        bf_commit_copies();
      }
      if (key < 0) continue;

      float scores[BLOCKS][4] = {};
      multiply_keys(scores, w, used);
#pragma unroll
      for (int n = 0; n < 2 * BLOCKS; n++) {
        int row = tile.row + w.row + w.lane / 4 + n % 2 * 8;
        int pair = key / 2 + 4 * (BLOCKS * w.part + n / 2) + w.lane % 4;
        score(tile.batch, ROWS % TILE_ROWS != 0 ? min(row, ROWS - 1) : row, pair, scores[n / 2] + n % 2 * 2);
      }
      soften(scores, w);
      if constexpr (SIZE == 2) multiply_narrow_values(scores, w, used + k_tile::SIZE);
      if constexpr (SIZE == 4) multiply_wide_values(scores, w, used + k_tile::SIZE);
    }

    __syncthreads();
    normalise(w);
#pragma unroll
    for (int n = 0; n < TILE_COLUMNS / 8; n++) result::put(w.part, w.row, 8 * n, w.lane, w.sums[n]);
    result::drain(tile, thread, epilogue);
  }
};
