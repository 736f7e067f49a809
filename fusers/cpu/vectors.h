/* A function marked KF_VECTOR is built for each width of vector, and one is chosen at run time.
   On x86 that takes glibc's loader, and only newer compilers can ask for FMA as well as AVX2.
   `kf_vectors()` names what this build uses on this processor. */
#if defined(__x86_64__) && defined(__GLIBC__) && (__GNUC__ >= 12 || __clang_major__ >= 18)
#define KF_VECTOR __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#define kf_has_fma() (__builtin_cpu_supports("fma") && __builtin_cpu_supports("avx2"))
#define kf_vectors() \
    (!kf_has_fma() ? "SSE2" : __builtin_cpu_supports("avx512vl") ? "AVX-512" : "AVX2 with FMA")
#elif defined(__x86_64__) && defined(__GLIBC__) && (__GNUC__ >= 6 || __clang_major__ >= 14)
#define KF_VECTOR __attribute__((target_clones("avx2", "default")))
#define kf_has_fma() 0
#define kf_vectors()                                                                          \
    (__builtin_cpu_supports("avx2")                                                           \
         ? "AVX2; build with GCC 12, clang 18 or later for AVX-512 and faster math functions" \
         : "SSE2")
#elif defined(__x86_64__)
#define KF_VECTOR
#define kf_has_fma() 0
#define kf_vectors() "SSE2; for wider vectors, build on glibc with GCC 12, clang 18 or later"
#elif defined(__aarch64__)
#define KF_VECTOR
#define kf_has_fma() 1
#define kf_vectors() "NEON"
#else
#define KF_VECTOR
#define kf_has_fma() 0
#define kf_vectors() "the compiler's default instructions"
#endif
#define KF_PLAIN
