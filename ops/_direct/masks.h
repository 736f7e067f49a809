/* Finds the set bytes of a boolean array, 64 at a time, so that a sparse or random mask costs few
mispredicted branches. Any byte but 0 counts as set. */
#include <stdint.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

static inline uint64_t kf_set_bits(const char *bytes, Py_ssize_t count) {
    uint64_t bits = 0;
    int place = 0;
    if (count > 64) count = 64;
#ifdef __SSE2__
    for (; place + 16 <= count; place += 16) {
        __m128i zeros = _mm_cmpeq_epi8(_mm_loadu_si128((const __m128i *)(bytes + place)), _mm_setzero_si128());
        bits |= (uint64_t)(uint16_t)~_mm_movemask_epi8(zeros) << place;
    }
#endif
    for (; place < count; place++) bits |= (uint64_t)(bytes[place] != 0) << place;
    return bits;
}

static inline Py_ssize_t kf_count_set(const char *bytes, Py_ssize_t count) {
    Py_ssize_t total = 0, start = 0;
#ifdef __SSE2__
    const __m128i zero = _mm_setzero_si128(), one = _mm_set1_epi8(1);
    __m128i sums = zero;
    for (; start + 64 <= count; start += 64) {
        __m128i ones = zero;
        for (int place = 0; place < 64; place += 16)
            ones = _mm_add_epi8(ones, _mm_min_epu8(_mm_loadu_si128((const __m128i *)(bytes + start + place)), one));
        sums = _mm_add_epi64(sums, _mm_sad_epu8(ones, zero));
    }
    total = sums[0] + sums[1];
#endif
    for (; start + 8 <= count; start += 8) {
        const uint64_t low = 0x7F7F7F7F7F7F7F7FULL;
        uint64_t word;
        memcpy(&word, bytes + start, 8);
        total += ((((word & low) + low) | word) >> 7 & 0x0101010101010101ULL) * 0x0101010101010101ULL >> 56;
    }
    for (; start < count; start++) total += bytes[start] != 0;
    return total;
}

/* Writes `step` times the position of each of the first `most` set bytes. Shared memory may change
meanwhile, so exactly `most` are written, whatever is found. */
static inline void kf_list_set(const char *bytes, Py_ssize_t count, Py_ssize_t step,
                               Py_ssize_t *places, Py_ssize_t most) {
    Py_ssize_t *stop = places + most;
    for (Py_ssize_t start = 0; start < count; start += 64)
        for (uint64_t bits = kf_set_bits(bytes + start, count - start); bits && places < stop; bits &= bits - 1)
            *places++ = (start + __builtin_ctzll(bits)) * step;
    while (places < stop) *places++ = 0;
}

/* Moves the items at set bytes between strided memory and a list of `most` items. A list with no
stride is one item, to be stored everywhere. */
#define KF_MASKED(name, T, ASSIGN)                                                              \
    static inline void name(char *memory, Py_ssize_t step, const char *bytes, Py_ssize_t count, \
                            char *list, Py_ssize_t stride, Py_ssize_t most) {                   \
        const int is_dense = step == sizeof(T) && stride == sizeof(T);                          \
        for (Py_ssize_t start = 0; start < count; start += 64, memory += 64 * step) {           \
            uint64_t bits = kf_set_bits(bytes + start, count - start);                          \
            if (!~bits && is_dense && most >= 64) {                                             \
                ASSIGN(memory, list, 64 * sizeof(T));                                           \
                list += 64 * stride, most -= 64;                                                \
            } else for (; bits && most; bits &= bits - 1, list += stride, most--)               \
                ASSIGN(memory + __builtin_ctzll(bits) * step, list, sizeof(T));                 \
        }                                                                                       \
    }
#define KF_TO_LIST(place, item, nbytes) memcpy(item, place, nbytes)
#define KF_MASKED_BOTH(size) \
    KF_MASKED(kf_pick_##size, char[size], KF_TO_LIST) KF_MASKED(kf_place_##size, char[size], memcpy)

KF_MASKED_BOTH(1) KF_MASKED_BOTH(2) KF_MASKED_BOTH(4) KF_MASKED_BOTH(8) KF_MASKED_BOTH(16)

static inline void kf_move_masked(char *memory, Py_ssize_t step, const char *bytes, Py_ssize_t count,
                                  char *list, Py_ssize_t stride, Py_ssize_t most, int itemsize, int to_list) {
#define KF_CASE(size) \
    case size: (to_list ? kf_pick_##size : kf_place_##size)(memory, step, bytes, count, list, stride, most); break;
    switch (itemsize) { KF_CASE(1) KF_CASE(2) KF_CASE(4) KF_CASE(8) KF_CASE(16) }
}
