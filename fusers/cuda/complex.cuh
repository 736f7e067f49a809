// Operations on one complex element. Branch cuts and infinite results are those of C99.
#ifndef KEYFUSE_COMPLEX_CUH
#define KEYFUSE_COMPLEX_CUH

template <class T> struct alignas(8) Complex { T re, im; };
typedef Complex<f4> c8;
typedef Complex<f8> c16;

#define COMPLEX template <class T> INLINE Complex<T>
#define TEST template <class T> INLINE bool

TEST has_nan(Complex<T> z) { return is_nan(z.re) || is_nan(z.im); }
TEST has_inf(Complex<T> z) { return is_inf(z.re) || is_inf(z.im); }
TEST is_nonzero(Complex<T> z) { return z.re != 0 || z.im != 0; }
TEST same(Complex<T> a, Complex<T> b) { return a.re == b.re && a.im == b.im; }
TEST before(Complex<T> a, Complex<T> b) {
    return a.re == b.re ? a.im < b.im : a.re < b.re && !has_nan(a) && !has_nan(b);
}
TEST not_after(Complex<T> a, Complex<T> b) { return before(a, b) || same(a, b); }

COMPLEX scaled(Complex<T> z, T factor) { return {z.re * factor, z.im * factor}; }
COMPLEX times_i(Complex<T> z) { return {-z.im, z.re}; }
COMPLEX over_i(Complex<T> z) { return {z.im, -z.re}; }

COMPLEX c_multiply(Complex<T> a, Complex<T> b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

// Smith's method, which does not square the divisor's parts.
COMPLEX c_divide(Complex<T> a, Complex<T> b) {
    if (!is_nonzero(b)) return {a.re / fabs(b.re), a.im / fabs(b.im)};
    if (fabs(b.re) >= fabs(b.im)) {
        T ratio = b.im / b.re;
        return scaled<T>({a.re + a.im * ratio, a.im - a.re * ratio}, 1 / (b.re + b.im * ratio));
    }
    T ratio = b.re / b.im;
    return scaled<T>({a.re * ratio + a.im, a.im * ratio - a.re}, 1 / (b.im + b.re * ratio));
}

COMPLEX c_reciprocal(Complex<T> z) {
    bool flat = fabs(z.im) <= fabs(z.re);
    T large = flat ? z.re : z.im, small = flat ? z.im : z.re;
    T ratio = small / large, size = large + small * ratio;
    return {(flat ? 1 : ratio) / size, -(flat ? ratio : 1) / size};
}

COMPLEX c_sign(Complex<T> z) {
    if (is_inf(z.re) && is_inf(z.im)) return {NOT_A_NUMBER, NOT_A_NUMBER};
    if (is_inf(z.re)) return {copysign((T)1, z.re), 0};
    if (is_inf(z.im)) return {0, copysign((T)1, z.im)};
    T size = hypot(z.re, z.im);
    return size == 0 ? Complex<T>{0, 0} : Complex<T>{z.re / size, z.im / size};
}

COMPLEX c_sqrt(Complex<T> z) {
    if (is_inf(z.im)) return {INF, z.im};
    if (!is_nonzero(z)) return {0, z.im};
    // Scaling by a power of four keeps the sum below in range, and is undone exactly.
    T size = fmax(fabs(z.re), fabs(z.im));
    T scale = size > (T)0x1p100 ? (T)0.25 : size < (T)0x1p-100 ? (T)0x1p30 : 1;
    Complex<T> w = scaled(z, scale * scale);
    T large = sqrt((fabs(w.re) + hypot(w.re, w.im)) / 2) / scale, small = fabs(z.im) / (2 * large);
    return {z.re < 0 ? small : large, copysign(z.re < 0 ? large : small, z.im)};
}

// exp(x) * factor, which may be finite though exp(x) is not.
template <class T> INLINE T exp_times(T x, T factor) {
    T whole = exp(x);
    if (!is_inf(whole)) return whole * factor;
    T root = exp(x / 2);
    return root * factor * root;
}

COMPLEX c_exp(Complex<T> z) {
    if (z.im == 0) return {exp(z.re), z.im};
    if (is_inf(z.re) && !is_finite(z.im)) return {z.re < 0 ? 0 : z.re, z.re < 0 ? 0 : z.im - z.im};
    return {exp_times(z.re, cos(z.im)), exp_times(z.re, sin(z.im))};
}

COMPLEX c_expm1(Complex<T> z) {
    T sine = sin(z.im / 2);
    return {expm1(z.re) * cos(z.im) - 2 * sine * sine, exp(z.re) * sin(z.im)};
}

COMPLEX c_log(Complex<T> z) {
    T angle = atan2(z.im, z.re), size = hypot(z.re, z.im);
    if (is_inf(size)) return {log(hypot(z.re / 2, z.im / 2)) + (T)LN2, angle};
    if (size < (T)0x1p-100) {
        return {log(hypot(z.re * (T)0x1p60, z.im * (T)0x1p60)) - (T)(60 * LN2), angle};
    }
    if (!(size > (T)0.7 && size < (T)1.5)) return {log(size), angle};
    T large = fmax(fabs(z.re), fabs(z.im)), small = fmin(fabs(z.re), fabs(z.im));
    return {log1p((large - 1) * (large + 1) + small * small) / 2, angle};
}

COMPLEX c_log1p(Complex<T> z) { return {log(hypot(z.re + 1, z.im)), atan2(z.im, z.re + 1)}; }

// A product with an infinite factor is infinite, even where the plain formula gives only NaN.
COMPLEX unbounded_product(Complex<T> a, Complex<T> b) {
    Complex<T> plain = c_multiply(a, b);
    if (!is_nan(plain.re) || !is_nan(plain.im) || !(has_inf(a) || has_inf(b))) return plain;
    auto part = [](T x, bool unbounded) {
        return unbounded || is_nan(x) ? copysign((T)is_inf(x), x) : x;
    };
    Complex<T> p = {part(a.re, has_inf(a)), part(a.im, has_inf(a))};
    Complex<T> q = {part(b.re, has_inf(b)), part(b.im, has_inf(b))};
    return scaled(c_multiply(p, q), (T)INF);
}

COMPLEX c_power(Complex<T> base, Complex<T> exponent) {
    if (!is_nonzero(exponent)) return {1, 0};
    if (!is_nonzero(base)) {
        return exponent.re > 0 ? Complex<T>{0, 0} : Complex<T>{NOT_A_NUMBER, NOT_A_NUMBER};
    }
    if (exponent.im != 0 || !(fabs(exponent.re) < 100) || exponent.re != floor(exponent.re)) {
        return c_exp(unbounded_product(exponent, c_log(base)));
    }
    if (exponent.re == 1) return base;
    if (exponent.re == 2) return c_multiply(base, base);
    if (exponent.re == 3) return c_multiply(base, c_multiply(base, base));
    Complex<T> result = {1, 0};
    for (int left = (int)fabs(exponent.re); left; left >>= 1, base = c_multiply(base, base)) {
        if (left & 1) result = c_multiply(result, base);
    }
    return exponent.re < 0 ? c_divide<T>({1, 0}, result) : result;
}

// (sinh(x) * odd, cosh(x) * even), in which a zero factor gives zero whatever the other is.
COMPLEX hyperbolic_parts(T x, T odd, T even) {
    bool large = fabs(x) > 40;
    T first = large ? exp_times(fabs(x), copysign((T)0.5, x) * odd) : sinh(x) * odd;
    T second = large ? exp_times(fabs(x), even / 2) : cosh(x) * even;
    if (is_nan(first) && (x == 0 || odd == 0)) first = copysign((T)0, x) * copysign((T)1, odd);
    return {first, even == 0 ? even : second};
}

COMPLEX c_sinh(Complex<T> z) {
    if (is_inf(z.re) && !is_finite(z.im)) return {INF, NOT_A_NUMBER};
    return hyperbolic_parts(z.re, cos(z.im), sin(z.im));
}

COMPLEX c_cosh(Complex<T> z) {
    if (is_inf(z.re) && !is_finite(z.im)) return {INF, NOT_A_NUMBER};
    Complex<T> parts = hyperbolic_parts(z.re, sin(z.im), cos(z.im));
    return {parts.im, parts.re};
}

COMPLEX c_tanh(Complex<T> z) {
    if (z.im == 0) return {tanh(z.re), z.im};
    if (is_inf(z.re) && !is_finite(z.im)) return {copysign((T)1, z.re), 0};
    T s = sin(z.im), c = cos(z.im);
    if (fabs(z.re) > 20 && is_finite(z.im)) {
        return {copysign((T)1, z.re), 4 * s * c * exp(-2 * fabs(z.re))};
    }
    T h = sinh(z.re), size = h * h + c * c;
    return {h * cosh(z.re) / size, s * c / size};
}

// Past this size, z + sqrt(z * z + 1) is 2 * z to the last bit.
TEST is_far(Complex<T> z) { return fabs(z.re) > (T)0x1p30 || fabs(z.im) > (T)0x1p30; }

// The inverse functions follow Kahan's "Branch cuts for complex elementary functions".
COMPLEX c_arccosh(Complex<T> z) {
    if (is_far(z)) return {c_log(z).re + (T)LN2, atan2(z.im, z.re)};
    Complex<T> below = c_sqrt<T>({z.re - 1, z.im}), above = c_sqrt<T>({z.re + 1, z.im});
    return {asinh(below.re * above.re + below.im * above.im), 2 * atan2(below.im, above.re)};
}

COMPLEX c_arccos(Complex<T> z) {
    Complex<T> w = c_arccosh(z);
    return {z.re == 0 ? (T)(PI / 2) : fabs(w.im), copysign(w.re, -z.im)};
}

COMPLEX c_arcsin(Complex<T> z) {
    if (is_far(z)) return {atan2(z.re, fabs(z.im)), copysign(c_log(z).re + (T)LN2, z.im)};
    Complex<T> below = c_sqrt<T>({1 - z.re, -z.im}), above = c_sqrt<T>({1 + z.re, z.im});
    T across = below.re * above.re - below.im * above.im;
    return {z.re == 0 ? z.re : atan2(z.re, across), asinh(below.re * above.im - below.im * above.re)};
}

COMPLEX c_arctanh(Complex<T> z) {
    if (is_far(z)) {
        Complex<T> rest = has_inf(z) ? Complex<T>{copysign((T)0, z.re), 0} : c_reciprocal(z);
        T turn = is_nan(z.im) ? z.im : copysign((T)(PI / 2), z.im);
        return {rest.re, turn + rest.im};
    }
    T x = fabs(z.re), gap = hypot(1 - x, z.im);
    T size = gap < (T)0x1p-30 ? ((T)LN2 - log(gap)) / 2 : log1p(4 * x / (gap * gap)) / 4;
    T angle = atan2(2 * z.im, (1 - x) * (1 + x) - z.im * z.im) / 2;
    return {x == 0 ? z.re : copysign(size, z.re), angle};
}

#endif
