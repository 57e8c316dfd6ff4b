/* Products that skip the zeros of their inputs. After a trained ReLU, most are 0. With finite weights, no bit changes. */

#define SPARSE_VECTORS 8 /* a row goes alone, and needs so many sums to keep the multipliers busy */
#define SPARSE_COLUMNS (SPARSE_VECTORS * LANES)

/* Where each row of a block is not 0, in words. A word is a float or four bytes. */
typedef struct {
    int32_t *places; /* (rows, words) */
    count words, sizes[BLOCK_ROWS];
} Nonzeros;

count skipped_weights; /* by all sparse blocks so far, for the benchmarks' count of operations */

#if LANES == 8
static uint8_t set_bits[256][8]; /* of each byte, from the lowest */

__attribute__((constructor)) static void find_set_bits(void) {
    for (int byte = 0; byte < 256; byte++)
        for (int bit = 0, found = 0; bit < 8; bit++)
            if (byte >> bit & 1) set_bits[byte][found++] = bit;
}
#endif

/* Writes a whole vector, which starts with `first` + each lane that is not 0. Gives their number. */
INLINE int list_lanes(integers words, int32_t first, int32_t *out) {
#if LANES == 16
    __mmask16 used = _mm512_test_epi32_mask((packed)words, (packed)words);
    *(integers *)out = (integers)_mm512_maskz_compress_epi32(used, (packed)(LANE + first));
#else
    unsigned used = _mm256_movemask_ps((__m256)(words == 0)) ^ 255;
    *(integers *)out = (integers)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)set_bits[used])) + first;
#endif
    return __builtin_popcount(used);
}

/* Gives how many words are 0, or 0 if skipping them does not pay. It does for two words in three. */
static count list_nonzeros(Nonzeros *found, const Inputs *block) {
    count words = found->words, all = block->rows * words, listed = 0;
    for (count row = 0; row < block->rows; row++) {
        const integers *in = (const integers *)block->in + row * words / LANES;
        int32_t *own = found->places + row * words;
        count size = 0;
        for (int32_t i = 0; i < words; i += LANES) size += list_lanes(*in++, i, own + size);
        if (3 * (listed += found->sizes[row] = size) > all) return 0;
    }
    return all - listed;
}

#define EACH_PART UNROLLED for (int part = 0; part < SPARSE_VECTORS; part++)

INLINE void store_sparse(vector values[SPARSE_VECTORS], float *out, int finish) {
    if (finish == RELU) EACH_PART values[part] = larger(values[part], (vector){0});
    if (finish == ADD) EACH_PART values[part] += AT(out + part * LANES);
    EACH_PART AT(out + part * LANES) = values[part];
}

/* A block times the SPARSE_COLUMNS outputs that start at `column`. */
static void sparse_bytes(const Layer *p, const Inputs *block, const Nonzeros *nonzeros, count column, float *out, int finish) {
    count words = nonzeros->words;
    const integers *weights = (const integers *)p->weights + column / LANES * words;
    for (count row = 0; row < block->rows; row++) {
        const four *in = (const four *)block->in + row * words;
        integers sums[SPARSE_VECTORS];
        EACH_PART sums[part] = (integers){0};
        for (const int32_t *place = nonzeros->places + row * words, *end = place + nonzeros->sizes[row]; place < end; place++)
            EACH_PART sums[part] = add_products(sums[part], in[*place] + (integers){0}, weights[part * words + *place]);
        vector values[SPARSE_VECTORS];
        EACH_PART values[part] = scaled(sums[part], block->steps[row], block->lows[row], scaling_at(p, column + part * LANES));
        store_sparse(values, out + row * p->outputs, finish);
    }
}

INLINE void add_weights(vector sums[SPARSE_VECTORS], float input, const float *weights, count inputs) {
    EACH_PART sums[part] += input * AT(weights + part / TILE_VECTORS * inputs * PANEL + part % TILE_VECTORS * LANES);
}

/* The same in fp32. */
static void sparse_floats(const Layer *p, const Inputs *block, const Nonzeros *nonzeros, count column, float *out, int finish) {
    count inputs = p->inputs;
    const float *weights = (const float *)p->weights + column * inputs;
    for (count row = 0; row < block->rows; row++) {
        const float *in = (const float *)block->in + row * inputs;
        vector sums[SPARSE_VECTORS];
        EACH_PART sums[part] = AT(p->bias + column + part * LANES);
        for (const int32_t *place = nonzeros->places + row * inputs, *end = place + nonzeros->sizes[row]; place < end; place++)
            add_weights(sums, in[*place], weights + *place * PANEL, inputs);
        store_sparse(sums, out + row * p->outputs, finish);
    }
}

/* If the block is sparse, this does part `part` of `parts` of the outputs that fill whole strips, and gives where they end.
   `room` has a float for each input of the block. */
static count multiply_if_sparse(const Layer *p, const Inputs *block, float *room, float *out, int finish, count part, count parts) {
    Nonzeros nonzeros = {(int32_t *)room, p->scales ? p->inputs / 4 : p->inputs};
    count end = p->outputs / SPARSE_COLUMNS * SPARSE_COLUMNS;
    count zeros = end && nonzeros.words % LANES == 0 && !suits_amx(p, block) ? list_nonzeros(&nonzeros, block) : 0;
    if (!zeros) return 0;
    for (count column = part * SPARSE_COLUMNS; column < end; column += parts * SPARSE_COLUMNS)
        (p->scales ? sparse_bytes : sparse_floats)(p, block, &nonzeros, column, out + column, finish);
#pragma omp atomic
    skipped_weights += zeros * (p->inputs / nonzeros.words) * end * (part == 0);
    return end;
}
