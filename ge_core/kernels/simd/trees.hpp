// The total of the votes of decision trees. ops/tree_tables.py builds and checks the tables.
//
// A row's features first become integer keys, one for each column of the table, so that every kind
// of fork is the one test `(key & mask) > threshold`. Then there are two ways to the leaves:
// - A walk follows many paths by turns, so that one's load doesn't wait for another's.
// - A sweep puts each fork of a small tree to a whole block of rows, which are the vectors' lanes.
// Either way a row's votes are added in float64 in the order of the trees, so the bits are the
// same.
#pragma once

#include "simd.hpp"
#include "tier.h"

namespace {
namespace trees {

// The signed integers that are as wide as T.
template <class T>
using Keys = decltype(Vec<T>{} < Vec<T>{});
template <class T>
struct KeyOf {
  using Type = int32_t;
};
template <>
struct KeyOf<double> {
  using Type = int64_t;
};
template <class T>
using Key = typename KeyOf<T>::Type;

constexpr int kBlockVectors = 8;
template <class T>
constexpr int kBlockRows = kBlockVectors * kLanes<T>;
constexpr int kMostPaths = 256;  // of one walk
constexpr int kMissingBit = 30;  // of a set's key. The bits below it are for the members.

enum ColumnKind { kMissingIsLow, kMissingIsHigh, kMembers };

struct Column {
  int32_t feature, kind;
  int32_t first_member, member_count;
};

// A child is a later fork, or else the complement of a leaf's number.
template <class T>
struct Fork {
  Key<T> mask, threshold;
  Key<T> column;
  int32_t children[2];
};

struct Tree {
  int32_t root;
  int32_t fork_count;  // from the root on, which takes in all that it leads to
};

struct Vote {
  double weight;
  int64_t target;
};

struct TreeParams {
  int64_t extreme;      // 0 to add the weights, and 1 or -1 for the greatest or the least
  int64_t fewest_rows;  // that are worth a block whatever the trees' size
  int64_t swept_forks;  // the most vector tests, for each row, that a sweep may take
};

template <class T>
struct Forest {
  const Column* columns;
  const T* members;
  const Tree* trees;
  const Fork<T>* forks;
  const int32_t* vote_starts;  // [leaves + 1], or null if each leaf has one vote, to be added
  const Vote* votes;
  int64_t column_count, tree_count, width, targets;
  bool has_sets;
  TreeParams params;
};

template <class T>
GE_INLINE Keys<T> splat_key(Key<T> key) {
  return key + Keys<T>{};
}

// Integers in the order of the numbers. `K` and `X` are both scalars or both vectors.
template <class T, class K, class X>
GE_INLINE K ordered_key(X x, int kind) {
  constexpr int sign = 8 * sizeof(T) - 1;
  constexpr Key<T> highest = Key<T>((uint64_t(1) << sign) - 1);
  const X with_one_zero = x + T(0);
  K bits;
  memcpy(&bits, &with_one_zero, sizeof bits);
  const K missing = K{} + (kind == kMissingIsHigh ? highest : ~highest);
  return x == x ? bits ^ (bits >> sign & highest) : missing;
}

template <class T, class K, class X>
GE_INLINE K key_of(const Forest<T>& forest, const Column& column, X x) {
  if (column.kind != kMembers) return ordered_key<T, K>(x, column.kind);
  K key = x == x ? K{} : K{} + (1 << kMissingBit);
  for (int i = 0; i < column.member_count; ++i)
    key |= x == forest.members[column.first_member + i] ? K{} + (1 << i) : K{};
  return key;
}

// How many of a block's vectors a sweep of this many rows works on.
template <class T>
GE_INLINE int vectors_for(int64_t rows) {
  return rows <= 2 * kLanes<T> ? 2 : rows <= 4 * kLanes<T> ? 4 : kBlockVectors;
}

// Reading a fork costs about as much as one more vector.
template <class T>
GE_INLINE bool is_worth_sweeping(const Forest<T>& forest, int64_t forks, int64_t rows) {
  return forks * (vectors_for<T>(rows) + 1) <= forest.params.swept_forks * rows;
}

// The keys of a block, as [columns, kBlockRows]. Rows past `count` get keys of no meaning.
template <class T>
void find_block_keys(const Forest<T>& forest, const T* rows, int count, Key<T>* keys) {
  const int64_t step = forest.width * sizeof(T);
  for (int first = 0; first < vectors_for<T>(count) * kLanes<T>; first += kLanes<T>) {
    const T* row = rows + smaller(first, count - 1) * forest.width;
    const int lanes = count - smaller(first, count - 1);
    for (int64_t c = 0; c < forest.column_count; ++c) {
      const char* source = reinterpret_cast<const char*>(row + forest.columns[c].feature);
      const Vec<T> x =
          lanes >= kLanes<T> ? load_strided<T>(source, step) : load_strided<T>(source, step, lanes);
      const Keys<T> found = key_of<T, Keys<T>>(forest, forest.columns[c], x);
      memcpy(keys + c * kBlockRows<T> + first, &found, sizeof found);
    }
  }
}

// Takes `count` paths from the nodes in `at` to leaves. Each is for its own row of a block, or
// all are for one row. A path that ends leaves the list with no branch, since none is predictable.
template <class T, bool kOfBlock>
GE_INLINE void walk(const Fork<T>* forks, const Key<T>* keys, int count, Key<T>* at) {
  // As two arrays, or packed into integers, this list made walks up to four times slower on Zen 3.
  struct Path {
    int32_t fork, number;
  } paths[kMostPaths];
  int64_t open = 0;
  for (int i = 0; i < count; ++i) paths[open] = {int32_t(at[i]), i}, open += at[i] >= 0;
  while (open) {
    const int64_t listed = open;
    open = 0;
    for (int64_t i = 0; i < listed; ++i) {
      const Path path = paths[i];
      const Fork<T>& fork = forks[path.fork];
      const int64_t place = fork.column;
      const Key<T> key = keys[kOfBlock ? place * kBlockRows<T> + path.number : place];
      const int32_t child = fork.children[(key & fork.mask) > fork.threshold];
      at[path.number] = child, paths[open] = {child, path.number};
      open += child >= 0;
    }
  }
}

// Takes the rows in the first vectors of a block to leaves. A fork moves the rows that have reached
// it.
template <class T, int kVectors, bool kHasSets>
GE_INLINE void sweep(const Fork<T>* forks, Tree tree, const Key<T>* keys, Key<T>* leaves) {
  Keys<T> at[kVectors], here = splat_key<T>(tree.root);
  GE_UNROLL
  for (int v = 0; v < kVectors; ++v) at[v] = here;
  for (int i = 0; i < tree.fork_count; ++i, here += 1) {
    const Fork<T>& fork = forks[tree.root + i];
    const Key<T>* column = keys + int64_t(fork.column) * kBlockRows<T>;
    const Keys<T> mask = splat_key<T>(fork.mask), threshold = splat_key<T>(fork.threshold);
    const Keys<T> low = splat_key<T>(fork.children[0]), high = splat_key<T>(fork.children[1]);
    GE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      Keys<T> key;
      memcpy(&key, column + v * kLanes<T>, sizeof key);
      if (kHasSets) key &= mask;
      const Keys<T> child = key > threshold ? high : low;
      at[v] = at[v] == here ? child : at[v];
    }
  }
  GE_UNROLL
  for (int v = 0; v < kVectors; ++v) memcpy(leaves + v * kLanes<T>, &at[v], sizeof at[v]);
}

// Counts the votes of each leaf, in totals that lie `step` apart.
template <class T>
GE_INLINE void add_votes(const Forest<T>& forest, const Key<T>* leaves, int count, double* totals,
                         int64_t step) {
  const Vote* votes = forest.votes;
  if (!forest.vote_starts && forest.targets == 1 && !step) {
    double total = *totals;  // kept in a register
    for (int i = 0; i < count; ++i) total += votes[~leaves[i]].weight;
    *totals = total;
  } else if (!forest.vote_starts) {
    for (int i = 0; i < count; ++i, totals += step)
      totals[votes[~leaves[i]].target] += votes[~leaves[i]].weight;
  } else {
    const double extreme = forest.params.extreme;
    for (int i = 0; i < count; ++i, totals += step) {
      const int32_t* starts = forest.vote_starts + ~leaves[i];
      for (const Vote *vote = votes + starts[0], *end = votes + starts[1]; vote < end; ++vote) {
        double& total = totals[vote->target];
        if (!forest.params.extreme)
          total += vote->weight;
        else if (!(total * extreme >= vote->weight * extreme))
          total = vote->weight;
      }
    }
  }
}

template <class T>
void score_row(const Forest<T>& forest, const T* row, Key<T>* keys, double* totals) {
  for (int64_t c = 0; c < forest.column_count; ++c)
    keys[c] = key_of<T, Key<T>>(forest, forest.columns[c], row[forest.columns[c].feature]);
  Key<T> at[kMostPaths];
  for (int64_t first = 0; first < forest.tree_count; first += kMostPaths) {
    const int count = smaller<int64_t>(kMostPaths, forest.tree_count - first);
    for (int i = 0; i < count; ++i) at[i] = forest.trees[first + i].root;
    walk<T, false>(forest.forks, keys, count, at);
    add_votes(forest, at, count, totals, 0);
  }
}

template <class T, int kVectors>
void score_block(const Forest<T>& forest, const T* rows, int count, Key<T>* keys, double* totals) {
  find_block_keys(forest, rows, count, keys);
  Key<T> at[kBlockRows<T>];
  for (int64_t t = 0; t < forest.tree_count; ++t) {
    const Tree tree = forest.trees[t];
    if (!is_worth_sweeping(forest, tree.fork_count, count)) {
      for (int i = 0; i < count; ++i) at[i] = tree.root;
      walk<T, true>(forest.forks, keys, count, at);
    } else if (forest.has_sets) {
      sweep<T, kVectors, true>(forest.forks, tree, keys, at);
    } else {
      sweep<T, kVectors, false>(forest.forks, tree, keys, at);
    }
    add_votes(forest, at, count, totals, forest.targets);
  }
}

// From contiguous rows and the six tables, into float64 totals. The workspace holds a block's keys.
template <class T>
int sum_trees(ge_context* context) {
  const ge_operand* operands = ge_operands(context);
  const auto data = [=](int i) { return operands[i].chain->data; };
  const auto length = [=](int i) { return operands[i].desc->shape[0]; };
  const Forest<T> forest{static_cast<const Column*>(data(1)),
                         static_cast<const T*>(data(2)),
                         static_cast<const Tree*>(data(3)),
                         static_cast<const Fork<T>*>(data(4)),
                         length(5) ? static_cast<const int32_t*>(data(5)) : nullptr,
                         static_cast<const Vote*>(data(6)),
                         length(1),
                         length(3),
                         operands[0].desc->shape[1],
                         operands[7].desc->shape[1],
                         length(2) > 0,
                         *static_cast<const TreeParams*>(context->user_data)};
  const T* rows = static_cast<const T*>(data(0));
  double* totals = static_cast<double*>(data(7));
  Key<T>* keys = static_cast<Key<T>*>(data(8));
  const int64_t size = operands[7].desc->size, extreme = forest.params.extreme;
  const int64_t mean_forks = forest.tree_count ? length(4) / forest.tree_count : 0;

  if (!extreme) memset(totals, 0, size * sizeof(double));
  for (int64_t i = 0; extreme && i < size; ++i) totals[i] = __builtin_nan("");
  for (int64_t row = 0, count; row < length(0); row += count) {
    count = smaller<int64_t>(kBlockRows<T>, length(0) - row);
    const T* x = rows + row * forest.width;
    double* out = totals + row * forest.targets;
    const bool is_block = count >= smaller<int64_t>(forest.params.fewest_rows, kBlockRows<T>) ||
                          (count > 2 && is_worth_sweeping(forest, mean_forks, count));
    if (!is_block) {
      score_row(forest, x, keys, out);
      count = 1;
    } else if (vectors_for<T>(count) == 2) {
      score_block<T, 2>(forest, x, count, keys, out);
    } else if (vectors_for<T>(count) == 4) {
      score_block<T, 4>(forest, x, count, keys, out);
    } else {
      score_block<T, kBlockVectors>(forest, x, count, keys, out);
    }
  }
  for (int64_t i = 0; extreme && i < size; ++i)
    if (totals[i] != totals[i]) totals[i] = 0;  // it has had no vote
  return GE_OK;
}

}  // namespace trees
}  // namespace
