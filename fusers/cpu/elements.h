/* The C type of each dtype's elements, by its tag. */
#ifndef KEYFUSE_ELEMENTS_H
#define KEYFUSE_ELEMENTS_H

#include <stdint.h>

typedef uint8_t kf_b1, kf_u1;
typedef int8_t kf_i1;
typedef int16_t kf_i2;
typedef int32_t kf_i4;
typedef int64_t kf_i8;
typedef uint16_t kf_u2, kf_f2;
typedef uint32_t kf_u4;
typedef uint64_t kf_u8;
typedef float kf_f4;
typedef double kf_f8;
typedef struct { float re, im; } kf_c8;
typedef struct { double re, im; } kf_c16;

#endif
