"""Counts n-grams for TfIdfVectorizer. Tokens are Python objects, so it holds the GIL."""

cimport cython


@cython.boundscheck(True)
def count_grams(
    list rows, dict trie, Py_ssize_t most_skipped, bint is_binary, float[:, ::1] out
):
    """`trie` maps a token to (column, weight, the trie of what may follow). A column of -1 is an
    n-gram that isn't counted. `out` starts as zeros, and has a row for each of the rows."""
    cdef Py_ssize_t number, start, step, position, length
    cdef list row
    cdef tuple first, entry
    for number in range(len(rows)):
        row = rows[number]
        length = len(row)
        for start in range(length):
            first = trie.get(row[start])
            if first is None:
                continue
            add(first, is_binary, out, number)
            for step in range(1, min(most_skipped, length) + 2):
                entry, position = first, start + step
                while position < length and <dict?>entry[2]:
                    entry = (<dict>entry[2]).get(row[position])
                    if entry is None:
                        break
                    add(entry, is_binary, out, number)
                    position += step


@cython.boundscheck(True)
cdef inline int add(tuple entry, bint is_binary, float[:, ::1] out, Py_ssize_t row) except -1:
    cdef Py_ssize_t column = entry[0]
    cdef float weight = entry[1]
    if column >= 0:
        out[row, column] = weight if is_binary else out[row, column] + weight
    return 0
