/* A function marked KF_VECTOR is built for each width of vector, and one is chosen at run time. */
#if defined(__x86_64__) && defined(__GLIBC__) && (__GNUC__ >= 12 || __clang_major__ >= 18)
#define KF_VECTOR __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#define kf_has_fma() (__builtin_cpu_supports("fma") && __builtin_cpu_supports("avx2"))
#elif defined(__aarch64__)
#define KF_VECTOR
#define kf_has_fma() 1
#else
#define KF_VECTOR
#define kf_has_fma() 0
#endif
#define KF_PLAIN
