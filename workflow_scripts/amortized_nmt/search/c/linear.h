/* Whole linear layers and norms, by blocks of rows. */

/* Part `part` of `parts` of the panels. The last may be padded, and then goes by way of a buffer. */
static void multiply(const Layer *p, const float *in, count rows, float *room, float *out, int finish, count part,
                     count parts) {
    Inputs block;
    prepare(&block, p, in, rows, room);
    count done = 0;
    if (p->follows_relu && !p->norm_scale) {
        done = multiply_in_stretches(p, &block, room, out, finish, part, parts);
        if (!done) done = multiply_if_sparse(p, &block, room + BLOCK_ROWS * p->inputs, out, finish, part, parts);
    }
    for (count column = done + part * PANEL; column < p->outputs; column += parts * PANEL)
        if (column + PANEL <= p->outputs) strip(p, &block, column, out + column, p->outputs, finish);
        else {
            float whole[BLOCK_ROWS][PANEL] = {0};
            count bytes = 4 * (p->outputs - column);
            for (count row = 0; finish == ADD && row < rows; row++) memcpy(whole[row], out + row * p->outputs + column, bytes);
            strip(p, &block, column, *whole, PANEL, finish);
            for (count row = 0; row < rows; row++) memcpy(out + row * p->outputs + column, whole[row], bytes);
        }
}

/* Blocks of nearly one size, in whole tiles, so that none reads all the weights for a row or two. */
INLINE count even_block(const Layer *p, count rows) {
    count tile = HAS_AMX && p->scales ? 32 : 12, most = BLOCK_ROWS / tile * tile, blocks = (rows + most - 1) / most;
    return blocks ? ((rows + blocks - 1) / blocks + tile - 1) / tile * tile : most;
}

INLINE count rows_for_each(count rows, count threads) { return least(BLOCK_ROWS, (rows + threads - 1) / threads); }

/* `scratch` has `span` floats for each thread. Threads share a block if there are too few to go round. */
void linear(const Layer *p, const float *in, count rows, float *scratch, count span, float *out, count finish,
            count threads) {
    count parts = rows < BLOCK_ROWS * threads ? threads : 1, size = even_block(p, rows);
#pragma omp parallel for collapse(2) num_threads(threads) if (threads > 1)
    for (count row = 0; row < rows; row += size)
        for (count part = 0; part < parts; part++)
            multiply(p, in + row * p->inputs, least(size, rows - row), scratch + omp_get_thread_num() * span,
                     out + row * p->outputs, finish, part, parts);
}

/* The numbers that an int8 layer multiplies in place of `in`. */
void rounded_inputs(const Layer *p, const float *in, count rows, float *scratch, count span, float *out, count threads) {
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (count first = 0; first < rows; first += BLOCK_ROWS) {
        Inputs block;
        count width = p->inputs;
        prepare(&block, p, in + first * width, least(BLOCK_ROWS, rows - first), scratch + omp_get_thread_num() * span);
        for (count row = 0; row < block.rows; row++) {
            const uint8_t *levels = (const uint8_t *)block.in + row * width;
            float *own = out + (first + row) * width, step = block.steps[row], low = block.lows[row];
            VECTORISED for (count i = 0; i < width; i++) own[i] = levels[i] * step + low;
        }
    }
}

void layer_norm(const float *in, const float *scale, const float *shift, float *out, count rows, count width,
                count threads) {
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (count row = 0; row < rows; row += BLOCK_ROWS)
        normalise(in + row * width, scale, shift, out + row * width, least(BLOCK_ROWS, rows - row), width);
}
