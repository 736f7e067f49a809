/* The routines of reductions. They regroup terms, and these rules keep that from showing:

- A sum starts from +0.0, as NumPy's does, so it is never -0.0.
- Of zeros that tie for a maximum or a minimum, the last wins, unless the processor orders them.
- A sum does not overflow for the way its terms are grouped. With `big` near the largest float,

      big, -big, big, -big

  must not become (big + big) + (-big - big). So huge numbers are scaled down and added apart from
  the rest. A stage that leaves a partial sum leaves it as two numbers, since a stretch of a finite
  running total can be twice the largest float.

Complex numbers are added as pairs of reals, so widths are given in bytes. */
#include "scalars.h"
#include "vectors.h"

/* Folds each of `rows` rows of `n` elements to one. The tree depends on `n` alone: no lane takes
   more than 16 terms in a row, as in NumPy's pairwise sum, whatever the width of the vectors. */
typedef void (*kf_fold)(const char *source, Py_ssize_t rows, Py_ssize_t n, char *target);

#define KF_LANES(T, lanes, start, combine)                                                \
    {                                                                                     \
        T lane[lanes];                                                                    \
        for (int k = 0; k < lanes; k++) lane[k] = combine(start, x[k]);                   \
        for (i = lanes; i + lanes <= n; i += lanes)                                       \
            for (int k = 0; k < lanes; k++) lane[k] = combine(lane[k], x[i + k]);         \
        for (; i + 8 <= n; i += 8)                                                        \
            for (int k = 0; k < 8; k++) lane[k] = combine(lane[k], x[i + k]);             \
        if (lanes == 64) {                                                                \
            for (int k = 0; k < lanes / 2; k++) lane[k] = combine(lane[k], lane[k + lanes / 2]); \
            for (int k = 0; k < lanes / 4; k++) lane[k] = combine(lane[k], lane[k + lanes / 4]); \
            for (int k = 0; k < lanes / 8; k++) lane[k] = combine(lane[k], lane[k + lanes / 8]); \
        }                                                                                 \
        for (int k = 0; k < 4; k++) lane[k] = combine(lane[k], lane[k + 4]);              \
        lane[0] = combine(lane[0], lane[2]);                                              \
        lane[1] = combine(lane[1], lane[3]);                                              \
        total = combine(lane[0], lane[1]);                                                \
    }
#define KF_FOLD(name, T, Bits, start, combine)                                            \
    KF_INLINE T name##_block(const T *x, Py_ssize_t n) {                                  \
        Py_ssize_t i = 1;                                                                 \
        T total = combine(start, x[0]);                                                   \
        if (n >= 64) KF_LANES(T, 64, start, combine)                                      \
        else if (n >= 8) KF_LANES(T, 8, start, combine)                                   \
        for (; i < n; i++) total = combine(total, x[i]);                                  \
        if (start == 0) return total;                                                     \
        Bits unordered = 0;                                                               \
        for (i = 0; i < n; i++) unordered |= -(Bits)(x[i] != x[i]);                       \
        return unordered ? (T)NAN : total;                                                \
    }                                                                                     \
    KF_INLINE void name##_short(const T *x, Py_ssize_t rows, Py_ssize_t n, T *restrict totals) { \
        for (Py_ssize_t row = 0; row < rows; row++) totals[row] = name##_block(x + row * n, n);  \
    }                                                                                     \
    KF_VECTOR static void name(const char *source, Py_ssize_t rows, Py_ssize_t n, char *target) { \
        /* With a length that it knows, the compiler folds a vector of rows at once. */   \
        if (n == 2) name##_short((const T *)source, rows, 2, (T *)target);                \
        else if (n == 3) name##_short((const T *)source, rows, 3, (T *)target);           \
        else if (n == 4) name##_short((const T *)source, rows, 4, (T *)target);           \
        else for (Py_ssize_t row = 0; row < rows; row++) {                                     \
            const T *x = (const T *)source + row * n;                                     \
            T total = 0;                                                                  \
            for (Py_ssize_t done = 0; done < n; done += 1024) {                           \
                T part = name##_block(x + done, n - done < 1024 ? n - done : 1024);       \
                if (!done || part != part) total = part;                                  \
                else if (total == total) total = combine(total, part);                    \
            }                                                                             \
            ((T *)target)[row] = total;                                                   \
        }                                                                                 \
    }
#define kf_add(a, b) ((a) + (b))
/* One instruction each, which can lose a NaN. So their folds look for NaN apart. */
#if KF_ZEROS_ARE_ORDERED
#define kf_larger(a, b) _Generic((a), float: fmaxf, double: fmax)(a, b)
#define kf_smaller(a, b) _Generic((a), float: fminf, double: fmin)(a, b)
#else
#define kf_larger(a, b) ((a) > (b) ? (a) : (b))
#define kf_smaller(a, b) ((a) < (b) ? (a) : (b))
#endif

/* Puts right the row of `totals` that each of `slabs` slabs of `rows` rows has been folded to. For
   a partial sum, `spare` is the row of its second numbers, and otherwise NULL. */
typedef void (*kf_mend)(const char *source, Py_ssize_t slabs, Py_ssize_t rows, Py_ssize_t nbytes,
                        char *totals, char *spare);
/* Adds rows to `totals`, or `starts` them afresh. A total that the next row could overflow moves
   to `highs`, which hold nothing unless `has_highs`. Returns whether they now do. */
typedef int (*kf_add_rows)(const char *source, Py_ssize_t rows, Py_ssize_t nbytes, char *totals,
                           int starts, char *highs, int has_highs);
/* Adds `highs` back to `totals`. */
typedef void (*kf_join)(const char *highs, Py_ssize_t nbytes, char *totals, char *spare);

#define KF_SCALE 0x1p16f

/* Four rows that are made together have at most this many bytes each. */
#define KF_SHORT_ROW (1024 * 16)

/* Sets each `target[i]`, and the top bit of `lifted` if one is not below `safe`. */
#define KF_SET_ROW(T, tag, Bits, safe, target, value)                                             \
    _Pragma("GCC ivdep") for (Py_ssize_t i = 0; i < width; i++) {                                 \
        const T sum = target[i] = value;                                                          \
        lifted |= ((Bits)kf_bits_##tag(sum) & ~KF_TOP(Bits)) + (KF_TOP(Bits) - kf_bits_##tag(safe));\
    }
#define KF_TOP(Bits) ((Bits)1 << (8 * sizeof(Bits) - 1))
#define KF_PLUS_FOUR(total) total + x[i] + x[i + width] + x[i + 2 * width] + x[i + 3 * width]

#define KF_SUMS(T, tag, Bits, magnitude, huge, safe)                                              \
    KF_INLINE void kf_put_sum_##tag(T low, T high, T *total, T *spare) {                          \
        const T whole = high * KF_SCALE + low, half = high * (KF_SCALE / 2) + low / 2;            \
        if (isfinite(whole)) *total = whole;                                                      \
        else if (spare) *total = *spare = half;                                                   \
        else *total = 2 * half;                                                                   \
    }                                                                                             \
    /* The pairwise sum of the huge terms, scaled down, or else of the others. */                 \
    static T kf_sum_apart_##tag(const T *x, Py_ssize_t n, Py_ssize_t step, int of_huge) {         \
        if (n > 1)                                                                                \
            return kf_sum_apart_##tag(x, n / 2, step, of_huge) +                                  \
                   kf_sum_apart_##tag(x + n / 2 * step, n - n / 2, step, of_huge);                \
        return (magnitude(*x) >= huge) != of_huge ? 0 : of_huge ? *x / KF_SCALE : *x;             \
    }                                                                                             \
    KF_VECTOR static void kf_mend_sums_##tag(const char *source, Py_ssize_t slabs, Py_ssize_t rows, \
                                             Py_ssize_t nbytes, char *totals, char *spare) {      \
        const Py_ssize_t width = nbytes / sizeof(T), count = slabs * width;                       \
        const T *x = (const T *)source;                                                           \
        T *total = (T *)totals;                                                                   \
        Bits not_finite = 0, has_huge = 0;                                                        \
        for (Py_ssize_t i = 0; i < count; i++) {                                                  \
            total[i] += 0;                                                                        \
            not_finite |= -(Bits)!(magnitude(total[i]) < INFINITY);                               \
        }                                                                                         \
        if (!not_finite) return;                                                                  \
        for (Py_ssize_t i = 0; i < count * rows; i++)                                             \
            has_huge |= -(Bits)((magnitude(x[i]) >= huge) & (magnitude(x[i]) < INFINITY));        \
        for (Py_ssize_t i = 0; has_huge && i < count; i++) {                                      \
            const T *top = x + i / width * rows * width + i % width;                              \
            if (!isfinite(total[i]))                                                              \
                kf_put_sum_##tag(kf_sum_apart_##tag(top, rows, width, 0),                         \
                                 kf_sum_apart_##tag(top, rows, width, 1), total + i,              \
                                 spare ? (T *)spare + i : NULL);                                  \
        }                                                                                         \
    }                                                                                             \
    KF_VECTOR static int kf_add_rows_##tag(const char *source, Py_ssize_t rows, Py_ssize_t nbytes,\
                                           char *totals, int starts, char *highs, int has_highs) {\
        const Py_ssize_t width = nbytes / sizeof(T);                                              \
        const T *x = (const T *)source;                                                           \
        T *total = (T *)totals, *high = (T *)highs;                                               \
        _Alignas(64) T trial[KF_SHORT_ROW / sizeof(T)];                                           \
        /* Four at a time, for as long as that proves safe. */                                    \
        for (; rows >= 4 && nbytes <= KF_SHORT_ROW; rows -= 4, x += 4 * width, starts = 0) {      \
            Bits lifted = 0;                                                                      \
            if (starts) KF_SET_ROW(T, tag, Bits, safe, trial, KF_PLUS_FOUR(0))                    \
            else KF_SET_ROW(T, tag, Bits, safe, trial, KF_PLUS_FOUR(total[i]))                    \
            if (lifted & KF_TOP(Bits)) break;                                                     \
            memcpy(total, trial, nbytes);                                                         \
        }                                                                                         \
        for (; rows; rows--, x += width, starts = 0) {                                            \
            Bits lifted = 0;                                                                      \
            if (starts) KF_SET_ROW(T, tag, Bits, safe, total, 0 + x[i])                           \
            else KF_SET_ROW(T, tag, Bits, safe, total, total[i] + x[i])                           \
            if (!(lifted & KF_TOP(Bits))) continue;                                               \
            if (!has_highs) memset(high, 0, nbytes);                                              \
            has_highs = 1;                                                                        \
            for (Py_ssize_t i = 0; i < width; i++) {                                              \
                const int stays = magnitude(total[i]) < safe;                                     \
                high[i] += stays ? 0 : total[i] / KF_SCALE;                                       \
                total[i] = stays ? total[i] : 0;                                                  \
            }                                                                                     \
        }                                                                                         \
        return has_highs;                                                                         \
    }                                                                                             \
    static void kf_join_##tag(const char *highs, Py_ssize_t nbytes, char *totals, char *spare) {  \
        T *total = (T *)totals;                                                                   \
        for (size_t i = 0; i < nbytes / sizeof(T); i++)                                           \
            kf_put_sum_##tag(total[i], ((const T *)highs)[i], total + i,                          \
                             spare ? (T *)spare + i : NULL);                                      \
    }

#define KF_EXTREMES(T, tag, Bits)                                                                 \
    KF_VECTOR static void kf_mend_zeros_##tag(const char *source, Py_ssize_t slabs, Py_ssize_t rows, \
                                              Py_ssize_t nbytes, char *totals, char *spare) {     \
        const Py_ssize_t width = nbytes / sizeof(T), count = slabs * width;                       \
        const T *x = (const T *)source;                                                           \
        T *total = (T *)totals;                                                                   \
        Bits has_zero = 0, has_negative_zero = 0;                                                 \
        if (KF_ZEROS_ARE_ORDERED) return;                                                         \
        if (rows < (width == 1 ? 8 : 3)) return; /* These were folded in order. */                \
        for (Py_ssize_t i = 0; i < count; i++) has_zero |= -(Bits)(total[i] == 0);                \
        if (!has_zero) return;                                                                    \
        for (Py_ssize_t i = 0; i < count * rows; i++)                                             \
            has_negative_zero |= -(Bits)((Bits)kf_bits_##tag(x[i]) == (Bits)kf_bits_##tag(-0.0)); \
        for (Py_ssize_t slab = 1; has_negative_zero && slab <= slabs; slab++)                     \
            for (Py_ssize_t column = 0; column < width; column++, total++) {                      \
                const T *last = x + (slab * rows - 1) * width + column;                           \
                if (*total != 0) continue;                                                        \
                while (*last != 0) last -= width;                                                 \
                *total = *last;                                                                   \
            }                                                                                     \
    }

#define KF_FOLDS(T, tag, Bits, magnitude, huge, safe)                \
    KF_FOLD(kf_fold_add_##tag, T, Bits, (T)0, kf_add)                \
    KF_FOLD(kf_fold_maximum_##tag, T, Bits, (T)-INFINITY, kf_larger) \
    KF_FOLD(kf_fold_minimum_##tag, T, Bits, (T)INFINITY, kf_smaller) \
    KF_SUMS(T, tag, Bits, magnitude, huge, safe)                     \
    KF_EXTREMES(T, tag, Bits)
/* A stage adds at most 2^12 terms, so those below `huge` stay within half the range. A total
   below `safe` is less than half the last place of the largest float, so no term overflows it. */
KF_FOLDS(float, f4, uint32_t, fabsf, 0x1p115f, 0x1p100f)
KF_FOLDS(double, f8, uint64_t, fabs, 0x1p1011, 0x1p967)

/* NumPy's loops for booleans can hand on the first term's byte, which a view may have made 2. */
KF_VECTOR static void kf_mend_truths(const char *source, Py_ssize_t slabs, Py_ssize_t rows,
                                     Py_ssize_t nbytes, char *totals, char *spare) {
    for (Py_ssize_t i = 0; i < slabs * nbytes; i++) totals[i] = totals[i] != 0;
}

static const struct {
    const char *name, *dtype;
    kf_fold over_rows;
    kf_mend mend;
    kf_add_rows add_rows;
    kf_join join;
} kf_folds[] = {
    {"add", "f4", kf_fold_add_f4, kf_mend_sums_f4, kf_add_rows_f4, kf_join_f4},
    {"add", "f8", kf_fold_add_f8, kf_mend_sums_f8, kf_add_rows_f8, kf_join_f8},
    {"add", "c8", NULL, kf_mend_sums_f4, kf_add_rows_f4, kf_join_f4},
    {"add", "c16", NULL, kf_mend_sums_f8, kf_add_rows_f8, kf_join_f8},
    {"maximum", "f4", kf_fold_maximum_f4, kf_mend_zeros_f4},
    {"maximum", "f8", kf_fold_maximum_f8, kf_mend_zeros_f8},
    {"minimum", "f4", kf_fold_minimum_f4, kf_mend_zeros_f4},
    {"minimum", "f8", kf_fold_minimum_f8, kf_mend_zeros_f8},
    {"add", "b1", NULL, kf_mend_truths},
    {"multiply", "b1", NULL, kf_mend_truths},
    {"logical_and", "b1", NULL, kf_mend_truths},
    {"logical_or", "b1", NULL, kf_mend_truths},
    {NULL},
};
