/* Whole sublayers, a few sentences at a time, so that what lies between their products stays in the cache. */

#define SHARE_ROWS (3 * BLOCK_ROWS) /* a share is the sentences that start within at most so many rows */

/* states += leave(mix(enter(states))), and then any post-norm. */
typedef struct {
    const Layer *enter, *leave;
    const float *norm_scale, *norm_shift;
} Sublayer;

/* What each sentence's rows attend to. If `enter` makes keys, they are its own; if not, they are those of `stored`. */
typedef struct {
    const count *starts;  /* each sentence's first row and the end of the last; or null, and each has `rows` */
    const count *spans;   /* its first row of `stored`, and how many keys it sees; or null for all its own */
    float *stored;        /* keys and values. Own ones are copied to the end of the span, or with `paths` to their row */
    const float **steps;  /* with `paths`: `stored` of each step */
    const int32_t *paths; /* (rows, longest): in a search, each row's ancestor at each step */
    const float *entered; /* null, or what `enter` makes of each distinct row */
    const count *alike;   /* with `entered`: each row's place in it */
    count sentences, rows, longest, causal, heads;
} Keys;

INLINE count start_of(const Keys *k, count sentence) { return k->starts ? k->starts[sentence] : sentence * k->rows; }

static count first_from(const Keys *k, count row) {
    count low = 0, high = k->sentences;
    while (low < high)
        if (start_of(k, (low + high) / 2) < row) low = (low + high) / 2 + 1;
        else high = (low + high) / 2;
    return low;
}

static void attend_sentence(const Keys *k, count sentence, const float *projected, count stride, count width, float *room,
                            float *out) {
    count start = start_of(k, sentence), rows = start_of(k, sentence + 1) - start, size = width / k->heads;
    Group g = {projected, projected + width, stride, stride, rows, k->spans ? k->spans[2 * sentence + 1] : rows, k->causal, k->heads, size};
    const float **keys = (const float **)room;
    float *shares = room + 2 * padded_to_lanes(k->longest);
    if (k->stored) {
        float *first = k->stored + (k->paths ? start : k->spans[2 * sentence]) * 2 * width;
        for (count row = 0; stride > width && row < rows; row++)
            memcpy(first + (g.seen - rows + row) * 2 * width, g.keys + row * stride, 8 * width);
        g.keys = first, g.key_stride = 2 * width;
    }
    if (k->paths)
        for (count row = 0; row < rows; row++) {
            const int32_t *path = k->paths + (start + row) * k->longest;
            for (count step = 0; step < k->longest; step++) keys[step] = k->steps[step] + (count)path[step] * 2 * width;
            attend_row(projected + row * stride, keys, k->longest, k->heads, size, shares, out + row * width);
        }
    else if (rows == 1) {
        for (count key = 0; key < g.seen; key++) keys[key] = g.keys + key * g.key_stride;
        attend_row(projected, keys, g.seen, k->heads, size, shares, out);
    } else attend_group(&g, room, out);
}

/* On one thread, this enters no parallel region, whose threads would be numbered afresh. */
static void product(const Layer *p, const float *in, count rows, float *room, count span, float *out, int finish, count threads) {
    if (threads > 1) return linear(p, in, rows, room, span, out, finish, threads);
    for (count row = 0, size = even_block(p, rows); row < rows; row += size)
        multiply(p, in + row * p->inputs, least(size, rows - row), room, out + row * p->outputs, finish, 0, 1);
}

static void leave(const Sublayer *s, const float *mixed, count rows, float *room, count span, float *states, count threads) {
    count width = s->leave->outputs;
    product(s->leave, mixed, rows, room, span, states, ADD, threads);
    for (count row = 0; s->norm_scale && row < rows; row += BLOCK_ROWS)
        normalise(states + row * width, s->norm_scale, s->norm_shift, states + row * width, least(BLOCK_ROWS, rows - row), width);
}

static void feed_forward(const Sublayer *s, float *states, count rows, float *room, count span, float *inner, count threads) {
    for (count row = 0, size = even_block(s->enter, rows), width = s->enter->inputs; row < rows; row += size) {
        product(s->enter, states + row * width, least(size, rows - row), room, span, inner, RELU, threads);
        leave(s, inner, least(size, rows - row), room, span, states + row * width, threads);
    }
}

static void run_share(const Sublayer *attention, const Sublayer *feed, const Keys *k, count first, count end, float *all_states,
                      float *room, count span, float *inner, count threads) {
    count width = attention->enter->inputs, stride = attention->enter->outputs;
    count start = start_of(k, first), rows = start_of(k, end) - start;
    float *states = all_states + start * width, *mixed = inner + rows * stride;
    if (!k->entered) product(attention->enter, states, rows, room, span, inner, PLAIN, threads);
    else for (count row = 0; row < rows; row++) memcpy(inner + row * stride, k->entered + k->alike[start + row] * stride, 4 * stride);
    for (count sentence = first; sentence < end; sentence++) {
        count row = start_of(k, sentence) - start;
        attend_sentence(k, sentence, inner + row * stride, stride, width, room, mixed + row * width);
    }
    leave(attention, mixed, rows, room, span, states, threads);
    if (feed) feed_forward(feed, states, rows, room, span, inner, threads);
}

INLINE count weights_in(const Sublayer *s) { return s ? s->enter->inputs * (s->enter->outputs + s->leave->inputs) : 0; }

/* AMX outruns all but the core's own cache. Past 1 MiB of weights, shares are smaller and feed-forward has its own pass. */
INLINE int is_wide(const Sublayer *attention, const Sublayer *feed) {
    return HAS_AMX && attention->enter->scales && weights_in(attention) + weights_in(feed) >= 1 << 20;
}

/* An attention sublayer and then any feed-forward one, in place. Each thread has `span` floats of `scratch`: `room` for
   a product or an attention, and the rest for what lies between. With too few rows, threads share each product. */
void sublayers(const Sublayer *attention, const Sublayer *feed, const Keys *k, float *states, float *scratch, count span,
               count room, count threads) {
    count rows = start_of(k, k->sentences), width = attention->enter->inputs;
    if (rows < BLOCK_ROWS * threads && rows <= SHARE_ROWS)
        return run_share(attention, feed, k, 0, k->sentences, states, scratch, span, scratch + room, threads);
    int wide = is_wide(attention, feed);
    count each = least(wide ? BLOCK_ROWS + 16 : SHARE_ROWS, (rows + threads - 1) / threads);
#pragma omp parallel num_threads(threads) if (threads > 1)
    {
        float *own = scratch + omp_get_thread_num() * span;
#pragma omp for schedule(dynamic)
        for (count row = 0; row < rows; row += each)
            run_share(attention, wide ? NULL : feed, k, first_from(k, row), first_from(k, row + each), states, own, span, own + room, 1);
        if (wide && feed) {
            count size = even_block(feed->enter, rows);
#pragma omp for schedule(dynamic)
            for (count row = 0; row < rows; row += size)
                feed_forward(feed, states + row * width, least(size, rows - row), own, span, own + room, 1);
        }
    }
}
