/* A step of search: the best next tokens of each sentence's beams. */

enum { BOS, PAD, EOS, UNK };

/* Puts an entry in place of the root of a heap whose root is its worst. Of equal scores, the later place is worse. */
static void replace_worst(float *scores, count *places, count size, float score, count place) {
#define WORSE(a, at, b, bt) ((a) < (b) || ((a) == (b) && (at) > (bt)))
    count hole = 0;
    for (count child = 1; child < size; hole = child, child = 2 * child + 1) {
        child += child + 1 < size && WORSE(scores[child + 1], places[child + 1], scores[child], places[child]);
        if (!WORSE(scores[child], places[child], score, place)) break;
        scores[hole] = scores[child], places[hole] = places[child];
    }
    scores[hole] = score, places[hole] = place;
}

/* The rules of `forbid_illegal` in prefixes.py. */
INLINE int is_legal(count token, int has_text, count room, const uint8_t *is_blank) {
    if (token == EOS) return has_text || room <= 0;
    return token > UNK && room != 0 && !(room == 1 && !has_text && is_blank[token]);
}

/* A beam on its way through the output layer. It keeps the sheets in which a token might beat `floor`. */
typedef struct {
    count sentence, beam, sheets;
    float so_far, floor, end; /* `end` is the logit of EOS */
    float *logits, *maxima;   /* SHEET and LANES of them for each kept sheet */
    int32_t *columns;
    float top, total;         /* of the softmax at some earlier sheet. `total` has a margin for rounding */
} Contender;

/* A softmax's denominator can only grow, so x − top bounds a token's final score, and so does any earlier x − top − total.
   The second is the closer where many tokens are likely. It is renewed whenever the column has doubled. */
INLINE void keep_if_promising(Contender *own, const Softmax *softmax, count row, count column) {
    if (!(column & (column - 1))) own->top = softmax->tops[row], own->total = total_of(softmax, row) - 0.01f;
    if (!ANY_ABOVE(softmax->maxima[row] - softmax->tops[row] + own->so_far, everywhere(own->floor))) return;
    if (!ANY_ABOVE(softmax->maxima[row] - own->top - own->total + own->so_far, everywhere(own->floor))) return;
    memcpy(own->logits + own->sheets * SHEET, softmax->logits + row * SHEET, 4 * SHEET);
    AT(own->maxima + own->sheets * LANES) = softmax->maxima[row], own->columns[own->sheets++] = column;
}

/* Each sentence's best `size` extensions, best first, with places in (beams × outputs). Its beams are adjacent rows.
   With `endings`, (sentences, beams), EOS takes none of those places and its totals go there.

   The sentences' first beams go first. Their extensions set a floor, and a later beam that is already at or below it
   skips the output layer, since a token can only lower its score. Its ending is then -inf. */
void best_extensions(const Layer *p, const float *in, count all_rows, float *scratch, count span, const float *so_far,
                     const uint8_t *has_text, const count *room, const uint8_t *is_blank, float *all_scores,
                     count *all_places, float *endings, count beams, count size, count threads) {
    count sentences = all_rows / beams, share = (sentences + threads - 1) / threads, width = p->inputs;
    for (count i = 0; i < sentences * size; i++) all_scores[i] = -INFINITY, all_places[i] = EOS;
    for (count i = 0; endings && i < all_rows; i++) endings[i] = -INFINITY;
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (count start = 0; start < sentences; start += share) {
        count some = least(share, sentences - start);
        float *states = scratch + omp_get_thread_num() * span, *kept = states + 3 * BLOCK_ROWS * width;
        for (count next = 0; next < some * beams;) {
            Contender block[BLOCK_ROWS];
            Softmax softmax;
            count rows = 0;
            for (; rows < BLOCK_ROWS && next < some * beams; next++) {
                count sentence = start + next % some, beam = next / some, at = sentence * beams + beam;
                if (so_far[at] <= all_scores[sentence * size]) continue;
                float *logits = kept + rows * 2 * p->outputs, *maxima = logits + p->outputs;
                block[rows] = (Contender){sentence, beam, 0, so_far[at], all_scores[sentence * size], 0, logits, maxima,
                                          (int32_t *)(maxima + p->outputs / SHEET * LANES)};
                memcpy(states + rows++ * width, in + at * width, 4 * width);
            }
            begin_softmax(&softmax, p, states, rows, states + BLOCK_ROWS * width);
            for (count column = 0; column < p->outputs; column += SHEET) {
                add_sheet(&softmax, p, column);
                for (count row = 0; !column && row < rows; row++) block[row].end = softmax.logits[row * SHEET + EOS];
                for (count row = 0; row < rows; row++) keep_if_promising(block + row, &softmax, row, column);
            }
            for (count row = 0; row < rows; row++) {
                const Contender own = block[row];
                count at = own.sentence * beams + own.beam, *places = all_places + own.sentence * size, left = room[own.sentence];
                float *scores = all_scores + own.sentence * size, top = softmax.tops[row], total = total_of(&softmax, row);
                if (isnan(total)) for (count i = 0; i < size; i++) scores[i] = NAN;
                if (endings && is_legal(EOS, has_text[at], left, is_blank)) endings[at] = own.end - top - total + own.so_far;
                for (count sheet = 0; sheet < own.sheets && own.so_far - total > *scores; sheet++) {
                    if (!ANY_ABOVE(AT(own.maxima + sheet * LANES) - top - total + own.so_far, everywhere(*scores))) continue;
                    for (count i = 0; i < SHEET; i += LANES) {
                        vector totals = AT(own.logits + sheet * SHEET + i) - top - total + own.so_far;
                        for (unsigned above = ANY_ABOVE(totals, everywhere(*scores)); above; above &= above - 1) {
                            count lane = __builtin_ctz(above), token = own.columns[sheet] + i + lane;
                            if (totals[lane] > *scores && is_legal(token, has_text[at], left, is_blank) && !(endings && token == EOS))
                                replace_worst(scores, places, size, totals[lane], own.beam * p->outputs + token);
                        }
                    }
                }
            }
        }
        for (count sentence = start; sentence < start + some; sentence++)
            for (count last = size - 1, *places = all_places + sentence * size; last; last--) {
                float *scores = all_scores + sentence * size, score = scores[last];
                count place = places[last];
                scores[last] = *scores, places[last] = *places;
                replace_worst(scores, places, last, score, place);
            }
    }
}
