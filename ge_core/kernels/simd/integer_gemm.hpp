// The product of 8-bit matrices, exact in 32 bits on every tier. See ge_integer_gemm_params.
//
//   a       [groups, rows..., segment]  bytes; rows may overlap, as a convolution's do
//   b       [groups, packed bytes]      signed; panels of [depth / Run, columns, Run]
//   terms   [groups, 3, columns]        int32: b's sums, its zero points and the bias; padded
//   zero    []                          a's zero point
//   scales  [groups, columns]           float; column stride of one element, or zero
//   addend  [groups, rows..., columns]  float, optional; likewise
//   out     [groups, rows..., columns]  column stride of one element; not empty
//
// A lane holds the products of a run of 4 bytes with VNNI, and else of 2 that are widened. The
// workspace takes a block of rows of `a`, made unsigned and contiguous. The zero points are applied
// to the sums. All of that wraps as unsigned arithmetic does, and so comes out right.
#pragma once

#include "epilogue.hpp"
#include "odometer.hpp"
#include "quantise.hpp"

namespace {

constexpr int kIntegerTileRows = 6, kIntegerPanelVectors = kRegisters / 8;

// Rows of `a` are `a_step` bytes apart, and each has `runs` words.
template <int Run, int Rows, int Vectors>
void multiply_integer_tile(const char* a, int64_t a_step, const int8_t* b, int64_t runs,
                           Words* results) {
  Words sums[Rows * Vectors] = {};
  for (const char* end = a + 4 * runs; a < end; a += 4, b += Vectors * kIntLanes * Run) {
    Words weights[Vectors];
    GE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const int8_t* source = b + v * kIntLanes * Run;
      weights[v] = Run == 4 ? load_as<Words>(source) : Words(widened_weights(source));
    }
    __builtin_prefetch(b + 16 * GE_CACHE_LINE_BYTES);
    GE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Words run = Words{} + load_as<uint32_t>(a + r * a_step);
      GE_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        Words& sum = sums[r * Vectors + v];
        if constexpr (Run == 4) {
          add_quad_products(sum, run, weights[v]);
        } else {
          sum += Words(pair_products(Shorts(run), Shorts(weights[v])));
          GE_IN_REGISTER(sum);
        }
      }
    }
  }
  GE_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i) results[i] = sums[i];
}

using IntegerTile = void (*)(const char*, int64_t, const int8_t*, int64_t, Words*);

#define GE_INTEGER_TILE(Rows, Vectors) \
  multiply_integer_tile<Run, Rows, smaller(Vectors, kIntegerPanelVectors)>
#define GE_INTEGER_TILES(Rows)                                                   \
  {GE_INTEGER_TILE(Rows, 1), GE_INTEGER_TILE(Rows, 2), GE_INTEGER_TILE(Rows, 3), \
   GE_INTEGER_TILE(Rows, 4)}

// Indexed by [rows - 1][vectors - 1].
template <int Run>
constexpr IntegerTile kIntegerTiles[kIntegerTileRows][4] = {
    GE_INTEGER_TILES(1), GE_INTEGER_TILES(2), GE_INTEGER_TILES(3),
    GE_INTEGER_TILES(4), GE_INTEGER_TILES(5), GE_INTEGER_TILES(6)};

template <class Element>
GE_INLINE void copy_segment(const uint8_t* source, int64_t length, uint8_t flip, Element* target) {
  const auto copy_eight = [=](int64_t i) __attribute__((always_inline)) {
    if constexpr (sizeof(Element) == 2) {
      widen_eight(source + i, flip, target + i);
    } else {
      const uint64_t bytes = load_as<uint64_t>(source + i) ^ flip * 0x0101010101010101u;
      memcpy(target + i, &bytes, sizeof bytes);
    }
  };
  int64_t i = 0;
  if (length < 8) {
    for (; i < length; ++i) target[i] = source[i] ^ flip;
    return;
  }
  // Blocks of a fixed length, which the compiler turns into vector code.
  for (; i + kVectorBytes <= length; i += kVectorBytes) {
    Element block[kVectorBytes];
    for (int j = 0; j < kVectorBytes; ++j) block[j] = source[i + j] ^ flip;
    memcpy(target + i, block, sizeof block);
  }
  for (; i < length; i += 8) copy_eight(smaller(i, length - 8));
}

template <class Element>
GE_INLINE uint32_t sum_of(const Element* row, int64_t length) {
  constexpr int kBlock = 32;
  uint32_t partial[kBlock] = {}, total = 0;
  int64_t i = 0;
  for (; i + kBlock <= length; i += kBlock)
    for (int j = 0; j < kBlock; ++j) partial[j] += row[i + j];
  for (; i < length; ++i) total += row[i];
  for (int j = 0; j < kBlock; ++j) total += partial[j];
  return total;
}

// One group's operands, other than `a` and `b`.
struct IntegerProduct {
  const ge_integer_gemm_params& params;
  const uint32_t *b_sums, *b_zeros, *bias;
  const char* scales;
  uint32_t zero;  // unsigned
  int64_t columns;
  bool scale_is_scalar, has_addend, addend_is_scalar;
};

// Finishes and stores `sums`, which are [count, vectors], from column `first` on.
__attribute__((noinline)) void finish_integers(const IntegerProduct& p, const Row* rows,
                                               const uint32_t* row_sums, int count, int64_t first,
                                               int vectors, Words* sums) {
  const ge_integer_gemm_params params = p.params;
  const Activation<float> activation(params.activation);
  const auto each = [&](auto visit) __attribute__((always_inline)) {
    for (int v = 0; v < vectors; ++v) {
      const int64_t column = first + v * kIntLanes;
      const int used = smaller<int64_t>(p.columns - column, kIntLanes);
      const Words offset =
          load_as<Words>(p.bias + column) - load_as<Words>(p.b_sums + column) * p.zero;
      const float* scales = reinterpret_cast<const float*>(p.scales);
      const Floats scale = p.scale_is_scalar ? splat(*scales) : load_first(scales + column, used);
      for (int r = 0; r < count; ++r) {
        Words& sum = sums[r * vectors + v];
        visit(rows[r], column, used, sum, Ints(sum + offset), scale);
      }
    }
  };
#define GE_VISIT [&](const Row& row, int64_t column, int used, Words& slot, Ints sum, Floats scale)
  const auto scaled = [](Ints sum, Floats scale) {
    return __builtin_convertvector(sum, Floats) * scale;
  };
  for (int v = 0; v < vectors && params.b_has_zeros; ++v) {
    const Words zeros = load_as<Words>(p.b_zeros + first + v * kIntLanes);
    for (int r = 0; r < count; ++r) sums[r * vectors + v] -= zeros * row_sums[r];
  }
  const Ints out_zero = Ints{} + int32_t(params.out_zero);
  const int32_t out_flip = params.out_flip;
  const float out_scale = params.out_scale;
  switch (params.result) {
    case GE_SUMS:
      return each(GE_VISIT { row.put<float>(column, used, Floats(sum)); });
    case GE_QUANTISED:
      return each(GE_VISIT {
        const Ints bytes = to_unsigned_byte(scaled(sum, scale), out_zero) ^ out_flip;
        put_bytes(reinterpret_cast<uint8_t*>(row.out) + column, bytes, used);
      });
    case GE_DEQUANTISED:
      return each(GE_VISIT {
        const Ints steps = to_unsigned_byte(scaled(sum, scale), out_zero) - out_zero;
        row.put<float>(column, used, scaled(steps, splat(out_scale)));
      });
  }
  const bool has_addend = p.has_addend, addend_is_scalar = p.addend_is_scalar;
  each(GE_VISIT {
    Floats value = scaled(sum, scale);
    if (has_addend) {
      value += addend_is_scalar ? splat(*reinterpret_cast<const float*>(row.addend))
                                : row.addend_at<float>(column, used);
    }
    activation.kind == GE_IDENTITY ? row.put<float>(column, used, value)
                                   : void(slot = Words(value));
  });
  if (activation.kind == GE_IDENTITY) return;
  Floats values[count * vectors];
  memcpy(values, sums, sizeof values);
  activate_all<float>(activation, values, count * vectors);
  each(GE_VISIT { row.put<float>(column, used, values[&slot - sums]); });
#undef GE_VISIT
}

template <int Run>
void multiply_integer_block(const IntegerProduct& p, const Row* rows, const uint32_t* row_sums,
                            int count, const char* a, const int8_t* b, int64_t runs) {
  const int tiles = (count + kIntegerTileRows - 1) / kIntegerTileRows;
  const int height = (count + tiles - 1) / tiles;
  for (int64_t column = 0; column < p.columns; column += kIntegerPanelVectors * kIntLanes) {
    const int vectors =
        smaller<int64_t>((p.columns - column + kIntLanes - 1) / kIntLanes, kIntegerPanelVectors);
    Words sums[GE_INTEGER_BLOCK_ROWS * kIntegerPanelVectors];
    for (int r = 0; r < count; r += height) {
      kIntegerTiles<Run>[smaller(count - r, height) - 1][vectors - 1](a + r* 4 * runs, 4 * runs, b,
                                                                      runs, sums + r* vectors);
    }
    finish_integers(p, rows, row_sums, count, column, vectors, sums);
    b += runs * Run * vectors * kIntLanes;
  }
}

template <class Element>
int integer_gemm(ge_context* context) {
  constexpr int kRun = 4 / sizeof(Element);
  const auto& params = *static_cast<const ge_integer_gemm_params*>(context->user_data);
  const int64_t* segments = reinterpret_cast<const int64_t*>(&params + 1);
  const ge_operand* operands = ge_operands(context);
  const bool has_addend = context->input_count == 6;
  const ge_operand &a = operands[0], &scales = operands[4], &out = operands[context->input_count];
  const ge_operand& addend = has_addend ? operands[5] : out;
  char* const block = static_cast<char*>(operands[context->input_count + 1].chain->data);
  const int last = out.desc->rank - 1;
  const int64_t length = a.desc->shape[last], depth = params.segment_count * length;
  const int64_t runs = (depth + kRun - 1) / kRun, segment_count = params.segment_count;
  const uint8_t flip = params.a_flip;

  IntegerProduct p{params};
  p.zero = *static_cast<const uint8_t*>(operands[3].chain->data) ^ flip;
  p.columns = out.desc->shape[last], p.scale_is_scalar = scales.desc->strides[1] == 0;
  p.has_addend = has_addend, p.addend_is_scalar = addend.desc->strides[last] == 0;
  const ge_tensor_desc* const descs[] = {out.desc, a.desc, addend.desc};
  for (int64_t group = 0; group < out.desc->shape[0]; ++group) {
    const auto start = [=](const ge_operand& operand, int row = 0) {
      const int64_t offset = group * operand.desc->strides[0] + row * operand.desc->strides[1];
      return static_cast<char*>(operand.chain->data) + offset;
    };
    const auto terms = [=](int row) { return (const uint32_t*)start(operands[2], row); };
    p.b_sums = terms(0), p.b_zeros = terms(1), p.bias = terms(2), p.scales = start(scales);
    const Row origin{start(a), start(addend), start(out)};
    Odometer<3> place(descs, 1, last);
    for (bool more = true; more;) {
      Row rows[GE_INTEGER_BLOCK_ROWS];
      uint32_t row_sums[GE_INTEGER_BLOCK_ROWS];
      int count = 0;
      for (; more && count < GE_INTEGER_BLOCK_ROWS; ++count, more = place.advance()) {
        rows[count] = {origin.a + place.offsets[1], origin.addend + place.offsets[2],
                       origin.out + place.offsets[0]};
        // What lies after the last element meets zeros in `b`.
        Element* row = reinterpret_cast<Element*>(block + count * 4 * runs);
        for (int64_t i = 0; i < segment_count; ++i)
          copy_segment((const uint8_t*)rows[count].a + segments[i], length, flip, row + i * length);
        if (params.b_has_zeros) row_sums[count] = sum_of(row, depth) - uint32_t(depth) * p.zero;
      }
      const auto* b = reinterpret_cast<const int8_t*>(start(operands[1]));
      multiply_integer_block<kRun>(p, rows, row_sums, count, block, b, runs);
    }
  }
  return GE_OK;
}

}  // namespace
