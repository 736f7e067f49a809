/* The least and greatest of some floats. One that is NaN or infinite makes `residue` NaN. */
#include <stddef.h>
#include <string.h>

typedef struct {
    double low, high, residue;
} Extremes;

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__)
#define WIDEST __attribute__((target_clones("avx2", "default")))
#else
#define WIDEST
#endif

#define EXTEND(name, T, Bits)                                                                     \
    WIDEST static void name(Extremes *found, const char *data, ptrdiff_t count, ptrdiff_t step) { \
        typedef T Lanes __attribute__((vector_size(32)));                                         \
        typedef Bits Mask __attribute__((vector_size(32)));                                       \
        enum { WIDTH = 32 / sizeof(T), CHAINS = 4 };                                              \
        T low = (T)found->low, high = (T)found->high, residue = 0, x;                             \
        ptrdiff_t done = 0;                                                                       \
        if (step == sizeof(T) && count >= WIDTH * CHAINS) {                                       \
            Lanes lows[CHAINS], highs[CHAINS], residues[CHAINS], v, zero = {0};                   \
            for (int k = 0; k < CHAINS; k++)                                                      \
                lows[k] = zero + low, highs[k] = zero + high, residues[k] = zero;                 \
            for (; done + WIDTH * CHAINS <= count; done += WIDTH * CHAINS) {                      \
                _Pragma("GCC unroll 4") for (int k = 0; k < CHAINS; k++) {                        \
                    memcpy(&v, data + (done + k * WIDTH) * sizeof(T), sizeof v);                  \
                    Mask less = v < lows[k], more = v > highs[k];                                 \
                    lows[k] = (Lanes)((less & (Mask)v) | (~less & (Mask)lows[k]));                \
                    highs[k] = (Lanes)((more & (Mask)v) | (~more & (Mask)highs[k]));              \
                    residues[k] += v - v;                                                         \
                }                                                                                 \
            }                                                                                     \
            for (int k = 0; k < CHAINS; k++)                                                      \
                for (int lane = 0; lane < WIDTH; lane++) {                                        \
                    low = lows[k][lane] < low ? lows[k][lane] : low;                              \
                    high = highs[k][lane] > high ? highs[k][lane] : high;                         \
                    residue += residues[k][lane];                                                 \
                }                                                                                 \
        }                                                                                         \
        for (; done < count; done++) {                                                            \
            memcpy(&x, data + done * step, sizeof x);                                             \
            low = x < low ? x : low, high = x > high ? x : high, residue += x - x;                \
        }                                                                                         \
        found->low = low, found->high = high, found->residue += residue;                          \
    }

EXTEND(extend_by_doubles, double, long long)
EXTEND(extend_by_floats, float, int)

/* Whether they are all finite, for a dense run. An exponent of all ones carries into the sign. */
#define ALL_FINITE(name, Bits, exponent, unit)                                                    \
    WIDEST static int name(const char *data, ptrdiff_t count) {                                   \
        typedef Bits Lanes __attribute__((vector_size(32)));                                      \
        enum { WIDTH = 32 / sizeof(Bits) };                                                       \
        Lanes lanes = {0}, v;                                                                     \
        Bits carries = 0, x;                                                                      \
        ptrdiff_t done = 0;                                                                       \
        for (; done + WIDTH <= count; done += WIDTH) {                                            \
            memcpy(&v, data + done * sizeof x, sizeof v);                                         \
            lanes |= (v & exponent) + unit;                                                       \
        }                                                                                         \
        for (int lane = 0; lane < WIDTH; lane++) carries |= lanes[lane];                          \
        for (; done < count; done++) {                                                            \
            memcpy(&x, data + done * sizeof x, sizeof x);                                         \
            carries |= (x & exponent) + unit;                                                     \
        }                                                                                         \
        return !(carries >> (8 * sizeof x - 1));                                                  \
    }

ALL_FINITE(are_finite_doubles, unsigned long long, 0x7ff0000000000000ull, 0x10000000000000ull)
ALL_FINITE(are_finite_floats, unsigned int, 0x7f800000u, 0x800000u)
