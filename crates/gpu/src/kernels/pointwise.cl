// Sums of products, base conversion and conjugation. Threads read pairs of values, 16 bytes at a time.

// The pairs of each thread in `sum_products`.
#define PAIRS (TILE / 2 / THREADS)

// An operand is two words. The second holds a mask above an offset, both counted in pairs: a short limb
// repeats, and a rotation is an offset. If it is 0, the first word is a constant and not an address.
FUNCTION void load_operand(double2 *pairs, GLOBAL const u64 *words, GLOBAL const double2 *limb, u32 first) {
    u32 mask = (u32)(words[1] >> 32), offset = (u32)words[1];
    if (mask == 0) {
        UNROLLED for (u32 k = 0; k < PAIRS; k++) pairs[k].x = pairs[k].y = REAL(words[0]);
    } else {
        UNROLLED for (u32 k = 0; k < PAIRS; k++) pairs[k] = limb[(first + k * THREADS + offset) & mask];
    }
}

// Every sum of an evaluation, modulo every prime. Key products, rotations and rescaling are such sums.
// Neighbouring work-groups take the same tile of different sums, so that shared operands come from the cache.
// Header: the pairs of a limb, the number of sums, each sum's first term, and the end of the last.
// Record: field, each sum's target, then two operands for each term.
KERNEL(sum_products) {
    ARGUMENTS;
    const u32 length = (u32)header[0], sums = (u32)header[1], sum = group % sums;
    const u32 first = group / sums * (TILE / 2) + THREAD, begin = (u32)header[2 + sum], end = (u32)header[3 + sum];
    const Field field = field_at(record);
    if (first >= length) return;

    double2 results[PAIRS];
    UNROLLED for (u32 k = 0; k < PAIRS; k++) results[k].x = results[k].y = 0.0;
    for (u32 from = begin; from < end; from += GROUP) {
        Total x[PAIRS], y[PAIRS];
        UNROLLED for (u32 k = 0; k < PAIRS; k++) {
            x[k] = total_of(results[k].x);
            y[k] = total_of(results[k].y);
        }
        for (u32 term = from; term < min(from + GROUP, end); term++) {
            GLOBAL const u64 *words = record + 2 + sums + 4 * term;
            double2 a[PAIRS], b[PAIRS];
            load_operand(a, words, AT(double2, words[0]), first);
            load_operand(b, words + 2, AT(double2, words[2]), first);
            UNROLLED for (u32 k = 0; k < PAIRS; k++) {
                x[k] = plus_product(x[k], a[k].x, b[k].x);
                y[k] = plus_product(y[k], a[k].y, b[k].y);
            }
        }
        UNROLLED for (u32 k = 0; k < PAIRS; k++) {
            results[k].x = reduced(field, x[k]);
            results[k].y = reduced(field, y[k]);
        }
    }
    GLOBAL double2 *target = AT(double2, record[2 + sum]);
    UNROLLED for (u32 k = 0; k < PAIRS; k++) {
        if (first + k * THREADS < length) target[first + k * THREADS] = results[k];
    }
}

// Exact base conversion: the sum of share_i Q/q_i, less the multiple of Q that makes it least, modulo each
// target. The shares are read once for all targets.
// Header: the pairs of a limb. Record: the numbers of shares and targets, each share's address and 1/q_i,
// then each target's address, field, -Q and every Q/q_i.
KERNEL(convert_base) {
    ARGUMENTS;
    const u32 position = group * THREADS + THREAD, count = (u32)record[0], targets = (u32)record[1];
    if (position >= (u32)header[0]) return;

    double2 shares[MOST_SHARES], wraps;
    wraps.x = wraps.y = 0.0;
    UNROLLED for (u32 i = 0; i < MOST_SHARES; i++) {
        if (i >= count) continue;
        shares[i] = AT(double2, record[2 + 2 * i])[position];
        wraps.x = fma(shares[i].x, REAL(record[3 + 2 * i]), wraps.x);
        wraps.y = fma(shares[i].y, REAL(record[3 + 2 * i]), wraps.y);
    }
    wraps.x = wraps.x + ROUNDER - ROUNDER;
    wraps.y = wraps.y + ROUNDER - ROUNDER;

    for (u32 target = 0; target < targets; target++) {
        GLOBAL const u64 *words = record + 2 + 2 * count + target * (4 + count);
        Total x = total_of(wraps.x * REAL(words[3])), y = total_of(wraps.y * REAL(words[3]));
        UNROLLED for (u32 i = 0; i < MOST_SHARES; i++) {
            if (i >= count) continue;
            x = plus_product(x, shares[i].x, REAL(words[4 + i]));
            y = plus_product(y, shares[i].y, REAL(words[4 + i]));
        }
        double2 result;
        result.x = reduced(field_at(words + 1), x);
        result.y = reduced(field_at(words + 1), y);
        AT(double2, words[0])[position] = result;
    }
}

// The automorphism X -> 1/X, which exchanges the values of each pair.
// Record: the pairs of the limb, source, target.
KERNEL(conjugate) {
    ARGUMENTS;
    const u32 position = group * THREADS + THREAD;
    if (position >= (u32)record[0]) return;
    double2 pair = AT(double2, record[1])[position], swapped;
    swapped.x = pair.y;
    swapped.y = pair.x;
    AT(double2, record[2])[position] = swapped;
}
