// Built once for each tier, with that tier's flags and -DGE_TIER=<name>. Exports ge_tier_<name>.
//
// The table must stay constant-initialised: start-up code in this file would run on every
// processor, with this tier's instructions.
#include "tier.h"

#include "cast.hpp"
#include "elementwise.hpp"
#include "gemm.hpp"
#include "softmax.hpp"

namespace {

#define GE_ENTRY(name, function, ...)                                                             \
  {name, GE_FLOAT32, reinterpret_cast<void (*)()>(function<float __VA_OPT__(, ) __VA_ARGS__>)}, { \
    name, GE_FLOAT64, reinterpret_cast<void (*)()>(function<double __VA_OPT__(, ) __VA_ARGS__>)   \
  }

#define GE_MAP(name, ...) \
  GE_ENTRY(name " loop", map_loop, __VA_ARGS__), GE_ENTRY(name, map_kernel, __VA_ARGS__)

const ge_tier_entry kEntries[] = {
    GE_MAP("add", Add, 0, 1, 2),
    GE_MAP("subtract", Subtract, 0, 1, 2),
    GE_MAP("multiply", Multiply, 0, 1, 2),
    GE_MAP("divide", Divide, 0, 1, 2),
    GE_MAP("negative", Negative, 0, 1),
    GE_MAP("absolute", Absolute, 0, 1),
    GE_MAP("square", Square, 0, 1),
    GE_MAP("sqrt", Sqrt, 0, 1),
    GE_MAP("relu", Relu, 0, 1),
    GE_MAP("sigmoid", Sigmoid, 0, 1),
    GE_MAP("tanh", Tanh, 0, 1),
    GE_ENTRY("softmax", softmax),
    GE_ENTRY("gemm", gemm),
};

}  // namespace

#define GE_JOIN(prefix, name) prefix##name
#define GE_TABLE(name) GE_JOIN(ge_tier_, name)
#define GE_QUOTE(name) #name
#define GE_NAME(name) GE_QUOTE(name)

extern "C" const ge_tier GE_TABLE(GE_TIER) = {GE_NAME(GE_TIER), (kPanelVectors * kVectorBytes),
                                              sizeof kEntries / sizeof *kEntries, kEntries,
                                              Casts::kRows};
