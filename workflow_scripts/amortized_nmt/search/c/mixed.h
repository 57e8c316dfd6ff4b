/* Training's tensors, which are in fp32 or bf16. The arithmetic is always in fp32. */

typedef uint32_t unsigned_integers __attribute__((vector_size(4 * LANES)));
typedef uint16_t shorts __attribute__((vector_size(2 * LANES), aligned(2), may_alias));

#if LANES == 16
#define WIDENED(pointer) ((integers)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)(pointer))))
#else
#define WIDENED(pointer) ((integers)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)(pointer))))
#endif

INLINE vector read_at(const void *numbers, count at, count is_bf16) {
    return is_bf16 ? (vector)(WIDENED((const uint16_t *)numbers + at) << 16) : AT((const float *)numbers + at);
}

INLINE void write_at(void *numbers, count at, count is_bf16, vector values) {
    unsigned_integers bits = (unsigned_integers)values, rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16; /* ties to even */
    rounded = (unsigned_integers)choose(values == values, (vector)rounded, (vector)(bits >> 16 | 0x40)); /* a NaN must not carry */
    if (is_bf16) *(shorts *)((uint16_t *)numbers + at) = __builtin_convertvector(rounded, shorts);
    else AT((float *)numbers + at) = values;
}
