// Built once for each tier, with that tier's flags and -DGE_TIER=<name>. Exports ge_tier_<name>.
//
// The table must stay constant-initialised: start-up code in this file would run on every
// processor, with this tier's instructions.
#include "tier.h"

#include "cast.hpp"
#include "correlate.hpp"
#include "depthwise.hpp"
#include "distances.hpp"
#include "dots.hpp"
#include "elementwise.hpp"
#include "gemm.hpp"
#include "integer_gemm.hpp"
#include "pool.hpp"
#include "single.hpp"
#include "softmax.hpp"
#include "standardise.hpp"
#include "tiny_product.hpp"
#include "trees.hpp"

namespace {

#define GE_ENTRY(name, function, ...)                                                             \
  {name, GE_FLOAT32, reinterpret_cast<void (*)()>(function<float __VA_OPT__(, ) __VA_ARGS__>)}, { \
    name, GE_FLOAT64, reinterpret_cast<void (*)()>(function<double __VA_OPT__(, ) __VA_ARGS__>)   \
  }

#define GE_BYTES(name, function, ...)                                                             \
  {name, GE_UINT8, reinterpret_cast<void (*)()>(function<uint8_t __VA_OPT__(, ) __VA_ARGS__>)}, { \
    name, GE_INT8, reinterpret_cast<void (*)()>(function<int8_t __VA_OPT__(, ) __VA_ARGS__>)      \
  }

// A kernel's name ends with its operands' strides, in elements.
#define GE_UNARY(name, Functor) \
  GE_ENTRY(name, map_loop, Functor, 0, 1), GE_ENTRY(name " 1 1", map_kernel, Functor, -1, 0, 1)
#define GE_BINARY(name, Functor)                                 \
  GE_ENTRY(name, map_loop, Functor, 0, 1, 2),                    \
      GE_ENTRY(name " 1 1 1", map_kernel, Functor, -1, 0, 1, 2), \
      GE_ENTRY(name " 0 1 1", map_kernel, Functor, 0, 0, 1, 2),  \
      GE_ENTRY(name " 1 0 1", map_kernel, Functor, 1, 0, 1, 2)
#define GE_SINGLE(name) GE_ENTRY("single " #name, single_##name)
#define GE_TINY_PRODUCT(columns) GE_ENTRY("tiny_product " #columns, tiny_product, columns)

const ge_tier_entry kEntries[] = {
    GE_BINARY("add", Add),
    GE_BINARY("subtract", Subtract),
    GE_BINARY("multiply", Multiply),
    GE_BINARY("divide", Divide),
    GE_UNARY("negative", Negative),
    GE_UNARY("absolute", Absolute),
    GE_UNARY("square", Square),
    GE_UNARY("sqrt", Sqrt),
    GE_UNARY("relu", Relu),
    GE_UNARY("sigmoid", Sigmoid),
    GE_UNARY("tanh", Tanh),
    GE_UNARY("erf", Erf),
    GE_UNARY("gelu", Gelu),
    GE_UNARY("gelu_tanh", GeluTanh),
    GE_UNARY("hard_swish", HardSwish),
    GE_UNARY("silu", Silu),
    GE_BINARY("leaky_relu", LeakyRelu),
    GE_BYTES("quantise", quantise_loop, true),
    GE_BYTES("requantise", quantise_loop, false),
    GE_BYTES("dequantise", dequantise_loop),
    {"integer_gemm", GE_INT32, reinterpret_cast<void (*)()>(integer_gemm<int16_t>)},
#if defined(__AVX2__)
    {"vnni_gemm", GE_INT32, reinterpret_cast<void (*)()>(integer_gemm<uint8_t>)},
#endif
    GE_SINGLE(negative),
    GE_SINGLE(absolute),
    GE_SINGLE(square),
    GE_SINGLE(add),
    GE_SINGLE(subtract),
    GE_SINGLE(multiply),
    GE_SINGLE(divide),
    GE_SINGLE(less),
    GE_SINGLE(less_equal),
    GE_SINGLE(greater),
    GE_SINGLE(greater_equal),
    GE_SINGLE(equal),
    GE_SINGLE(not_equal),
    GE_SINGLE(where),
    GE_SINGLE(clip),
    GE_ENTRY("single maximum", single_extreme, true),
    GE_ENTRY("single minimum", single_extreme, false),
    GE_ENTRY("standardise", standardise),
    GE_ENTRY("depthwise", depthwise, false),
    GE_ENTRY("deep_depthwise", depthwise, true),
    GE_ENTRY("max_pool", pool, true),
    GE_ENTRY("sum_pool", pool, false),
    GE_ENTRY("softmax", softmax),
    GE_ENTRY("gemm", gemm),
    GE_ENTRY("dots", dots),
    GE_ENTRY("correlate", correlate),
    GE_TINY_PRODUCT(1),
    GE_TINY_PRODUCT(2),
    GE_TINY_PRODUCT(3),
    GE_TINY_PRODUCT(4),
    GE_TINY_PRODUCT(5),
    GE_TINY_PRODUCT(6),
    GE_TINY_PRODUCT(7),
    GE_TINY_PRODUCT(8),
    GE_ENTRY("sum_trees", trees::sum_trees),
    GE_ENTRY("squared_distances", distances, true),
    GE_ENTRY("city_block_distances", distances, false),
};

}  // namespace

#define GE_JOIN(prefix, name) prefix##name
#define GE_TABLE(name) GE_JOIN(ge_tier_, name)
#define GE_QUOTE(name) #name
#define GE_NAME(name) GE_QUOTE(name)

extern "C" const ge_tier GE_TABLE(GE_TIER) = {GE_NAME(GE_TIER),
                                              kVectorBytes,
                                              (kPanelVectors * kVectorBytes),
                                              (kIntegerPanelVectors * kIntLanes),
                                              sizeof kEntries / sizeof *kEntries,
                                              kEntries,
                                              Casts::kRows};
