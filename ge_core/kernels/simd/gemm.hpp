// The matrix product behind MatMul, Gemm and Conv. See ge_gemm_params.
//
//   a       [batch..., rows..., segment]  any strides; rows may overlap, as a convolution's do
//   b       [batch..., depth, columns]    any strides; or [batch..., packed elements]
//   addend  [batch..., rows..., columns]  optional; column stride of one element, or zero
//   out     [batch..., rows..., columns]  column stride of one element; not empty
//
// An unpacked `b` needs a workspace as large as one packed matrix.
#pragma once

#include "gemm_tile.hpp"
#include "odometer.hpp"

namespace {

// Rows that share one pass over `b`. Fewer reread `b` more often; more push `a` out of the cache.
constexpr int kBlockRows = 16 * kMaxTileRows;

// The elements from one row of a packed panel to the next. A matrix narrower than a panel isn't
// padded to one: the spare lanes then read the following rows, and their results are dropped.
template <class T>
GE_INLINE int64_t packed_width(int64_t columns) {
  int64_t width = kPanelColumns<T>;
  while (width / 2 >= columns) width /= 2;
  return width;
}

// Writes `used` columns of `b` as one vector in each of `depth` packed rows, padded with zeros.
template <class T>
void pack_vector(const char* b, int64_t depth_step, int64_t step, int64_t depth, int used,
                 T* packed, int64_t width) {
  int64_t k = 0;
  if (step == sizeof(T)) {
    for (; k < depth; ++k) {
      const T* source = reinterpret_cast<const T*>(b + k * depth_step);
      store(packed + k * width, used == kLanes<T> ? load(source) : load_first(source, used));
    }
  } else if (depth_step == sizeof(T) && used == kLanes<T>) {
    for (; k + kPieceLanes<T> <= depth; k += kPieceLanes<T>) {
      Vec<T> rows[kPieceLanes<T>];
      load_columns<T>(b + k * sizeof(T), step, rows);
      GE_UNROLL
      for (int i = 0; i < kPieceLanes<T>; ++i) store(packed + (k + i) * width, rows[i]);
    }
  }
  for (; k < depth; ++k) store(packed + k * width, load_strided<T>(b + k * depth_step, step, used));
}

// Writes columns [first, columns) of `b` as panels.
template <class T>
void pack_panels(const char* b, const ge_tensor_desc& desc, int64_t first, T* packed) {
  const int64_t depth = desc.shape[desc.rank - 2], columns = desc.shape[desc.rank - 1];
  const int64_t depth_step = desc.strides[desc.rank - 2], step = desc.strides[desc.rank - 1];
  const int64_t width = packed_width<T>(columns);
  for (int64_t column = first; column < columns; column += width, packed += depth * width) {
    const int64_t used = smaller(columns - column, width);
    const char* source = b + column * step;
    if (used == kPanelColumns<T> && step == sizeof(T)) {
      for (int64_t k = 0; k < depth; ++k)
        memcpy(packed + k * kPanelColumns<T>, source + k * depth_step,
               kPanelColumns<T> * sizeof(T));
      continue;
    }
    for (int64_t n = 0; n < used; n += kLanes<T>) {
      const int lanes = smaller<int64_t>(used - n, kLanes<T>);
      pack_vector(source + n * step, depth_step, step, depth, lanes, packed + n, width);
    }
  }
}

// Tiles of nearly equal height, since a short last tile would wait on FMA latency.
struct RowTiles {
  int count, height, full;

  GE_INLINE RowTiles(int rows, int tallest)
      : count((rows + tallest - 1) / tallest),
        height(count == 1 ? rows : (rows + count - 1) / count),
        full(rows - count * (height - 1)) {}
};

// Multiplies a block of rows by columns [first, end); `b` begins at `first`.
template <class T>
void multiply_block(const Product<T>& p, const Row* rows, int row_count, Panels<T> b, int64_t first,
                    int64_t end) {
  RowTiles tiles(row_count, kMaxTileRows);
  const bool is_deep = p.segment_count * p.segment_length > kBlockTerms;
  const auto& kinds = is_deep ? kTiles<T, true> : kTiles<T, false>;
  for (int64_t column = first; column < end;) {
    const int64_t left = (end - column + kLanes<T> - 1) / kLanes<T>;
    int vectors = left == 1 ? 1 : smaller<int64_t>(left, widest_tile(tiles.height)) & ~1;
    if (left == 3) {  // a tile of one vector has too few sums to keep the processor busy
      vectors = 3;
      if (widest_tile(tiles.height) < 3) tiles = RowTiles(row_count, 4);
    }
    const Row* tile_rows = rows;
    b.ahead = reinterpret_cast<const char*>(b.data + vectors / kPanelVectors * b.panel_step);
    b.ahead_step = (vectors * kVectorBytes + tiles.count - 1) / tiles.count;
    for (int tile = 0; tile < tiles.count; ++tile) {
      const int height = tile < tiles.full ? tiles.height : tiles.height - 1;
      kinds[height - 1][tile_index(vectors)](p, tile_rows, b, column);
      tile_rows += height;
      b.ahead += b.ahead_step * p.segment_count * p.segment_length;
    }
    column += vectors * kLanes<T>;
    b.data += vectors / kPanelVectors * b.panel_step;
  }
}

template <class T>
int gemm(ge_context* context) {
  const auto& params = *static_cast<const ge_gemm_params*>(context->user_data);
  const ge_operand* operands = ge_operands(context);
  const bool has_addend = context->input_count == 3;
  const ge_operand &a = operands[0], &b = operands[1], &out = operands[context->input_count];
  const ge_operand& addend = has_addend ? operands[2] : out;
  const int last = out.desc->rank - 1;

  Product<T> p{{params, has_addend, addend.desc->strides[last]}};
  p.segments = reinterpret_cast<const int64_t*>(&params + 1);
  p.segment_count = params.segment_count;
  p.segment_length = a.desc->shape[last];
  p.a_step = a.desc->strides[last];
  p.columns = out.desc->shape[last];
  const int64_t depth = p.segment_count * p.segment_length;
  Vec<T> levels[(64 - __builtin_clzll(depth / kBlockTerms | 1)) * kMaxTileVectors];
  p.levels = levels;
  const int64_t width = packed_width<T>(p.columns);

  // With few rows, packing costs as much as the product: read whole panels of `b` where they lie.
  int64_t in_place = 0;
  if (!params.b_is_packed && b.desc->strides[b.desc->rank - 1] == sizeof(T)) {
    int64_t row_count = 1;
    for (int axis = params.batch_rank; axis < last; ++axis) row_count *= out.desc->shape[axis];
    if (row_count <= kMaxTileRows) in_place = p.columns - p.columns % kPanelColumns<T>;
  }

  const ge_tensor_desc* const descs[] = {out.desc, a.desc, addend.desc, b.desc};
  Odometer<4> batch(descs, 0, params.batch_rank);
  do {
    const char* b_data = static_cast<const char*>(b.chain->data) + batch.offsets[3];
    Panels<T> packed{reinterpret_cast<const T*>(b_data), width, depth * width};
    if (!params.b_is_packed) {
      T* workspace = static_cast<T*>(operands[context->input_count + 1].chain->data);
      pack_panels(b_data, *b.desc, in_place, workspace);
      packed.data = workspace;
    }
    const Row origin{static_cast<const char*>(a.chain->data) + batch.offsets[1],
                     static_cast<const char*>(addend.chain->data) + batch.offsets[2],
                     static_cast<char*>(out.chain->data) + batch.offsets[0]};
    Odometer<3> row(descs, params.batch_rank, last);
    for (bool more = true; more;) {
      Row rows[kBlockRows];
      int count = 0;
      do {
        // The rest of the innermost axis at once, in registers.
        Row next{origin.a + row.offsets[1], origin.addend + row.offsets[2],
                 origin.out + row.offsets[0]};
        const int axis = last - 1, run = smaller<int64_t>(out.desc->shape[axis] - row.index[axis],
                                                          kBlockRows - count);
        const int64_t steps[] = {out.desc->strides[axis], a.desc->strides[axis],
                                 addend.desc->strides[axis]};
        for (int i = 0; i < run; ++i) {
          rows[count++] = next;
          next = {next.a + steps[1], next.addend + steps[2], next.out + steps[0]};
        }
        row.index[axis] += run - 1;
        for (int i = 0; i < 3; ++i) row.offsets[i] += (run - 1) * steps[i];
        more = row.advance();
      } while (more && count < kBlockRows);
      if (in_place) {
        const int64_t depth_step = b.desc->strides[b.desc->rank - 2] / int64_t(sizeof(T));
        const Panels<T> unpacked{reinterpret_cast<const T*>(b_data), depth_step, kPanelColumns<T>};
        multiply_block(p, rows, count, unpacked, 0, in_place);
      }
      multiply_block(p, rows, count, packed, in_place, p.columns);
    }
  } while (batch.advance());
  return GE_OK;
}

}  // namespace
