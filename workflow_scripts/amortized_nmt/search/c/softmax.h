/* The output layer's softmax: whole, bounded from above, and its gradient. */

#define SHEET 64 /* outputs, in whole panels, that go through the softmax together */

/* The output layer for a block of rows, one sheet at a time. In the end, log softmax(x) = x − top − total. */
typedef struct {
    Inputs inputs;
    float logits[BLOCK_ROWS * SHEET] __attribute__((aligned(64))); /* of the latest sheet */
    vector maxima[BLOCK_ROWS], sums[BLOCK_ROWS];                   /* lane by lane: of that sheet, and of e^(x − top) */
    float tops[BLOCK_ROWS];
} Softmax;

static void begin_softmax(Softmax *softmax, const Layer *p, const float *in, count rows, float *room) {
    prepare(&softmax->inputs, p, in, rows, room);
    for (count row = 0; row < rows; row++) softmax->tops[row] = -INFINITY, softmax->sums[row] = (vector){0};
}

INLINE void add_logits(Softmax *softmax, const int rough) {
    for (count row = 0, rows = softmax->inputs.rows; row < rows; row++) {
        const float *own = softmax->logits + row * SHEET;
        vector most = AT(own), sum = softmax->sums[row];
        float top = softmax->tops[row];
        UNROLLED for (int i = LANES; i < SHEET; i += LANES) most = larger(most, AT(own + i));
        if (ANY_ABOVE(most, everywhere(top))) {
            softmax->tops[row] = largest_of(most);
            sum *= exponential(everywhere(top - softmax->tops[row])), top = softmax->tops[row];
        }
        UNROLLED for (int i = 0; i < SHEET; i += LANES) sum = add_exponential(sum, AT(own + i) - top, rough);
        softmax->sums[row] = sum, softmax->maxima[row] = most;
    }
}

static void add_sheet(Softmax *softmax, const Layer *p, count column) {
    for (count at = 0; at < SHEET; at += PANEL) strip(p, &softmax->inputs, column + at, softmax->logits + at, SHEET, PLAIN);
    if (p->scales) add_logits(softmax, 1);
    else add_logits(softmax, 0);
}

INLINE float total_of(const Softmax *softmax, count row) { return logf(sum_of(softmax->sums[row])); }

/* Without `tokens`, `out` gets whole rows. With them it gets each row's score of its token. */
void log_probabilities(const Layer *p, const float *in, count all_rows, float *scratch, count span, const count *tokens,
                       float *out, count threads) {
    count size = rows_for_each(all_rows, threads);
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (count first = 0; first < all_rows; first += size) {
        Softmax softmax;
        count rows = least(size, all_rows - first), kept = tokens ? 1 : p->outputs;
        begin_softmax(&softmax, p, in + first * p->inputs, rows, scratch + omp_get_thread_num() * span);
        for (count column = 0; column < p->outputs; column += SHEET) {
            add_sheet(&softmax, p, column);
            for (count row = 0; row < rows; row++) {
                const float *own = softmax.logits + row * SHEET;
                if (!tokens) memcpy(out + (first + row) * kept + column, own, 4 * SHEET);
                else if ((uint64_t)(tokens[first + row] - column) < SHEET) out[first + row] = own[tokens[first + row] - column];
            }
        }
        for (count row = 0; row < rows; row++) {
            float top = softmax.tops[row], total = total_of(&softmax, row), *own = out + (first + row) * kept;
            VECTORISED for (count i = 0; i < kept; i++) own[i] = own[i] - top - total;
        }
    }
}

#define FEW 31 /* tokens, which with the sum of all fill whole vectors */

/* As `_upper_bounds` in pruning.py. `states` is (candidates, positions, width), and `few` (targets, positions, FEW).
   `output` has a row for each of the `words`, and `sum` is that of them all. */
void upper_bounds(const float *states, const count *targets, const count *few, const float *output, const float *sum,
                  float *out, count candidates, count positions, count width, count words, count threads) {
    const float log_others = logf(words - FEW);
#pragma omp parallel for collapse(2) num_threads(threads) if (threads > 1)
    for (count position = 0; position < positions; position++)
        for (count candidate = 0; candidate < candidates; candidate++) {
            const count *tokens = few + (targets[candidate] * positions + position) * FEW;
            const float *state = states + (candidate * positions + position) * width;
            vector logits[(FEW + 1) / LANES], top = everywhere(-INFINITY), theirs = {0}, total = {0};
            UNROLLED for (int first = 0; first <= FEW; first += LANES) {
                vector products[LANES];
                UNROLLED for (int row = 0; row < LANES; row++) products[row] = (vector){0};
                for (count i = 0; i < width; i += LANES)
                    UNROLLED for (int row = 0; row < LANES; row++)
                        products[row] += AT(state + i) * AT((first + row < FEW ? output + tokens[first + row] * width : sum) + i);
                logits[first / LANES] = sums_of(products);
                theirs += choose(LANE < FEW - first, logits[first / LANES], (vector){0});
            }
            vector *last = logits + FEW / LANES;
            *last = choose(LANE == LANES - 1, (*last - sum_of(theirs)) / (float)(words - FEW) + log_others, *last);
            UNROLLED for (int i = 0; i <= FEW / LANES; i++) top = larger(top, logits[i]);
            float highest = largest_of(top);
            UNROLLED for (int i = 0; i <= FEW / LANES; i++) total = add_exponential(total, logits[i] - highest, 0);
            out[candidate * positions + position] = logits[0][0] - highest - logf(sum_of(total));
        }
}

/* For training: each row of logits, in fp32 or bf16, becomes its softmax less `each_word`, and less `on_target` at its
   target. `terms` gets the row's logsumexp, its target's logit and the sum of its logits. */
void smoothed_gradient(void *logits, count is_bf16, const count *targets, const float *weights, float *terms,
                       float *scratch, count rows, count words, count threads) {
    count room = padded_to_lanes(words);
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (count row = 0; row < rows; row++) {
        float *restrict x = scratch + omp_get_thread_num() * room, each_word = weights[0], on_target = weights[1];
        uint32_t __attribute__((may_alias)) *bits = (void *)x;
        uint16_t *restrict halves = (uint16_t *)logits + row * words;
        if (is_bf16) VECTORISED for (count i = 0; i < words; i++) bits[i] = (uint32_t)halves[i] << 16;
        else memcpy(x, (float *)logits + row * words, 4 * words);
        vector top = everywhere(-INFINITY), sum = {0}, total = {0};
        for (count i = 0; i < room; i += LANES) {
            integers real = LANE < (int32_t)(words - i);
            sum += choose(real, AT(x + i), (vector){0});
            top = larger(top, AT(x + i) = choose(real, AT(x + i), everywhere(-INFINITY)));
        }
        float highest = largest_of(top), wanted = x[targets[row]];
        for (count i = 0; i < room; i += LANES) total += AT(x + i) = exponential(AT(x + i) - highest);
        float whole = sum_of(total), gain = 1 / whole;
        for (count i = 0; i < room; i += LANES) AT(x + i) = AT(x + i) * gain - each_word;
        x[targets[row]] -= on_target;
        terms[3 * row] = highest + logf(whole), terms[3 * row + 1] = wanted, terms[3 * row + 2] = sum_of(sum);
        if (is_bf16) VECTORISED for (count i = 0; i < words; i++) halves[i] = (bits[i] + 0x7FFF + (bits[i] >> 16 & 1)) >> 16;
        else memcpy((float *)logits + row * words, x, 4 * words);
    }
}
