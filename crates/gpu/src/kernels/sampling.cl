// Seed expansion: ChaCha20, then Lemire's multiply-and-reject on 64-bit words.

FUNCTION u32 rotated_left(u32 word, u32 bits) {
    return (word << bits) | (word >> (32 - bits));
}

FUNCTION void quarter_round(u32 *x, u32 a, u32 b, u32 c, u32 d) {
    x[a] += x[b], x[d] = rotated_left(x[d] ^ x[a], 16);
    x[c] += x[d], x[b] = rotated_left(x[b] ^ x[c], 12);
    x[a] += x[b], x[d] = rotated_left(x[d] ^ x[a], 8);
    x[c] += x[d], x[b] = rotated_left(x[b] ^ x[c], 7);
}

FUNCTION void chacha_block(u64 *words, GLOBAL const u64 *key, u32 stream, u32 counter) {
    u32 input[16] = {0x61707865, 0x3320646e, 0x79622d32, 0x6b206574, 0, 0, 0, 0, 0, 0, 0, 0, counter, 0, stream, 0};
    u32 x[16];
    UNROLLED for (u32 k = 0; k < 8; k++) input[4 + k] = (u32)(key[k / 2] >> (k % 2 * 32));
    UNROLLED for (u32 k = 0; k < 16; k++) x[k] = input[k];
    for (u32 twice = 0; twice < 10; twice++) {
        UNROLLED for (u32 k = 0; k < 4; k++) quarter_round(x, k, 4 + k, 8 + k, 12 + k);
        UNROLLED for (u32 k = 0; k < 4; k++) quarter_round(x, k, 4 + (k + 1) % 4, 8 + (k + 2) % 4, 12 + (k + 3) % 4);
    }
    UNROLLED for (u32 k = 0; k < 8; k++) {
        words[k] = (u64)(x[2 * k] + input[2 * k]) | ((u64)(x[2 * k + 1] + input[2 * k + 1]) << 32);
    }
}

// A rejected word moves all later ones, so one work-group fills a whole limb. Each thread draws one block,
// and places its words after those that earlier threads kept.
// Header: the length, the seed. Record: target, prime, the bound under which a word is rejected, stream.
KERNEL(expand_seed) {
    ARGUMENTS;
    SHARED u32 kept[THREADS];
    GLOBAL double *target = AT(double, record[0]);
    const u64 prime = record[1], biased_below = record[2];
    const u32 length = (u32)header[0];

    for (u32 filled = 0, counter = 0; filled < length; counter += THREADS) {
        u64 words[8];
        chacha_block(words, header + 1, (u32)record[3], counter + THREAD);
        u32 own = 0;
        UNROLLED for (u32 k = 0; k < 8; k++) own += words[k] * prime >= biased_below;
        kept[THREAD] = own;
        BARRIER();

        u32 position = filled;
        for (u32 thread = 0; thread < THREADS; thread++) {
            position += thread < THREAD ? kept[thread] : 0;
            filled += kept[thread];
        }
        UNROLLED for (u32 k = 0; k < 8; k++) {
            if (words[k] * prime < biased_below || position >= length) continue;
            u64 residue = HIGH_PRODUCT(words[k], prime);
            target[position++] = (double)(i64)(residue > prime / 2 ? residue - prime : residue);
        }
        BARRIER();
    }
}
