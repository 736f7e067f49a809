/* What the C of a compiled loop nest is written in. fusers/loops/back/emit.py writes it. */
#ifndef KEYFUSE_NESTS_H
#define KEYFUSE_NESTS_H

#include "elements.h"
#include "functions.h"

/* One input or output, of any type. */
typedef struct { int64_t words[2]; } kf_slot;
typedef struct { char *data, *shadow; int64_t nbytes, site; } kf_buffer;
typedef void (*kf_inner)(char **, const intptr_t *, const intptr_t *, void *);
typedef struct { kf_inner loop; void *data; } kf_prebuilt;

/* The rest of Python, for a nest that holds the GIL. A kind is that of `element_kind`. */
struct kf_context;
typedef struct {
    int (*kind_of)(void *scalar);
    void *(*new_scalar)(int kind, const void *element);
    /* It is given the kind, the address, the rank, the shape and the strides. */
    void *(*new_array)(struct kf_context *, int is_copy, const int64_t *given);
    int (*call_out)(struct kf_context *, int64_t site, double, double, int64_t count, void *out);
    void *(*call)(struct kf_context *, int64_t site, void *arguments);
} kf_python;

/* One run. The functions are in fusers/loops/runtime.pyx, and fail with an exception set aside. */
typedef struct kf_context {
    kf_buffer *buffers;
    const kf_prebuilt *loops;
    char *top, *end;
    int (*poll)(struct kf_context *);
    int (*grow)(struct kf_context *, int64_t nbytes);
    int64_t (*allocate)(struct kf_context *, int64_t site, int64_t count, int64_t itemsize,
                        int64_t held, const int64_t *live);
    int (*sum)(struct kf_context *, int kind, const void *source, void *target, int64_t outer,
               int64_t reduced, int64_t inner);
    void *owner;
    const kf_python *python;
    /* A tuple of the lists that it must not change. */
    void *fixed;
    /* How many random draws it has made, and how many of those before this statement. */
    int64_t drawn, kept;
} kf_context;

/* The work between two looks at the clock. */
#define KF_FUEL (1 << 20)
#define KF_RARE(test) __builtin_expect(!!(test), 0)
#ifdef __clang__
#define KF_COLD
#define KF_UNROLLED
#define KF_PARALLEL _Pragma("clang loop vectorize(assume_safety)")
#else
#define KF_COLD __attribute__((cold))
#define KF_UNROLLED _Pragma("GCC unroll 4")
#define KF_PARALLEL _Pragma("GCC ivdep")
#endif
/* Rows are short and seldom aligned, so the widest vectors lose. Before release 12, GCC would
   forget the command line's options here. */
#if __GNUC__ >= 12 && !defined(__clang__) && defined(__x86_64__)
#define KF_PROGRAM __attribute__((optimize("no-split-paths"), target("prefer-vector-width=256")))
#else
#define KF_PROGRAM
#endif
/* Knowing this, the compiler drops the overflow checks on an index that has been used. */
#define KF_SIZE(size) if ((uint64_t)size >> 62) __builtin_unreachable()
#define KF_SLOT(T, slots, place) (*(T *)&slots[place])
#define KF_BEGIN int64_t fuel = KF_FUEL; char *top = context->top, *end = context->end
#define KF_LEAVE(number) return context->top = top, number
#define KF_LOCATE(v) \
    v##_data = (void *)context->buffers[v].data, v##_shadow = (void *)context->buffers[v].shadow
#define KF_POLL(work, leave) \
    if (KF_RARE((fuel -= work) < 0)) { fuel = KF_FUEL; if (context->poll(context)) leave }
#define KF_INDEX(out, index, size, leave)                  \
    out = index;                                           \
    if (KF_RARE((uint64_t)out >= (uint64_t)size)) {        \
        out += size;                                       \
        if (index >= 0 || out < 0) leave                   \
    }
#define KF_WITHIN(out, index, size, leave) if (KF_RARE((uint64_t)(out = index) >= (uint64_t)size)) leave

/* The tape is a stack of bytes. */
#define KF_RESERVE(nbytes)                                 \
    if (KF_RARE(end - top < nbytes)) {                     \
        context->top = top;                                \
        if (context->grow(context, nbytes)) return -1;     \
        top = context->top, end = context->end;            \
    }
/* It goes by in short stretches, each read upward, which the processor does not see as a stream. */
#define KF_AHEAD 8192
KF_INLINE void kf_expect_tape(const char *top, int64_t ahead, int64_t nbytes) {
    for (int64_t k = nbytes > KF_AHEAD ? nbytes : 0; k < nbytes; k += 64)
        __builtin_prefetch((void *)((int64_t)top + ahead + k));
}
#define KF_PUT(place, v) { const __typeof__(v) held = v; memcpy(place, &held, sizeof held); }
#define KF_GET(place, v) { __typeof__(v) held; memcpy(&held, place, sizeof held); v = held; }
#define KF_PUSH(v) KF_PUT(top, v) top += sizeof v
#define KF_POP(v) top -= sizeof v; KF_GET(top, v)

KF_INLINE void kf_call(kf_context *context, int number, char **args, intptr_t count, intptr_t *steps) {
    context->loops[number].loop(args, &count, steps, context->loops[number].data);
}

KF_INLINE void kf_product(kf_context *context, int number, int64_t size, void *target,
                          void *left, int64_t left_row, int64_t left_step,
                          void *right, int64_t right_step, int64_t right_column,
                          int64_t rows, int64_t terms, int64_t columns) {
    char *args[] = {left, right, target};
    const intptr_t sizes[] = {1, rows, terms, columns};
    const intptr_t steps[] = {0, 0, 0, left_row * size, left_step * size, right_step * size,
                              right_column * size, columns * size, size};
    context->loops[number].loop(args, sizes, steps, context->loops[number].data);
}

typedef void (*kf_dot)(void *, intptr_t, void *, intptr_t, void *, intptr_t, void *);
/* The processor does not foresee a jump to the next row. Guess that it is as far as the last was. */
KF_INLINE void kf_expect_row(int64_t *last, const void *row, int64_t nbytes) {
    const int64_t next = 2 * (int64_t)row - *last;
    *last = (int64_t)row;
    if (nbytes < 2048 || nbytes > 1 << 16 || next == *last) return;
    for (int k = 0; k < 256; k += 64) __builtin_prefetch((void *)(next + k), 0, 2);
    /* Nor does it read ahead into another page. */
    for (int64_t page = (next | 4095) + 1; page < next + nbytes; page += 4096)
        __builtin_prefetch((void *)page, 0, 2), __builtin_prefetch((void *)(page + 64), 0, 2);
}
#define KF_DOT(number, ...) ((kf_dot)(void (*)(void))context->loops[number].loop)(__VA_ARGS__, 0)

/* Integers. */

#define KF_OVERFLOWS(name, builtin)                                     \
    KF_INLINE int kf_##name##_overflows(int64_t x, int64_t y) {         \
        int64_t result;                                                 \
        return builtin(x, y, &result);                                  \
    }
KF_OVERFLOWS(add, __builtin_add_overflow)
KF_OVERFLOWS(subtract, __builtin_sub_overflow)
KF_OVERFLOWS(multiply, __builtin_mul_overflow)

/* A choice in the fewest steps, for a value that the next trip waits for. */
KF_INLINE int64_t kf_pick(int test, int64_t x, int64_t y) {
#ifdef __x86_64__
    __asm__("test %2, %2; cmovnz %1, %0" : "+r"(y) : "r"(x), "r"(test) : "cc");
    return y;
#else
    return y ^ ((x ^ y) & -(int64_t)test);
#endif
}

KF_INLINE uint64_t kf_whole_power(uint64_t base, uint64_t exponent) {
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base) result *= exponent & 1 ? base : 1;
    return result;
}

KF_INLINE int kf_power_overflows(int64_t base, int64_t exponent) {
    int64_t result = 1;
    for (; exponent > 0; exponent >>= 1) {
        if (exponent & 1 && __builtin_mul_overflow(result, base, &result)) return 1;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) return 1;
    }
    return 0;
}

KF_INLINE int64_t kf_floor_divide_i8(int64_t x, int64_t y) {
    if (y > 0 && __builtin_constant_p(y) && !(y & (y - 1))) return x >> __builtin_ctzll(y);
    if (KF_RARE(y == 0 || y == -1)) return x * y;
    return x / y - ((x % y != 0) & ((x ^ y) < 0));
}

KF_INLINE int64_t kf_remainder_i8(int64_t x, int64_t y) {
    if (y > 0 && __builtin_constant_p(y) && !(y & (y - 1))) return x & (y - 1);
    if (KF_RARE(y == 0 || y == -1)) return 0;
    const int64_t left = x % y;
    return KF_RARE((left ^ y) < 0 && left) ? left + y : left;
}

/* (x * y + z) % modulus, as Python has it. */
KF_INLINE int64_t kf_product_remainder(int64_t x, int64_t y, int64_t z, int64_t modulus) {
    int64_t narrow;
    if (!__builtin_mul_overflow(x, y, &narrow) && !__builtin_add_overflow(narrow, z, &narrow))
        return kf_remainder_i8(narrow, modulus);
    const int64_t left = modulus > 0 ? ((__int128)x * y + z) % modulus : 0;
    return left < 0 ? left + modulus : left;
}

KF_INLINE uint64_t kf_floor_divide_u8(uint64_t x, uint64_t y) { return y ? x / y : 0; }
KF_INLINE uint64_t kf_remainder_u8(uint64_t x, uint64_t y) { return y ? x % y : 0; }

/* Where a slice of an axis of this size starts or stops. */
KF_INLINE int64_t kf_slice_end(int64_t end, int64_t size, int64_t step) {
    if (end < 0) return end + size < 0 ? -(step < 0) : end + size;
    return end < size ? end : size - (step < 0);
}

/* Negative if it is too large to count. */
KF_INLINE int64_t kf_range_size(int64_t start, int64_t stop, int64_t step) {
    if (step > 0) return start < stop ? ((uint64_t)stop - start - 1) / step + 1 : 0;
    return step && start > stop ? ((uint64_t)start - stop - 1) / -(uint64_t)step + 1 : 0;
}

/* Floats. Under their own names the compiler would work out libm's functions of constants itself,
   with other roundings. */

#define KF_QUOTED(text) #text
#define KF_SYMBOL(prefix, name) KF_QUOTED(prefix) #name
#define KF_LIBM(T, name, ...) \
    T kf_libm_##name(__VA_ARGS__) __asm__(KF_SYMBOL(__USER_LABEL_PREFIX__, name)) __attribute__((const));
#define KF_LIBM_1(name) KF_LIBM(double, name, double)
#define KF_LIBM_2(name) KF_LIBM(double, name, double, double) KF_LIBM(float, name##f, float, float)
KF_LIBM_1(acos) KF_LIBM_1(acosh) KF_LIBM_1(asin) KF_LIBM_1(asinh) KF_LIBM_1(atan) KF_LIBM_1(atanh)
KF_LIBM_1(cbrt) KF_LIBM_1(cos) KF_LIBM_1(cosh) KF_LIBM_1(erf) KF_LIBM_1(erfc) KF_LIBM_1(exp)
KF_LIBM_1(exp2) KF_LIBM_1(expm1) KF_LIBM_1(log) KF_LIBM_1(log10) KF_LIBM_1(log1p) KF_LIBM_1(log2)
KF_LIBM_1(sin) KF_LIBM_1(sinh) KF_LIBM_1(tan) KF_LIBM_1(tanh)
KF_LIBM_2(atan2) KF_LIBM_2(fmod) KF_LIBM_2(hypot) KF_LIBM_2(pow)

/* pow(x, 2). glibc's is wrong by less than 0.55 of the last place, so it is the rounded product
   unless that is nearly a tie. */
KF_INLINE double kf_libm_square(double x) {
#if defined(__GLIBC__) && defined(FP_FAST_FMA)
    const double square = x * x;
    if (!KF_RARE(square + 1.12 * fma(x, x, -square) != square || (square < 0x1p-900 && x != 0)))
        return square;
#endif
    return kf_libm_pow(x, 2);
}

KF_INLINE double kf_sin(double x) {
    return KF_RARE(fabs(x) >= KF_LARGEST_ANGLE) ? kf_libm_sin(x) : kf_sine_f8(x, 0);
}

KF_INLINE double kf_cos(double x) {
    return KF_RARE(fabs(x) >= KF_LARGEST_ANGLE) ? kf_libm_cos(x) : kf_sine_f8(x, 1);
}

#define KF_INEXACT(real, pair, f)                                                             \
    KF_INLINE kf_##real kf_remainder_##real(kf_##real x, kf_##real y) {                       \
        const kf_##real left = kf_libm_fmod##f(x, y);                                         \
        return left == 0 ? copysign##f(0, y) : (y < 0) != (left < 0) ? left + y : left;       \
    }                                                                                         \
    KF_INLINE kf_##real kf_floor_divide_##real(kf_##real x, kf_##real y) {                    \
        const kf_##real left = kf_libm_fmod##f(x, y);                                         \
        const kf_##real near = (x - left) / y - (left != 0 && (y < 0) != (left < 0));         \
        const kf_##real whole = floor##f(near) + (near - floor##f(near) > 0.5);               \
        return y == 0 ? x / y : near == 0 ? copysign##f(0, x / y) : whole;                    \
    }                                                                                         \
    KF_INLINE kf_##pair kf_plain_product_##pair(kf_##pair x, kf_##pair y) {                   \
        kf_##real parts[] = {x.re * y.re, x.im * y.im, x.re * y.im, x.im * y.re};             \
        for (int k = 0; k < 4; k++) KF_ROUNDED(parts[k]);                                     \
        return (kf_##pair){parts[0] - parts[1], parts[2] + parts[3]};                         \
    }                                                                                         \
    KF_INLINE kf_##pair kf_fused_product_##pair(kf_##pair x, kf_##pair y) {                   \
        return (kf_##pair){fma##f(x.re, y.re, -(x.im * y.im)), fma##f(x.re, y.im, x.im * y.re)}; \
    }                                                                                         \
    KF_INLINE kf_##real kf_total_##real(const kf_##real *terms, int64_t count) {              \
        typedef kf_##real lanes __attribute__((vector_size(32), aligned(1)));                 \
        enum { WIDTH = sizeof(lanes) / sizeof *terms };                                       \
        lanes even = {0}, odd = {0};                                                          \
        kf_##real total = 0;                                                                  \
        for (; count >= 2 * WIDTH; count -= 2 * WIDTH, terms += 2 * WIDTH)                    \
            even += *(const lanes *)terms, odd += *(const lanes *)(terms + WIDTH);            \
        for (even += odd; count > 0; count--) total += *terms++;                              \
        for (int k = 0; k < WIDTH; k++) total += even[k];                                     \
        return total;                                                                         \
    }                                                                                         \
    KF_INLINE kf_##real kf_plus_##real(kf_##real x, kf_##real y) { return x + y; }            \
    KF_INLINE kf_##pair kf_plus_##pair(kf_##pair x, kf_##pair y) {                            \
        return (kf_##pair){x.re + y.re, x.im + y.im};                                         \
    }
/* GCC's vectoriser fuses a complex product even where contraction is off. */
#ifdef __x86_64__
#define KF_ROUNDED(x) __asm__("" : "+x"(x))
#else
#define KF_ROUNDED(x) __asm__("" : "+m"(x))
#endif
KF_INEXACT(f4, c8, f)
KF_INEXACT(f8, c16, )

KF_INLINE kf_f2 kf_plus_f2(kf_f2 x, kf_f2 y) { return kf_f4_to_f2(kf_f2_to_f4(x) + kf_f2_to_f4(y)); }

#endif
