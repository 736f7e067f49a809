/* Operations on one element that C leaves undefined or lacks. Both tiers use these, so they agree. */
#ifndef KEYFUSE_SCALARS_H
#define KEYFUSE_SCALARS_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#define KF_INLINE static inline __attribute__((always_inline))

/* A float that is NaN or out of range becomes what x86's conversions give, on every machine. */
#define KF_TRUNCATIONS(T, tag)                                                                  \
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
    KF_INLINE uint32_t kf_##tag##_to_u4(T x) { return (uint32_t)kf_##tag##_to_i8(x); }          \
    KF_INLINE int16_t kf_##tag##_to_i2(T x) { return (int16_t)kf_##tag##_to_i4(x); }            \
    KF_INLINE uint16_t kf_##tag##_to_u2(T x) { return (uint16_t)kf_##tag##_to_i4(x); }          \
    KF_INLINE int8_t kf_##tag##_to_i1(T x) { return (int8_t)kf_##tag##_to_i4(x); }              \
    KF_INLINE uint8_t kf_##tag##_to_u1(T x) { return (uint8_t)kf_##tag##_to_i4(x); }

KF_TRUNCATIONS(float, f4)
KF_TRUNCATIONS(double, f8)

/* NaN wins, and of equal operands the second, as in NumPy's vector loops. */
#define kf_maximum(a, b) (((a) > (b)) | ((a) != (a)) ? (a) : (b))
#define kf_minimum(a, b) (((a) < (b)) | ((a) != (a)) ? (a) : (b))
#define kf_where(c, a, b) ((c) ? (a) : (b))

KF_INLINE float kf_from_half(uint16_t half) {
    uint32_t bits = (uint32_t)(half & 0x7fff) << 13, sign = (uint32_t)(half & 0x8000) << 16;
    float value;
    if ((half & 0x7c00) == 0) {
        value = (float)(half & 0x3ff) * 0x1p-24f;
        memcpy(&bits, &value, 4);
    } else {
        bits += (half & 0x7c00) == 0x7c00 ? 224u << 23 : 112u << 23;
    }
    bits |= sign;
    memcpy(&value, &bits, 4);
    return value;
}

/* Adding a power of two whose last place is the half's last place rounds once, to nearest even. */
KF_INLINE uint16_t kf_to_half(double value) {
    uint64_t bits, sum_bits;
    double size = fabs(value), anchor;
    memcpy(&bits, &value, 8);
    uint16_t sign = (uint16_t)(bits >> 48) & 0x8000;
    if (!(size < 65520.0)) return sign | (size != size ? 0x7e00 : 0x7c00);
    uint64_t exponent = bits >> 52 & 0x7ff;
    exponent = exponent < 1009 ? 1009 : exponent;
    bits = (exponent + 42) << 52;
    memcpy(&anchor, &bits, 8);
    anchor += size;
    memcpy(&sum_bits, &anchor, 8);
    return sign | (uint16_t)(((exponent - 1009) << 10) + (sum_bits - bits));
}

#endif
