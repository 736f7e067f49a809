// Operations on one real element, with NumPy's results where C++ leaves them undefined.
// NVRTC has no standard headers, so nothing here may need one.
#ifndef KEYFUSE_REAL_CUH
#define KEYFUSE_REAL_CUH

#define INLINE __device__ __forceinline__

typedef unsigned char b1;  // a view can give it any byte
typedef signed char i1;
typedef short i2;
typedef int i4;
typedef long long i8;
typedef unsigned char u1;
typedef unsigned short u2;
typedef unsigned int u4;
typedef unsigned long long u8;
typedef float f4;
typedef double f8;
struct f2 { u2 bits; };

#define INF __int_as_float(0x7f800000)
#define NOT_A_NUMBER __int_as_float(0x7fc00000)
#define PI 3.14159265358979323846
#define LN2 0.69314718055994530942
#define LN10 2.30258509299404568402

// The compiler of a host has no PTX, and brings its own versions of these conversions.
#ifdef __CUDACC__
INLINE f4 half_bits_to_float(u2 x) { f4 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
INLINE u2 to_half_bits(f4 x) { u2 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
INLINE u2 to_half_bits(f8 x) { u2 y; asm("cvt.rn.f16.f64 %0, %1;" : "=h"(y) : "d"(x)); return y; }
#endif

INLINE f4 widen(f2 x) { return half_bits_to_float(x.bits); }
template <class T> INLINE f2 narrow(T x) { return f2{to_half_bits(x)}; }

template <class T> INLINE bool is_nan(T x) { return x != x; }
template <class T> INLINE bool is_inf(T x) { return fabs(x) == (T)INF; }
template <class T> INLINE bool is_finite(T x) { return fabs(x) < (T)INF; }
template <class T> INLINE bool sign_bit(T x) { return copysign((T)1, x) < 0; }

// A GPU saturates where the CPU back end gives the lowest integer, which then wraps.
template <class T> INLINE i4 to_i4(T x) { return fabs(x) < (T)0x1p31 ? (i4)x : (i4)(1u << 31); }
template <class T> INLINE i8 to_i8(T x) { return fabs(x) < (T)0x1p63 ? (i8)x : (i8)(1ull << 63); }
template <class T> INLINE u8 to_u8(T x) {
    return x >= (T)0x1p63 ? (u8)to_i8(x - (T)0x1p63) ^ 1ull << 63 : (u8)to_i8(x);
}

template <class T> INLINE T signed_quotient(T a, T b) {
    if (b == 0 || b == -1) return b ? (T)(0 - (u8)a) : 0;
    return (T)(a / b - (a % b != 0 && (a < 0) != (b < 0)));
}

template <class T> INLINE T signed_remainder(T a, T b) {
    T rest = b == 0 || b == -1 ? 0 : a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? (T)(rest + b) : rest;
}

template <class U> INLINE U whole_power(U base, U exponent) {
    U result = 1;
    for (; exponent; exponent >>= 1, base *= base) result *= exponent & 1 ? base : 1;
    return result;
}

template <class U, class T> INLINE U magnitude(T x) { return x > 0 ? (U)x : 0 - (U)x; }

template <class U> INLINE U common_divisor(U a, U b) {
    while (b) {
        U rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

template <class U> INLINE U common_multiple(U a, U b) {
    return b ? a / common_divisor(a, b) * b : 0;
}

template <class T> INLINE T floored_remainder(T a, T b) {
    T rest = fmod(a, b);
    if (rest == 0) return copysign((T)0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

// The quotient that goes with `floored_remainder`, which floor(a / b) is not always.
template <class T> INLINE T floored_quotient(T a, T b) {
    if (b == 0) return a / b;
    T rest = fmod(a, b);
    T nearly = (a - rest) / b - (T)(rest != 0 && (rest < 0) != (b < 0));
    if (nearly == 0) return copysign((T)0, a / b);
    T whole = floor(nearly);
    return nearly - whole > (T)0.5 ? whole + 1 : whole;
}

template <class T> INLINE T log_add_exp(T a, T b) {
    return a == b ? a + (T)LN2 : (a > b ? a : b) + log1p(exp(-fabs(a - b)));
}

template <class T> INLINE T log_add_exp2(T a, T b) {
    return a == b ? a + 1 : (a > b ? a : b) + (T)(1 / LN2) * log1p(exp2(-fabs(a - b)));
}

#endif
