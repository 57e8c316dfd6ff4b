/* Vectors of LANES floats, and the arithmetic on them that C lacks. */
#include <immintrin.h>
#include <math.h>
#include <stdint.h>
#include <string.h>
#include <omp.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define VECTORISED _Pragma("omp simd")

typedef int64_t count;
typedef float vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t integers __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#define AT(pointer) (*(vector *)(pointer))

#if LANES == 16
static const integers LANE = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
#define WIDE(name) _mm512_##name
#define ANY_ABOVE(a, b) _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ)
#define ANY_NAN(a) _mm512_cmp_ps_mask(a, a, _CMP_UNORD_Q)
typedef __m512i packed;
#else
static const integers LANE = {0, 1, 2, 3, 4, 5, 6, 7};
#define WIDE(name) _mm256_##name
#define ANY_ABOVE(a, b) _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GT_OQ))
#define ANY_NAN(a) _mm256_movemask_ps(_mm256_cmp_ps(a, a, _CMP_UNORD_Q))
typedef __m256i packed;
#endif

INLINE count least(count a, count b) { return a < b ? a : b; }
INLINE count padded_to_lanes(count floats) { return (floats + LANES - 1) / LANES * LANES; }
INLINE vector everywhere(float value) { return value - (vector){0}; }
INLINE vector choose(integers where, vector yes, vector no) {
    return (vector)((where & (integers)yes) | (~where & (integers)no));
}
INLINE vector larger(vector a, vector b) { return WIDE(max_ps)(b, a); } /* keeps a NaN in `a` */

INLINE float sum_of(vector values) {
    UNROLLED for (int step = LANES / 2; step; step /= 2) values += __builtin_shuffle(values, LANE ^ step);
    return values[0];
}

INLINE float largest_of(vector values) {
    UNROLLED for (int step = LANES / 2; step; step /= 2) values = larger(values, __builtin_shuffle(values, LANE ^ step));
    return values[0];
}

/* Lane i of the result is the sum of parts[i]. */
INLINE vector sums_of(vector parts[LANES]) {
    UNROLLED for (int left = LANES / 2; left; left /= 2)
        UNROLLED for (int i = 0; i < left; i++)
            parts[i] = __builtin_shuffle(parts[2 * i], parts[2 * i + 1], 2 * LANE) +
                       __builtin_shuffle(parts[2 * i], parts[2 * i + 1], 2 * LANE + 1);
    return parts[0];
}

/* Adds e^x, for x ≤ 0, as 2^n · 2^f with a minimax polynomial in |f| ≤ 1/2. A term is within 1e-7 (1 + |x|) of
   its value, or if `rough` within 1e-4, which is far below int8's own rounding. */
INLINE vector add_exponential(vector total, vector x, const int rough) {
    const float rounder = 12582912.0f + 127; /* the exponent's bias lands in the low bits too */
    x = larger(x, everywhere(-60));
    vector shifted = x * 1.44269504f + rounder, f = x * 1.44269504f - (shifted - rounder);
    vector series = rough ? (f * 0.0550089309f + 0.242210969f) * f + 0.693282928f
                          : (((f * 0.00132647272f + 0.00967151281f) * f + 0.0555073374f) * f + 0.240222421f) * f + 0.693146978f;
    return total + (series * f + 1) * (vector)((integers)shifted << 23);
}

INLINE vector exponential(vector x) { return add_exponential((vector){0}, x, 0); }
