/* Operations on one element that C leaves undefined or lacks. Both tiers use these, so they agree. */
#ifndef KEYFUSE_SCALARS_H
#define KEYFUSE_SCALARS_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#define KF_INLINE static inline __attribute__((always_inline))

#define KF_BITS(name, From, To)     \
    KF_INLINE To name(From value) { \
        To result;                  \
        memcpy(&result, &value, sizeof result); \
        return result;              \
    }
KF_BITS(kf_bits_f4, float, int32_t)
KF_BITS(kf_float_i4, uint32_t, float)
KF_BITS(kf_bits_f8, double, uint64_t)
KF_BITS(kf_double_u8, uint64_t, double)

#define kf_where(c, a, b) ((c) ? (a) : (b))

/* NumPy leaves two things to the processor, and so do we: what a float that is NaN or out of range
   becomes as an integer, and which of 0.0 and -0.0 is the larger. Where NumPy's vector loops and
   its scalar loops disagree, these are the scalar ones' results. */
#ifdef __aarch64__

/* NaN becomes 0, and the rest saturate. Integers of fewer than 32 bits are cut from those of 32. */
#define KF_SATURATING(T, tag, To, name, least, beyond, most)                  \
    KF_INLINE To kf_##tag##_to_##name(T x) {                                  \
        const To inside = (To)(x > (T)least && x < (T)beyond ? x : (T)0);     \
        return x >= (T)beyond ? most : x <= (T)least ? least : inside;        \
    }
#define KF_WIDE_TRUNCATIONS(T, tag)                                  \
    KF_SATURATING(T, tag, int32_t, i4, INT32_MIN, 0x1p31, INT32_MAX) \
    KF_SATURATING(T, tag, int64_t, i8, INT64_MIN, 0x1p63, INT64_MAX) \
    KF_SATURATING(T, tag, uint32_t, u4, 0, 0x1p32, UINT32_MAX)       \
    KF_SATURATING(T, tag, uint64_t, u8, 0, 0x1p64, UINT64_MAX)
#define KF_BEFORE_NARROWING(tag, x) kf_##tag##_to_u4(x)

/* -0.0 lies below 0.0. Equal floats differ at most in the sign bit, so `op` chooses that. */
#define KF_ZEROS_ARE_ORDERED 1
#define kf_tie(a, b, op)                                                   \
    _Generic((a), float: kf_float_i4(kf_bits_f4(a) op kf_bits_f4(b)),      \
             double: kf_double_u8(kf_bits_f8(a) op kf_bits_f8(b)), default: (b))
#define kf_second(a, b, op) ((a) == (b) ? kf_tie(a, b, op) : (b))

#else

/* NaN and all that is out of range become the least signed integer of 32 or 64 bits. */
#define KF_WIDE_TRUNCATIONS(T, tag)                                                             \
    KF_INLINE int32_t kf_##tag##_to_i4(T x) {                                                   \
        return (int32_t)(x > (T)-2147483648.0 && x < (T)2147483648.0 ? x : (T)-2147483648.0);   \
    }                                                                                           \
    KF_INLINE int64_t kf_##tag##_to_i8(T x) {                                                   \
        return (int64_t)(x > (T)-0x1p63 && x < (T)0x1p63 ? x : (T)-0x1p63);                     \
    }                                                                                           \
    KF_INLINE uint64_t kf_##tag##_to_u8(T x) {                                                  \
        return x >= (T)0x1p63 ? (uint64_t)kf_##tag##_to_i8(x - (T)0x1p63) ^ (UINT64_C(1) << 63) \
                              : (uint64_t)kf_##tag##_to_i8(x);                                  \
    }                                                                                           \
    KF_INLINE uint32_t kf_##tag##_to_u4(T x) { return (uint32_t)kf_##tag##_to_i8(x); }
#define KF_BEFORE_NARROWING(tag, x) kf_##tag##_to_i4(x)

/* Of equal operands the second wins. */
#define KF_ZEROS_ARE_ORDERED 0
#define kf_second(a, b, op) (b)

#endif

#define KF_TRUNCATIONS(T, tag)                                                                 \
    KF_WIDE_TRUNCATIONS(T, tag)                                                                \
    KF_INLINE int16_t kf_##tag##_to_i2(T x) { return (int16_t)kf_##tag##_to_i4(x); }           \
    KF_INLINE int8_t kf_##tag##_to_i1(T x) { return (int8_t)kf_##tag##_to_i4(x); }             \
    KF_INLINE uint16_t kf_##tag##_to_u2(T x) { return (uint16_t)KF_BEFORE_NARROWING(tag, x); } \
    KF_INLINE uint8_t kf_##tag##_to_u1(T x) { return (uint8_t)KF_BEFORE_NARROWING(tag, x); }
KF_TRUNCATIONS(float, f4)
KF_TRUNCATIONS(double, f8)

/* NaN wins. */
#define kf_maximum(a, b) (((a) > (b)) | ((a) != (a)) ? (a) : kf_second(a, b, &))
#define kf_minimum(a, b) (((a) < (b)) | ((a) != (a)) ? (a) : kf_second(a, b, |))

/* float16 is held as its bits. The conversions have no branches, so that they vectorise. */
KF_INLINE float kf_f2_to_f4(uint16_t half) {
    const uint32_t exponent = half & 0x7c00, sign = (uint32_t)(half & 0x8000) << 16;
    const uint32_t normal = ((uint32_t)(half & 0x7fff) << 13) + ((exponent == 0x7c00 ? 224u : 112u) << 23);
    const uint32_t subnormal = kf_bits_f4((float)(half & 0x3ff) * 0x1p-24f);
    return kf_float_i4((exponent ? normal : subnormal) | sign);
}

/* Adding a power of two whose last place is the half's last place rounds once, to nearest even. */
#define KF_TO_HALF(T, tag, Bits, from_bits, places, least)                                     \
    KF_INLINE uint16_t kf_##tag##_to_f2(T value) {                                             \
        const Bits bits = kf_bits_##tag(value), unsigned_bits = bits << 1 >> 1;                \
        const Bits given = unsigned_bits >> places, exponent = given < least ? least : given;  \
        const Bits anchor = (exponent + places - 10) << places;                                \
        const T size = from_bits(unsigned_bits);                                               \
        const Bits steps = (Bits)kf_bits_##tag(from_bits(anchor) + size) - anchor;             \
        const Bits beyond = size != size ? 0x7e00 : 0x7c00;                                    \
        const Bits half = size < 65520 ? ((exponent - least) << 10) + steps : beyond;          \
        return half | (bits >> (8 * sizeof(T) - 16) & 0x8000);                                 \
    }
KF_TO_HALF(float, f4, uint32_t, kf_float_i4, 23, 113)
KF_TO_HALF(double, f8, uint64_t, kf_double_u8, 52, 1009)

#endif
