/* Dropout, with the residual sum and the change of precision that go with it. */

/* out = in · gain where its level is at least `lowest`, and in · 0 elsewhere, plus `onto` in fp32 if there is one. */
void dropout(const void *in, count in_is_bf16, const uint16_t *levels, count lowest, const float *gain, const float *onto,
             void *out, count out_is_bf16, count numbers, count threads) {
    const vector kept = everywhere(*gain);
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (count at = 0; at < numbers; at += LANES) {
        vector mask = choose(WIDENED(levels + at) >= (int32_t)lowest, kept, (vector){0});
        write_at(out, at, out_is_bf16, read_at(in, at, in_is_bf16) * mask + (onto ? AT(onto + at) : (vector){0}));
    }
}
