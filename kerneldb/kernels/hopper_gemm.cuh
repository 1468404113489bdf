// A large matrix product on Hopper. A block stays for many tiles, so the copies for one run during the last's epilogue.
template <class Math, int BATCHES, int ROWS, int COLUMNS, int DEPTH, int TILE_COLUMNS, int STAGES, int VECTOR>
struct bf_hopper_gemm {
  static constexpr int STEP = 64, ROUNDS = (DEPTH + STEP - 1) / STEP;
  static constexpr u32 DOWN = (ROWS + BF_PIPELINE_ROWS - 1) / BF_PIPELINE_ROWS;
  static constexpr u32 ACROSS = (COLUMNS + TILE_COLUMNS - 1) / TILE_COLUMNS;
  static constexpr u32 TILES = BATCHES * DOWN * ACROSS;
  typedef bf_ring<STAGES, 0> ring;

  // Tiles go down bands of 16, so those that run together cover a square and share their operands in L2.
  struct position {
    int batch, row, column;
    BF_INLINE explicit position(u32 tile) : batch(tile / (DOWN * ACROSS)) {
      constexpr u32 BAND = 16, LAST = DOWN % BAND ? DOWN % BAND : BAND;
      u32 band = tile % (DOWN * ACROSS) / (BAND * ACROSS), inside = tile % (DOWN * ACROSS) % (BAND * ACROSS);
      bool whole = (band + 1) * BAND <= DOWN;
      row = (band * BAND + (whole ? inside % BAND : inside % LAST)) * BF_PIPELINE_ROWS;
      column = (whole ? inside / BAND : inside / LAST) * TILE_COLUMNS;
    }
  };

  template <class A, class B, class Epilogue>
  BF_INLINE static void run(const A &a, const B &b, const Epilogue &epilogue) {
    typedef bf_panels<BF_PIPELINE_ROWS, STEP, A> a_tile;
    typedef bf_panels<TILE_COLUMNS, STEP, B> b_tile;
    constexpr u32 STAGE = a_tile::SIZE + b_tile::SIZE;
    if (threadIdx.x == 0) ring::initialise();

    auto produce = [&] {
      ring next;
      for (u32 tile = blockIdx.x; tile < TILES; tile += gridDim.x) {
        const position at(tile);
#pragma unroll 1
        for (int round = 0; round < ROUNDS; round++, next.advance()) {
          u32 base = BF_PIPELINE_TILES + next.buffer * STAGE;
          next.acquire(STAGE);
          a_tile::fill(base, a, next.full(), at.batch, at.row, round * STEP);
          b_tile::fill(base + a_tile::SIZE, b, next.full(), at.batch, at.column, round * STEP);
        }
      }
      next.await_drained();
    };

    auto consume = [&](int group) {
      const bool first_lane = threadIdx.x % 32 == 0;
      const u32 a_start = a_tile::start(BF_PIPELINE_TILES, 64 * group);
      const u32 b_start = b_tile::start(BF_PIPELINE_TILES + a_tile::SIZE, 0);
      float sums[TILE_COLUMNS / 8][4] = {};
      ring next;
      for (u32 tile = blockIdx.x; tile < TILES; tile += gridDim.x) {
        ring last;
        bf_pin(sums);
#pragma unroll 1
        for (int round = 0; round < ROUNDS; round++, next.advance()) {
          u32 moved = next.buffer * (STAGE / 16);
          next.await_full();
          bf_begin_products();
#pragma unroll
          for (int step = 0; step < STEP / 16; step++) {
            bf_wgmma<A::ACROSS, B::ACROSS>(typename Math::element(), sums, a_tile::descriptor(a_start + moved, step),
                                           b_tile::descriptor(b_start + moved, step), round > 0 || step > 0);
          }
          bf_commit_products();
          bf_await_products<1>();
          last.release(first_lane && round > 0);
          last = next;
        }
        bf_await_products<0>();
        bf_pin(sums);
        last.release(first_lane);
        const position at(tile);
        bf_drain_warp<ROWS, COLUMNS, VECTOR>(sums, at.batch, at.row, at.column, epilogue);
      }
    };
    bf_take_roles(produce, consume);
  }
};
