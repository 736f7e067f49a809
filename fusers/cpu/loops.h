/* The first tier's inner loops that NumPy does not lend: casts, selection and fills. Also the
math functions that it computes slowly, and real arithmetic, whose checks cost it much on a tile.

They have the signature of NumPy's ufunc loops. Each operand is contiguous or, where a loop looks
at `steps`, may have stride 0. Copies and the four real operations take any strides. */
#include "elements.h"
#include "functions.h"
#include "vectors.h"
#ifdef __SSE2__
#include <emmintrin.h>
#endif

typedef void (*kf_loop)(char **, const Py_ssize_t *, const Py_ssize_t *, void *);
#define KF_LOOP(name) \
    static void name(char **args, const Py_ssize_t *count, const Py_ssize_t *steps, void *data)

/* Casts. A source gives a real part `re` and an imaginary part `im`; a target is made of them. */
#define KF_WHOLE(to, re) (kf_##to)(re)
#define KF_FROM_F4(to, re) kf_f4_to_##to(re)
#define KF_FROM_F8(to, re) kf_f8_to_##to(re)
#define KF_HALF(re) _Generic(re, float: kf_f4_to_f2, default: kf_f8_to_f2)(re)
#define KF_CAST(speed, from, to, real, imaginary, result)     \
    speed KF_LOOP(kf_cast_##from##_##to) {                    \
        const kf_##from *source = (const kf_##from *)args[0]; \
        kf_##to *target = (kf_##to *)args[1];                 \
        for (Py_ssize_t i = 0, n = *count; i < n; i++) {      \
            const kf_##from x = source[i];                    \
            const __typeof__(real) re = real, im = imaginary; \
            (void)im;                                         \
            target[i] = result;                               \
        }                                                     \
    }
#define KF_CASTS(speed, from, real, imaginary, integer)                    \
    KF_CAST(speed, from, b1, real, imaginary, (re != 0) | (im != 0))       \
    KF_CAST(KF_PLAIN, from, i1, real, imaginary, integer(i1, re))          \
    KF_CAST(KF_PLAIN, from, i2, real, imaginary, integer(i2, re))          \
    KF_CAST(speed, from, i4, real, imaginary, integer(i4, re))             \
    KF_CAST(speed, from, i8, real, imaginary, integer(i8, re))             \
    KF_CAST(speed, from, u1, real, imaginary, integer(u1, re))             \
    KF_CAST(KF_PLAIN, from, u2, real, imaginary, integer(u2, re))          \
    KF_CAST(KF_PLAIN, from, u4, real, imaginary, integer(u4, re))          \
    KF_CAST(KF_PLAIN, from, u8, real, imaginary, integer(u8, re))          \
    KF_CAST(speed, from, f2, real, imaginary, KF_HALF(re))                 \
    KF_CAST(speed, from, f4, real, imaginary, (float)re)                   \
    KF_CAST(speed, from, f8, real, imaginary, (double)re)                  \
    KF_CAST(KF_PLAIN, from, c8, real, imaginary, ((kf_c8){re, im}))        \
    KF_CAST(KF_PLAIN, from, c16, real, imaginary, ((kf_c16){re, im}))

KF_CASTS(KF_VECTOR, b1, (uint8_t)(x != 0), 0, KF_WHOLE)
KF_CASTS(KF_PLAIN, i1, x, 0, KF_WHOLE)
KF_CASTS(KF_PLAIN, i2, x, 0, KF_WHOLE)
KF_CASTS(KF_VECTOR, i4, x, 0, KF_WHOLE)
KF_CASTS(KF_VECTOR, i8, x, 0, KF_WHOLE)
KF_CASTS(KF_VECTOR, u1, x, 0, KF_WHOLE)
KF_CASTS(KF_PLAIN, u2, x, 0, KF_WHOLE)
KF_CASTS(KF_PLAIN, u4, x, 0, KF_WHOLE)
KF_CASTS(KF_PLAIN, u8, x, 0, KF_WHOLE)
KF_CASTS(KF_VECTOR, f2, kf_f2_to_f4(x), 0, KF_FROM_F4)
KF_CASTS(KF_VECTOR, f4, x, 0, KF_FROM_F4)
KF_CASTS(KF_VECTOR, f8, x, 0, KF_FROM_F8)
KF_CASTS(KF_PLAIN, c8, x.re, x.im, KF_FROM_F4)
KF_CASTS(KF_PLAIN, c16, x.re, x.im, KF_FROM_F8)

/* In the order of the dtype codes. */
#define KF_CAST_ROW(from)                                                                         \
    {kf_cast_##from##_b1, kf_cast_##from##_i1, kf_cast_##from##_i2, kf_cast_##from##_i4,          \
     kf_cast_##from##_i8, kf_cast_##from##_u1, kf_cast_##from##_u2, kf_cast_##from##_u4,          \
     kf_cast_##from##_u8, kf_cast_##from##_f2, kf_cast_##from##_f4, kf_cast_##from##_f8,          \
     kf_cast_##from##_c8, kf_cast_##from##_c16}
static const kf_loop kf_casts[14][14] = {
    KF_CAST_ROW(b1), KF_CAST_ROW(i1), KF_CAST_ROW(i2), KF_CAST_ROW(i4), KF_CAST_ROW(i8),
    KF_CAST_ROW(u1), KF_CAST_ROW(u2), KF_CAST_ROW(u4), KF_CAST_ROW(u8), KF_CAST_ROW(f2),
    KF_CAST_ROW(f4), KF_CAST_ROW(f8), KF_CAST_ROW(c8), KF_CAST_ROW(c16),
};

/* Runs `statement` with `x` and `y` from two operands, either of which may have stride 0. */
#define KF_EACH_PAIR(T, first, statement)                                           \
    const T *a = (const T *)args[first], *b = (const T *)args[first + 1];           \
    const T a0 = *a, b0 = *b;                                                       \
    T *out = (T *)args[first + 2];                                                  \
    const Py_ssize_t n = *count;                                                    \
    if (steps[first] && steps[first + 1])                                           \
        for (Py_ssize_t i = 0; i < n; i++) { T x = a[i], y = b[i]; statement; }     \
    else if (steps[first])                                                          \
        for (Py_ssize_t i = 0; i < n; i++) { T x = a[i], y = b0; statement; }       \
    else if (steps[first + 1])                                                      \
        for (Py_ssize_t i = 0; i < n; i++) { T x = a0, y = b[i]; statement; }       \
    else                                                                            \
        for (Py_ssize_t i = 0; i < n; i++) { T x = a0, y = b0; statement; }

#define KF_ITEM(T, operand) (*(T *)(operand + i * operand##_step))
#define KF_STEPPED(operand, place) \
    char *const operand = args[place]; const Py_ssize_t operand##_step = steps[place]
#define KF_HAS_GAPS(T, place) (steps[place] && steps[place] != sizeof(T))

/* A loop over items with gaps stays scalar, and apart: the compiler's vector gathers are slower. */
#ifdef __clang__
#define KF_SCALAR __attribute__((noinline))
#define KF_EACH_ITEM _Pragma("clang loop vectorize(disable) unroll_count(4)") KF_FOR_EACH
#else
#define KF_SCALAR __attribute__((noinline, optimize("no-tree-vectorize")))
#define KF_EACH_ITEM _Pragma("GCC unroll 4") KF_FOR_EACH
#endif
#define KF_FOR_EACH for (Py_ssize_t i = 0, n = *count; i < n; i++)

#define KF_ARITHMETIC(name, T, sign)                                                 \
    KF_SCALAR KF_LOOP(name##_with_gaps) {                                            \
        KF_STEPPED(x, 0); KF_STEPPED(y, 1); KF_STEPPED(out, 2);                      \
        KF_EACH_ITEM KF_ITEM(T, out) = KF_ITEM(T, x) sign KF_ITEM(T, y);             \
    }                                                                                \
    KF_VECTOR KF_LOOP(name) {                                                        \
        if (KF_HAS_GAPS(T, 0) || KF_HAS_GAPS(T, 1) || KF_HAS_GAPS(T, 2)) {           \
            name##_with_gaps(args, count, steps, data);                              \
            return;                                                                  \
        }                                                                            \
        KF_EACH_PAIR(T, 0, out[i] = x sign y)                                        \
    }

/* A `take` reads from the table that starts at its first operand, at indices that were checked. */
#define KF_MOVES(T, size)                                                     \
    KF_SCALAR KF_LOOP(kf_copy_with_gaps_##size) {                             \
        KF_STEPPED(x, 0); KF_STEPPED(out, 1);                                 \
        KF_EACH_ITEM KF_ITEM(T, out) = KF_ITEM(T, x);                         \
    }                                                                         \
    KF_SCALAR KF_LOOP(kf_take_##size) {                                       \
        const T *table = (const T *)args[0];                                  \
        KF_STEPPED(at, 1);                                                    \
        T *out = (T *)args[2];                                                \
        KF_EACH_ITEM out[i] = table[KF_ITEM(int64_t, at)];                    \
    }                                                                         \
    KF_VECTOR KF_LOOP(kf_copy_##size) {                                       \
        T *out = (T *)args[1];                                                \
        const T value = *(const T *)args[0];                                  \
        if (KF_HAS_GAPS(T, 0) || KF_HAS_GAPS(T, 1))                           \
            kf_copy_with_gaps_##size(args, count, steps, data);               \
        else if (steps[0]) memmove(out, args[0], *count * size);              \
        else for (Py_ssize_t i = 0, n = *count; i < n; i++) out[i] = value;   \
    }                                                                         \
    KF_VECTOR KF_LOOP(kf_where_##size) {                                      \
        const uint8_t *condition = (const uint8_t *)args[0];                  \
        if (!steps[0]) {                                                      \
            const int chosen = *condition ? 1 : 2;                            \
            char *pair[] = {args[chosen], args[3]};                           \
            const Py_ssize_t strides[] = {steps[chosen], steps[3]};           \
            kf_copy_##size(pair, count, strides, data);                       \
            return;                                                           \
        }                                                                     \
        KF_EACH_PAIR(T, 1, out[i] = kf_where(condition[i], x, y))             \
    }
typedef struct { uint64_t low, high; } kf_u16;
KF_MOVES(uint8_t, 1)
KF_MOVES(uint16_t, 2)
KF_MOVES(uint32_t, 4)
KF_MOVES(uint64_t, 8)
KF_MOVES(kf_u16, 16)

/* Copies contiguous items past the cache, which spares reading the lines that it overwrites. `data`
   is the item size. The C library does so too, but is never given enough at once to think of it. */
KF_LOOP(kf_stream) {
    char *out = args[1];
    const char *x = args[0], *end = x + *count * (Py_ssize_t)data;
#ifdef __SSE2__
    const Py_ssize_t head = -(uintptr_t)out % 64;
    if (end - x > head) {
        memcpy(out, x, head);
        for (out += head, x += head; end - x >= 64; out += 64, x += 64)
            for (int k = 0; k < 4; k++)
                _mm_stream_si128((__m128i *)out + k, _mm_loadu_si128((const __m128i *)x + k));
        _mm_sfence();
    }
#endif
    memcpy(out, x, end - x);
}

/* By the logarithm of the item size. */
static const kf_loop kf_copies[5] = {kf_copy_1, kf_copy_2, kf_copy_4, kf_copy_8, kf_copy_16};
static const kf_loop kf_takes[5] = {kf_take_1, kf_take_2, kf_take_4, kf_take_8, kf_take_16};
static const kf_loop kf_wheres[5] = {kf_where_1, kf_where_2, kf_where_4, kf_where_8, kf_where_16};

/* On x86, NumPy's own choose between 0.0 and -0.0 by where in the loop they lie. */
#define kf_fmax(a, b) (((a) > (b)) | ((b) != (b)) ? (a) : kf_second(a, b, &))
#define kf_fmin(a, b) (((a) < (b)) | ((b) != (b)) ? (a) : kf_second(a, b, |))

#define KF_UNARY(name, T, function)                                                       \
    KF_VECTOR KF_LOOP(name) {                                                             \
        const T *x = (const T *)args[0];                                                  \
        T *out = (T *)args[1];                                                            \
        for (Py_ssize_t i = 0, n = *count; i < n; i++) out[i] = function(x[i]);           \
    }
#define KF_SQUARE(x) ((x) * (x))

#define KF_FLOATS(T, tag, size)                                                           \
    KF_UNARY(kf_square_##tag, T, KF_SQUARE)                                               \
    KF_UNARY(kf_absolute_##tag, T, size)                                                  \
    KF_ARITHMETIC(kf_add_##tag, T, +)                                                     \
    KF_ARITHMETIC(kf_subtract_##tag, T, -)                                                \
    KF_ARITHMETIC(kf_multiply_##tag, T, *)                                                \
    KF_ARITHMETIC(kf_divide_##tag, T, /)                                                  \
    KF_VECTOR KF_LOOP(kf_fmax_##tag) { KF_EACH_PAIR(T, 0, out[i] = kf_fmax(x, y)) }       \
    KF_VECTOR KF_LOOP(kf_fmin_##tag) { KF_EACH_PAIR(T, 0, out[i] = kf_fmin(x, y)) }       \
    KF_VECTOR KF_LOOP(kf_maximum_##tag) { KF_EACH_PAIR(T, 0, out[i] = kf_maximum(x, y)) } \
    KF_VECTOR KF_LOOP(kf_minimum_##tag) { KF_EACH_PAIR(T, 0, out[i] = kf_minimum(x, y)) }
KF_FLOATS(float, f4, fabsf)
KF_FLOATS(double, f8, fabs)

#define KF_SINE(name, quarters, slow)                                                     \
    KF_VECTOR KF_LOOP(name) {                                                             \
        const double *x = (const double *)args[0];                                        \
        double *out = (double *)args[1];                                                  \
        const Py_ssize_t n = *count;                                                      \
        uint64_t large = 0;                                                               \
        for (Py_ssize_t i = 0; i < n; i++) {                                              \
            large |= fabs(x[i]) >= KF_LARGEST_ANGLE;                                      \
            out[i] = kf_sine_f8(x[i], quarters);                                          \
        }                                                                                 \
        for (Py_ssize_t i = 0; large && i < n; i++)                                       \
            if (fabs(x[i]) >= KF_LARGEST_ANGLE) out[i] = slow(x[i]);                      \
    }
KF_UNARY(kf_exp_loop, float, kf_exp_f4)
KF_UNARY(kf_tanh_loop, float, kf_tanh_f4)
KF_UNARY(kf_erf_loop, float, kf_erf_f4)
KF_SINE(kf_sin_loop, 0, sin)
KF_SINE(kf_cos_loop, 1, cos)

#include "remainders.h"

static const struct { const char *name, *dtype; kf_loop loop; int fma; } kf_named[] = {
    {"add", "f4", kf_add_f4, 0},
    {"add", "f8", kf_add_f8, 0},
    {"subtract", "f4", kf_subtract_f4, 0},
    {"subtract", "f8", kf_subtract_f8, 0},
    {"multiply", "f4", kf_multiply_f4, 0},
    {"multiply", "f8", kf_multiply_f8, 0},
    {"divide", "f4", kf_divide_f4, 0},
    {"divide", "f8", kf_divide_f8, 0},
    {"square", "f4", kf_square_f4, 0},
    {"square", "f8", kf_square_f8, 0},
    {"absolute", "f4", kf_absolute_f4, 0},
    {"absolute", "f8", kf_absolute_f8, 0},
    {"maximum", "f4", kf_maximum_f4, 0},
    {"maximum", "f8", kf_maximum_f8, 0},
    {"minimum", "f4", kf_minimum_f4, 0},
    {"minimum", "f8", kf_minimum_f8, 0},
    {"fmax", "f4", kf_fmax_f4, 0},
    {"fmax", "f8", kf_fmax_f8, 0},
    {"fmin", "f4", kf_fmin_f4, 0},
    {"fmin", "f8", kf_fmin_f8, 0},
    {"exp", "f4", kf_exp_loop, 1},
    {"tanh", "f4", kf_tanh_loop, 1},
    {"erf", "f4", kf_erf_loop, 1},
    {"sin", "f8", kf_sin_loop, 1},
    {"cos", "f8", kf_cos_loop, 1},
    {"fmod", "f4", kf_fmod_loop_f4, 1},
    {"fmod", "f8", kf_fmod_loop_f8, 1},
    {"floor_divide", "f4", kf_floor_divide_loop_f4, 1},
    {"floor_divide", "f8", kf_floor_divide_loop_f8, 1},
    {"remainder", "f4", kf_remainder_loop_f4, 1},
    {"remainder", "f8", kf_remainder_loop_f8, 1},
    {"remainder", "i4", kf_remainder_loop_i4, 1},
    {"remainder", "i8", kf_remainder_loop_i8, 1},
    {NULL, NULL, NULL, 0},
};
