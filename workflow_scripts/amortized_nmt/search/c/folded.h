/* Attention to a source whose keys and values have been multiplied into the weights, as folding.py makes them. */

/* In place, over each run of `size` scores. It reads up to a vector past the last. */
static void softmax_runs(float *scores, count runs, count size) {
    count vectors = (size + LANES - 1) / LANES;
    for (; runs; runs--, scores += size) {
        vector shares[vectors], top = everywhere(-INFINITY), total = {0};
        for (count i = 0; i < vectors; i++) {
            shares[i] = choose(LANE < (int32_t)(size - i * LANES), AT(scores + i * LANES), everywhere(-INFINITY));
            top = larger(top, shares[i]);
        }
        float highest = largest_of(top);
        for (count i = 0; i < vectors; i++) total += shares[i] = exponential(shares[i] - highest);
        float gain = 1 / sum_of(total);
        for (count i = 0; i < vectors; i++) shares[i] *= gain;
        memcpy(scores, shares, 4 * size);
    }
}

/* In place, on (sentences, beams, width). Each sentence has a sublayer of its own, or null and is left as it is.
   A thread has `span` floats of `scratch`: `room` for a product, and the rest for a block's scores. */
void folded_attention(const Sublayer **sublayers, float *states, count sentences, count beams, count heads, float *scratch,
                      count span, count room, count threads) {
#pragma omp parallel for collapse(2) schedule(dynamic) num_threads(threads) if (threads > 1)
    for (count sentence = 0; sentence < sentences; sentence++)
        for (count beam = 0; beam < beams; beam += BLOCK_ROWS) {
            const Sublayer *s = sublayers[sentence];
            if (!s) continue;
            count rows = least(BLOCK_ROWS, beams - beam);
            float *own = scratch + omp_get_thread_num() * span, *block = states + (sentence * beams + beam) * s->enter->inputs;
            product(s->enter, block, rows, own, span, own + room, PLAIN, 1);
            softmax_runs(own + room, rows * heads, s->enter->outputs / heads);
            leave(s, own + room, rows, own, span, block, 1);
        }
}
