/* Copies `rows` rows of `count` items between strided memory and a contiguous tile.

The compiler vectorises a copy whose stride or length it knows, so the common ones are spelt out:
a reversed axis, every other item, and rows of two to four, such as points and pixels. */
#include <stdlib.h>

#include "scalars.h"
#include "vectors.h"

typedef struct { uint64_t low, high; } kf_pair;

#define KF_AT(T, bytes) (*(T *)(memory + (bytes)))
#define KF_EACH(index, stop) for (Py_ssize_t index = 0; index < (stop); index++)

#define KF_STRIDED(T, items)                                          \
    if (stride == (items) * (Py_ssize_t)sizeof(T))                    \
        KF_EACH(i, count) tile[i] = ((const T *)memory)[(items) * i];
#define KF_SHORT_ROWS(T, length)                                                                  \
    if (count == length && !stride && row_stride == sizeof(T))                                    \
        KF_EACH(row, rows) KF_EACH(i, length) tile[row * length + i] = ((const T *)memory)[row];  \
    else if (count == length)                                                                     \
        KF_EACH(row, rows) KF_EACH(i, length)                                                     \
            tile[row * length + i] = KF_AT(T, row * row_stride + i * stride);

#define KF_MOVER(name, T)                                                                         \
    KF_INLINE void name##_row(T *restrict tile, char *restrict memory, Py_ssize_t count,          \
                              Py_ssize_t stride) {                                                \
        if (count < 16) KF_EACH(i, count) tile[i] = KF_AT(T, i * stride);                         \
        else KF_STRIDED(T, 1) else KF_STRIDED(T, 0) else KF_STRIDED(T, -1)                        \
        else KF_STRIDED(T, 2) else KF_STRIDED(T, 3) else KF_STRIDED(T, 4)                         \
        else KF_EACH(i, count) tile[i] = KF_AT(T, i * stride);                                    \
    }                                                                                             \
    KF_VECTOR static void name##_in(T *restrict tile, char *restrict memory, Py_ssize_t rows,     \
                                    Py_ssize_t row_stride, Py_ssize_t count, Py_ssize_t stride) { \
        if (rows > 8 && !row_stride) {                                                            \
            name##_row(tile, memory, count, stride);                                              \
            for (Py_ssize_t done = 1; done < rows; done *= 2)                                     \
                memcpy(tile + done * count, tile,                                                 \
                       (2 * done < rows ? done : rows - done) * count * sizeof(T));               \
        }                                                                                         \
        else KF_SHORT_ROWS(T, 2) else KF_SHORT_ROWS(T, 3) else KF_SHORT_ROWS(T, 4)                \
        else if (kf_runs_across(rows, row_stride, stride)) {                                      \
            Py_ssize_t first = 0;                                                                 \
            for (; first + 8 <= count; first += 8)                                                \
                KF_EACH(row, rows) KF_EACH(i, 8)                                                  \
                    tile[row * count + first + i] = KF_AT(T, row * row_stride + (first + i) * stride); \
            for (; first < count; first++)                                                        \
                KF_EACH(row, rows) tile[row * count + first] = KF_AT(T, row * row_stride + first * stride); \
        }                                                                                         \
        else KF_EACH(row, rows) name##_row(tile + row * count, memory + row * row_stride, count, stride); \
    }                                                                                             \
    static void name##_out(const T *restrict tile, char *restrict memory, Py_ssize_t rows,        \
                           Py_ssize_t row_stride, Py_ssize_t count, Py_ssize_t stride) {          \
        if (kf_runs_across(rows, row_stride, stride))                                             \
            KF_EACH(i, count) KF_EACH(row, rows)                                                  \
                KF_AT(T, row * row_stride + i * stride) = tile[row * count + i];                  \
        else if (stride == sizeof(T) && count > 8)                                                \
            KF_EACH(row, rows) memcpy(memory + row * row_stride, tile + row * count, count * sizeof(T)); \
        else                                                                                      \
            KF_EACH(row, rows) _Pragma("GCC unroll 4") KF_EACH(i, count)                          \
                KF_AT(T, row * row_stride + i * stride) = tile[row * count + i];                  \
    }

/* A transposed operand is walked along its own rows, so that each cache line is visited once. */
KF_INLINE int kf_runs_across(Py_ssize_t rows, Py_ssize_t row_stride, Py_ssize_t stride) {
    return rows > 3 && row_stride && labs(row_stride) < labs(stride);
}

KF_MOVER(kf_move_1, uint8_t)
KF_MOVER(kf_move_2, uint16_t)
KF_MOVER(kf_move_4, uint32_t)
KF_MOVER(kf_move_8, uint64_t)
KF_MOVER(kf_move_16, kf_pair)

static void kf_move_rows(void *tile, char *memory, int itemsize, Py_ssize_t rows,
                         Py_ssize_t row_stride, Py_ssize_t count, Py_ssize_t stride, int to_memory) {
#define KF_CASE(size)                                                                      \
    case size:                                                                             \
        if (to_memory) kf_move_##size##_out(tile, memory, rows, row_stride, count, stride); \
        else kf_move_##size##_in(tile, memory, rows, row_stride, count, stride);           \
        break;
    switch (itemsize) { KF_CASE(1) KF_CASE(2) KF_CASE(4) KF_CASE(8) KF_CASE(16) }
}
