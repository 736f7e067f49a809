/* Remainders, with NumPy's very bits, by one division that vectorises.

While a quotient is below 2^52, its rounded value has the right whole part or one more, and a fused
multiply-add gives what is left without error. Other operands go the slow way. */

KF_INLINE int kf_divides_quickly(double x, double y) {
    return (fabs(x / y) < 0x1p52) & (fabs(y) < INFINITY);
}

KF_INLINE double kf_quick_fmod(double x, double y) {
    const double left = fma(-trunc(fabs(x / y)), fabs(y), fabs(x));
    return copysign(left < 0 ? left + fabs(y) : left, x);
}

/* Each result, from the operands and their `fmod`. */
#define KF_FROM_FMOD(T, tag, f)                                                    \
    KF_INLINE T kf_fmod_##tag(T x, T y, T left) { return left; }                   \
    KF_INLINE T kf_remainder_##tag(T x, T y, T left) {                             \
        const T moved = (y < 0) != (left < 0) ? left + y : left;                   \
        return left == 0 ? copysign##f(0, y) : moved;                              \
    }                                                                              \
    KF_INLINE T kf_floor_divide_##tag(T x, T y, T left) {                          \
        const T near = (x - left) / y - (T)((left != 0) & ((y < 0) != (left < 0))); \
        const T whole = floor##f(near) + (T)(near - floor##f(near) > (T)0.5);      \
        return y == 0 ? x / y : near == 0 ? copysign##f(0, x / y) : whole;         \
    }
KF_FROM_FMOD(float, f4, f)
KF_FROM_FMOD(double, f8, )

#define KF_REAL_DIVISION(name, T, tag)                                             \
    KF_VECTOR KF_LOOP(kf_##name##_loop_##tag) {                                    \
        const T *x = (const T *)args[0], *y = (const T *)args[1];                  \
        T *restrict out = (T *)args[2];                                            \
        const Py_ssize_t n = *count;                                               \
        int64_t quick = 1;                                                         \
        for (Py_ssize_t i = 0; i < n; i++) {                                       \
            quick &= kf_divides_quickly(x[i], y[i]);                               \
            out[i] = kf_##name##_##tag(x[i], y[i], (T)kf_quick_fmod(x[i], y[i]));  \
        }                                                                          \
        for (Py_ssize_t i = 0; !quick && i < n; i++)                               \
            if (!kf_divides_quickly(x[i], y[i]))                                   \
                out[i] = kf_##name##_##tag(x[i], y[i], (T)fmod(x[i], y[i]));       \
    }
KF_REAL_DIVISION(fmod, float, f4)
KF_REAL_DIVISION(fmod, double, f8)
KF_REAL_DIVISION(remainder, float, f4)
KF_REAL_DIVISION(remainder, double, f8)
KF_REAL_DIVISION(floor_divide, float, f4)
KF_REAL_DIVISION(floor_divide, double, f8)

/* Whole numbers below 2^52 are exact as doubles, and so is the whole part of their quotient. */
#define KF_WHOLE_REMAINDER(T, tag)                                                          \
    KF_INLINE T kf_signed_as_##tag(T left, T y) {                                           \
        return (left != 0) & ((left ^ y) < 0) ? left + y : left;                            \
    }                                                                                       \
    KF_VECTOR KF_LOOP(kf_remainder_loop_##tag) {                                            \
        uint64_t sizes = 0, awkward = 0;                                                    \
        for (int k = 0; k < 2; k++)                                                         \
            for (Py_ssize_t i = 0, n = steps[k] ? *count : 1; i < n; i++) {                 \
                const T x = ((const T *)args[k])[i];                                        \
                sizes |= x < 0 ? ~x : x;                                                    \
                awkward |= k & ((x == 0) | (x == -1));                                      \
            }                                                                               \
        if (sizes >> 52 || awkward) {                                                       \
            KF_EACH_PAIR(T, 0, out[i] = y == 0 || y == -1 ? 0 : kf_signed_as_##tag(x % y, y)) \
        } else {                                                                            \
            KF_EACH_PAIR(T, 0, out[i] = kf_signed_as_##tag(x - (T)((double)x / y) * y, y))  \
        }                                                                                   \
    }
KF_WHOLE_REMAINDER(int32_t, i4)
KF_WHOLE_REMAINDER(int64_t, i8)
