/* Math functions that vectorise in line. They use only exactly rounded operations, so each gives
the same bits in any loop and at any vector width. They need a fused multiply-add to be fast, and
are not used on a processor without one. The polynomials are minimax fits. */
#ifndef KEYFUSE_FUNCTIONS_H
#define KEYFUSE_FUNCTIONS_H

#include "scalars.h"

KF_INLINE float kf_power_of_two(int32_t n) { return kf_float_i4((uint32_t)(n + 127) << 23); }

/* Splits x into n ln 2 + r, and gives exp(r) - 1. Adding 1.5 * 2^23 rounds to a whole number. */
KF_INLINE float kf_exp_part(float x, int32_t *n) {
    const float shifted = fmaf(x, 0x1.715476p+0f, 0x1.8p23f), whole = shifted - 0x1.8p23f;
    const float r = fmaf(whole, 0x1.05c61p-29f, fmaf(whole, -0x1.62e43p-1f, x)), r2 = r * r;
    const float high = fmaf(r2, 0x1.6bebc4p-10f, fmaf(r, 0x1.122886p-7f, 0x1.555676p-5f));
    *n = kf_bits_f4(shifted) - kf_bits_f4(0x1.8p23f);
    return fmaf(r2, fmaf(r2, high, fmaf(r, 0x1.5554aep-3f, 0x1.fffffep-2f)), r);
}

KF_INLINE float kf_exp_f4(float x) {
    int32_t n;
    const float part = kf_exp_part(x, &n), scale = kf_power_of_two(n >> 1);
    /* Two factors reach the subnormal results. Out of range all this is junk, and is replaced. */
    const float result = fmaf(part, scale, scale) * kf_power_of_two(n - (n >> 1));
    return fabsf(x) > 104.0f ? (x > 0 ? INFINITY : 0.0f) : result;
}

KF_INLINE float kf_tanh_f4(float x) {
    const float twice = 2.0f * fabsf(x);
    int32_t n;
    const float part = kf_exp_part(twice, &n);
    const float scale = kf_power_of_two(n), grown = fmaf(part, scale, scale - 1.0f);
    return copysignf(twice > 20.0f ? 1.0f : grown / (grown + 2.0f), x);
}

KF_INLINE float kf_erf_f4(float x) {
    const float size = fabsf(x) > 4.0f ? 4.0f : fabsf(x), z = size * size;
    float near = -0x1.379758p-11f, far = fmaf(-0x1.0e5ecep-16f, size, 0x1.83e0fp-12f);
    near = fmaf(near, z, 0x1.46a7f4p-8f), far = fmaf(far, size, -0x1.f5948ap-9f);
    near = fmaf(near, z, -0x1.b67436p-6f), far = fmaf(far, size, 0x1.8b753cp-6f);
    near = fmaf(near, z, 0x1.ce1902p-4f), far = fmaf(far, size, -0x1.b4dc0ep-4f);
    near = fmaf(near, z, -0x1.8126dep-2f), far = fmaf(far, size, -0x1.4512acp-1f);
    near = fmaf(near, z, 0x1.06eba6p-3f), far = fmaf(far, size, -0x1.079716p-3f);
    int32_t n;
    const float part = kf_exp_part(fmaf(far, size, -size), &n), scale = kf_power_of_two(n);
    near = fmaf(near, size, size), far = fmaf(-part, scale, 1.0f - scale);
    return copysignf(size < 0.9375f ? near : far, x);
}

/* sin(x + quarters * pi / 2), for |x| below KF_LARGEST_ANGLE. */
#define KF_LARGEST_ANGLE 0x1p30
KF_INLINE double kf_sine_f8(double x, uint64_t quarters) {
    const double shifted = fma(x, 0x1.45f306dc9c883p-1, 0x1.8p52), whole = shifted - 0x1.8p52;
    double r = fma(whole, -0x1.921fb54442d18p+0, x);
    r = fma(whole, 0x1.f1976b7ed8fbcp-110, fma(whole, -0x1.1a62633145c07p-54, r));
    const double z = r * r;
    double odd = 0x1.5d915c0959e01p-33, even = -0x1.8faccd00db047p-37;
    odd = fma(odd, z, -0x1.ae5e60bcc78ccp-26), even = fma(even, z, 0x1.1ee9e887a9343p-29);
    odd = fma(odd, z, 0x1.71de3570f22f7p-19), even = fma(even, z, -0x1.27e4f805252e9p-22);
    odd = fma(odd, z, -0x1.a01a019c0a19cp-13), even = fma(even, z, 0x1.a01a019cab5dep-16);
    odd = fma(odd, z, 0x1.111111110f841p-7), even = fma(even, z, -0x1.6c16c16c1513fp-10);
    odd = fma(odd, z, -0x1.5555555555549p-3), even = fma(even, z, 0x1.555555555554cp-5);
    const double sine = x == 0 ? x : fma(r * z, odd, r), cosine = fma(fma(even, z, -0.5), z, 1.0);
    quarters += kf_bits_f8(shifted);
    return kf_double_u8(kf_bits_f8(quarters & 1 ? cosine : sine) ^ (quarters & 2) << 62);
}

#endif
