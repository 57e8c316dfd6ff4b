/* The sparse product of a wide fp32 layer, whose weights lie beyond the nearest cache: all rows go through one stretch
   of the inputs while the next is fetched. */

#define STRETCH 64 /* inputs whose weights, for one strip, fit in that cache */
#define DENSEST (LANES == 16 ? 0.45 : 0.6) /* past this share of inputs that are not 0, the dense product is as fast */

/* A block's inputs that are not 0, in the order of their use: by stretch, then by row. */
typedef struct {
    float *values;
    int32_t *offsets; /* of their weights in a panel */
    uint8_t *sizes;   /* (stretches, rows) */
} Stretches;

static count list_stretches(Stretches found, const Inputs *block, count inputs) {
    count listed = 0;
    for (count start = 0; start < inputs; start += STRETCH)
        for (count row = 0; row < block->rows; row++) {
            count before = listed;
            for (int32_t i = start; i < least(start + STRETCH, inputs); i += LANES) {
                vector in = AT((const float *)block->in + row * inputs + i);
                integers lanes;
                int size = list_lanes((integers)in, 0, (int32_t *)&lanes);
                AT(found.values + listed) = __builtin_shuffle(in, lanes);
                *(integers *)(found.offsets + listed) = (lanes + i) * PANEL;
                listed += size;
            }
            *found.sizes++ = listed - before;
        }
    return listed;
}

static void stretched_strip(const Layer *p, count rows, Stretches listed, count column, float *out, int finish) {
    count inputs = p->inputs;
    const float *weights = (const float *)p->weights + column * inputs;
    float kept[BLOCK_ROWS][SPARSE_COLUMNS] __attribute__((aligned(64)));
    for (count start = 0; start < inputs; start += STRETCH) {
        int last = start + STRETCH >= inputs;
        const float *ahead = weights + (last ? SPARSE_COLUMNS * inputs : (start + STRETCH) * PANEL), *stop = ahead + STRETCH * PANEL;
        for (count row = 0; row < rows; row++) {
            for (int line = 0; line < 6 && ahead < stop; line++, ahead += 16)
                for (int panel = 0; panel < SPARSE_COLUMNS; panel += PANEL) __builtin_prefetch(ahead + panel * inputs, 0, 2);
            const float *before = start ? kept[row] : p->bias + column;
            vector sums[SPARSE_VECTORS];
            EACH_PART sums[part] = AT(before + part * LANES);
            for (int left = *listed.sizes++; left; left--) add_weights(sums, *listed.values++, weights + *listed.offsets++, inputs);
            if (last) store_sparse(sums, out + row * p->outputs, finish);
            else store_sparse(sums, kept[row], PLAIN);
        }
    }
}

/* As `multiply_if_sparse`, with twice the room. Stretches pay where each weight is likely to be read by more than one row. */
static count multiply_in_stretches(const Layer *p, const Inputs *block, float *room, float *out, int finish, count part, count parts) {
    count inputs = p->inputs, all = block->rows * inputs, end = p->outputs / SPARSE_COLUMNS * SPARSE_COLUMNS;
    if (p->scales || inputs * end < 1 << 17 || inputs % LANES) return 0;
    uint8_t sizes[(inputs / STRETCH + 1) * BLOCK_ROWS];
    Stretches found = {room, (int32_t *)room + BLOCK_ROWS * inputs, sizes};
    count listed = list_stretches(found, block, inputs);
    if (listed < 2 * inputs || listed > all * DENSEST) return 0;
    for (count column = part * SPARSE_COLUMNS; column < end; column += parts * SPARSE_COLUMNS)
        stretched_strip(p, block->rows, found, column, out + column, finish);
#pragma omp atomic
    skipped_weights += (all - listed) * end * (part == 0);
    return end;
}
