// The register tile of the matrix product: Rows rows by Vectors vectors of columns.
//
// Each result is summed in order of depth, in blocks (see block_sums.hpp), so it is the same
// whichever tile computes it. The addend comes after the sum, so fusing it changes no bit.
#pragma once

#include "block_sums.hpp"
#include "epilogue.hpp"

namespace {

constexpr int kPanelVectors = 2;
constexpr int kMaxTileRows = 6, kMaxTileVectors = 24;
template <class T>
constexpr int kPanelColumns = kPanelVectors * kLanes<T>;

// As many accumulators as the registers hold: few rows need many columns to hide FMA latency.
constexpr int widest_tile(int rows) {
  if (kRegisters == 32) return rows <= 3 ? 8 : 4;
  return rows == 1 ? 8 : rows == 2 ? 6 : rows == 3 ? 4 : rows == 4 ? 3 : 2;
}

// Element (k, n) is at data[n / kPanelColumns * panel_step + k * depth_step + n % kPanelColumns].
template <class T>
struct Panels {
  const T* data;
  int64_t depth_step, panel_step;
  // What a tall tile asks for at each step of depth: its share of the next panels. The first tile
  // on a panel would otherwise wait for memory, while the others leave it idle.
  const char* ahead = nullptr;
  int64_t ahead_step = 0;
};

template <class T>
struct Product : Epilogue<T> {
  const int64_t* segments;
  int64_t segment_count, segment_length;
  int64_t a_step;  // bytes between the elements of a segment
  int64_t columns;
  Vec<T>* levels;  // for the BlockSums of one tile
};

// A tile of so few sums would wait on FMA latency, so it works on several blocks at once.
constexpr int kFewSums = kPanelVectors, kSideBySide = 4;

// Sums the next kSideBySide blocks. `blocks` takes all but the last, which is left in `sums`.
template <class T, int Rows, int Vectors>
GE_INLINE void sum_side_by_side(const char* const* a, int64_t offset, int64_t a_step, const T* b,
                                int64_t depth_step, BlockSums<Vec<T>>& blocks,
                                Vec<T> (&sums)[Rows * Vectors]) {
  Vec<T> parts[kSideBySide][Rows * Vectors] = {};
  for (int64_t k = 0; k < kBlockTerms; ++k) {
    GE_UNROLL
    for (int block = 0; block < kSideBySide; ++block) {
      const int64_t term = block * kBlockTerms + k;
      GE_UNROLL
      for (int i = 0; i < Rows * Vectors; ++i) {
        const T x = *reinterpret_cast<const T*>(a[i / Vectors] + offset + term * a_step);
        const Vec<T> weights = load(b + term * depth_step + i % Vectors * kLanes<T>);
        parts[block][i] = mul_add(splat(x), weights, parts[block][i]);
      }
    }
  }
  GE_UNROLL
  for (int block = 0; block < kSideBySide; ++block) {
    if (block > 0) blocks.take_held(sums);
    GE_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i) sums[i] = parts[block][i];
  }
}

// `b.data` points at the panel of `first_column`. `Deep` says that there are several blocks.
template <class T, int Rows, int Vectors, bool Deep>
void multiply_tile(const Product<T>& p, const Row* rows, const Panels<T>& b, int64_t first_column) {
  constexpr bool hold_a = Rows < Vectors;
  constexpr int shorter = hold_a ? Rows : Vectors, longer = hold_a ? Vectors : Rows;
  static_assert(Rows * Vectors <= kMaxTileVectors);
  Vec<T> sums[Rows * Vectors] = {};
  const char* a[Rows];
  GE_UNROLL
  for (int r = 0; r < Rows; ++r) a[r] = rows[r].a;

  const T* b_row = b.data;
  const char* ahead = b.ahead;
  const int64_t ahead_step = b.ahead_step;
  const int64_t depth_step = b.depth_step, panel_step = b.panel_step, a_step = p.a_step;
  const auto add_terms = [&](int64_t& offset, int64_t count) __attribute__((always_inline)) {
    GE_UNROLL_DEPTH
    for (; count > 0; --count) {
      const auto a_at = [&](int r) { return splat(*reinterpret_cast<const T*>(a[r] + offset)); };
      const auto b_at = [&](int v) {
        return load(b_row + v / kPanelVectors * panel_step + v % kPanelVectors * kLanes<T>);
      };
      // The shorter side stays in registers while the longer one streams past it.
      Vec<T> held[shorter];
      GE_UNROLL
      for (int i = 0; i < shorter; ++i) held[i] = hold_a ? a_at(i) : b_at(i);
      GE_UNROLL
      for (int j = 0; j < longer; ++j) {
        const Vec<T> passing = hold_a ? b_at(j) : a_at(j);
        GE_UNROLL
        for (int i = 0; i < shorter; ++i) {
          Vec<T>& sum = sums[hold_a ? i * Vectors + j : j * Vectors + i];
          sum = mul_add(held[i], passing, sum);
        }
      }
      if constexpr (Rows > 3) {
        __builtin_prefetch(ahead, 0, 2);
        // One of two or three wide tiles has more than a line as its share.
        if constexpr (Vectors * kVectorBytes > 2 * GE_CACHE_LINE_BYTES) {
          __builtin_prefetch(ahead + GE_CACHE_LINE_BYTES, 0, 2);
        }
      }
      ahead += ahead_step;
      offset += a_step;
      b_row += depth_step;
    }
  };
  [[maybe_unused]] BlockSums<Vec<T>> blocks{p.levels, Rows * Vectors};
  [[maybe_unused]] int64_t room = kBlockTerms;
  for (int64_t segment = 0; segment < p.segment_count; ++segment) {
    int64_t offset = p.segments[segment];
    if constexpr (!Deep) {
      add_terms(offset, p.segment_length);
    } else {
      for (int64_t left = p.segment_length; left > 0;) {
        if (room == 0) blocks.take_held(sums), room = kBlockTerms;
        if constexpr (Rows * Vectors <= kFewSums) {
          if (room == kBlockTerms && left >= kSideBySide * kBlockTerms) {
            sum_side_by_side<T, Rows, Vectors>(a, offset, a_step, b_row, depth_step, blocks, sums);
            constexpr int64_t count = kSideBySide * kBlockTerms;
            left -= count, room = 0, offset += count * a_step, b_row += count * depth_step;
            continue;
          }
        }
        const int64_t count = smaller(left, room);
        left -= count, room -= count;
        add_terms(offset, count);
      }
    }
  }
  if constexpr (Deep) blocks.finish_held(sums);

  const int64_t in_last = p.columns - first_column - (Vectors - 1) * kLanes<T>;
  const auto each = [&](auto visit) __attribute__((always_inline)) {
    GE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Row row = rows[r];
      GE_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const int used = v < Vectors - 1 ? kLanes<T> : smaller<int64_t>(in_last, kLanes<T>);
        visit(row, r * Vectors + v, first_column + v * kLanes<T>, used);
      }
    }
  };
  const Epilogue<T> e = p;
  // The usual case of a layer has no test for each vector, which a shallow product would notice.
  if (e.simple_finish && e.has_addend && in_last >= kLanes<T> && e.activation.kind <= GE_CLIP) {
    const auto finish = [&](auto activate) __attribute__((always_inline)) {
      each([&](const Row& row, int i, int64_t column, int) __attribute__((always_inline)) {
        row.put<T>(column, kLanes<T>, activate(sums[i] + row.addend_at<T>(column, kLanes<T>)));
      });
    };
    if (e.activation.kind == GE_IDENTITY) return finish([](Vec<T> x) { return x; });
    return finish([&](Vec<T> x) { return e.activation.clipped(x); });
  }
  if (e.simple_finish) {
    with_cheap_activation<T>(e.activation, [&](auto activate) __attribute__((always_inline)) {
      each([&](const Row& row, int i, int64_t column, int used) __attribute__((always_inline)) {
        const Vec<T> sum = e.has_addend ? sums[i] + row.addend_at<T>(column, used) : sums[i];
        row.put<T>(column, used, activate(sum));
      });
    });
    return;
  }
  // A copy, because taking the address of `sums` would keep it out of registers.
  Vec<T> values[Rows * Vectors];
  each([&](const Row& row, int i, int64_t column, int used)
           __attribute__((always_inline)) { values[i] = e.scaled(sums[i], row, column, used); });
  if (e.activation.kind != GE_IDENTITY) activate_all<T>(e.activation, values, Rows * Vectors);
  each([&](const Row& row, int i, int64_t column, int used)
           __attribute__((always_inline)) { row.put<T>(column, used, values[i]); });
}

template <class T>
using TileFunction = void (*)(const Product<T>&, const Row*, const Panels<T>&, int64_t);

template <class T, int Rows, int Vectors, bool Deep>
constexpr TileFunction<T> tile_if_it_fits() {
  if constexpr (Vectors <= widest_tile(Rows)) {
    return multiply_tile<T, Rows, Vectors, Deep>;
  } else {
    return nullptr;
  }
}

#define GE_TILE(Rows, Vectors) tile_if_it_fits<T, Rows, Vectors, Deep>()
#define GE_TILES_OF(Rows)                                \
  {GE_TILE(Rows, 1), GE_TILE(Rows, 2), GE_TILE(Rows, 3), \
   GE_TILE(Rows, 4), GE_TILE(Rows, 6), GE_TILE(Rows, 8)}

constexpr int tile_index(int vectors) { return vectors <= 4 ? vectors - 1 : vectors / 2 + 1; }

// Indexed by [rows - 1][tile_index(vectors)].
template <class T, bool Deep>
constexpr TileFunction<T> kTiles[kMaxTileRows][6] = {
    GE_TILES_OF(1), GE_TILES_OF(2), GE_TILES_OF(3), GE_TILES_OF(4), GE_TILES_OF(5), GE_TILES_OF(6)};

}  // namespace
