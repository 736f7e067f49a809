// What NVRTC gives a kernel with no header, for a host compiler.

struct Position { unsigned x; };
extern Position threadIdx, blockIdx, gridDim;
void __syncthreads();
unsigned __shfl_xor_sync(unsigned mask, unsigned value, int distance);

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
// All fibers share one thread, and unlike `static` this word may follow `extern`.
#define __shared__ thread_local
// Dynamic shared memory is a block of the heap with the launch's exact size.
#define row_memory (*dynamic_shared)

#define memcpy __builtin_memcpy
#define __popcll __builtin_popcountll
#define __int_as_float(bits) __builtin_bit_cast(float, bits)
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }

inline float half_bits_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
template <class T> unsigned short to_half_bits(T x) {
    return __builtin_bit_cast(unsigned short, (_Float16)x);
}

#define UNARY(name)                                                \
    extern "C" { float name##f(float); double name(double); }      \
    inline float name(float x) { return name##f(x); }
#define BINARY(name, Float, Double)                                              \
    extern "C" { float name##f(float, Float); double name(double, Double); }     \
    inline float name(float x, Float y) { return name##f(x, y); }

UNARY(sin) UNARY(cos) UNARY(tan) UNARY(sinh) UNARY(cosh) UNARY(tanh)
UNARY(asin) UNARY(acos) UNARY(atan) UNARY(asinh) UNARY(acosh) UNARY(atanh)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sqrt) UNARY(cbrt) UNARY(erf) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(fabs)
BINARY(atan2, float, double) BINARY(hypot, float, double) BINARY(pow, float, double)
BINARY(fmod, float, double) BINARY(fmax, float, double) BINARY(fmin, float, double)
BINARY(copysign, float, double) BINARY(nextafter, float, double) BINARY(ldexp, int, int)

// A launch copies the kernel's one parameter from the caller's bytes, as the driver does.
template <class Parameter> void call_with(void (*kernel)(Parameter), const char* bytes) {
    Parameter parameter;
    __builtin_memcpy(&parameter, bytes, sizeof parameter);
    kernel(parameter);
}
