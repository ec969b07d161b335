// TFHE: small digits, and the two halves of a blind rotation's step.
//
// A step has four work-groups for each rotation: one for each part of its pair and each of the two primes.
// Each keeps a whole limb in shared memory, so a step is two launches, whatever the number of rotations.
// Header: the degree's logarithm, the base of the digit, then for each prime its field, twiddles and the
// factor of its share, then the step's key by prime, part, case and row.
// Record: the pair, its shares and its digits, each by part and prime, then for each case the power of X
// modulo each prime, and the offset at which it is read.

// Splits coefficients, in place, into their low digits and high ones.
// Header: the length, the base. Record: coefficients, high digits.
KERNEL(split_digits) {
    ARGUMENTS;
    const u32 position = group * THREADS + THREAD;
    if (position >= (u32)header[0]) return;
    const double base = REAL(header[1]), value = AT(double, record[0])[position];
    const double high = value / base + ROUNDER - ROUNDER;
    AT(double, record[0])[position] = value - high * base;
    AT(double, record[1])[position] = high;
}

FUNCTION Pass whole_limb(u32 length_bits) {
    Pass pass = {0, length_bits, length_bits, 0};
    return pass;
}

// From a part's two shares to the evaluations of its leading bits.
KERNEL(rotation_digits) {
    ARGUMENTS;
    SHARED double tile[ROTATION_DEGREE];
    const Pass pass = whole_limb((u32)header[0]);
    const u32 degree = 1u << pass.end, part = group / 2, prime = group % 2;
    const Field field = field_at(header + 2 + 4 * prime);
    const double base = REAL(header[1]), over_first = REAL(header[3]), over_second = REAL(header[7]);
    GLOBAL const double *twiddles = AT(double, header[4 + 4 * prime]);
    GLOBAL const double *first = AT(double, record[4 + 2 * part]), *second = AT(double, record[5 + 2 * part]);
    GLOBAL double *digits = AT(double, record[8 + group]);

    for (u32 index = THREAD; index < degree; index += THREADS) {
        double sum = fma(first[index], over_first, second[index] * over_second);
        double fraction = sum - (sum + ROUNDER - ROUNDER);
        tile[banked(transposed(index))] = reduce(field, fma(fraction, base, ROUNDER) - ROUNDER);
    }
    BARRIER();
    for (u32 from = 0; from < pass.end; from += 3) {
        for (u32 thread = THREAD; thread < degree / 8; thread += THREADS) {
            forward_round(tile, pass, from, thread, field, twiddles);
        }
        BARRIER();
    }
    for (u32 index = THREAD; index < degree; index += THREADS) digits[index] = reduce(field, tile[banked(index)]);
}

// Adds the external product to a limb of the pair, and makes that limb's share for the next step.
KERNEL(rotation_product) {
    ARGUMENTS;
    SHARED double tile[ROTATION_DEGREE];
    const Pass pass = whole_limb((u32)header[0]);
    const u32 degree = 1u << pass.end, part = group / 2, prime = group % 2;
    const Field field = field_at(header + 2 + 4 * prime);
    const double factor = REAL(header[5 + 4 * prime]);
    GLOBAL const double *twiddles = AT(double, header[4 + 4 * prime]);
    GLOBAL const u64 *key = header + 10 + 12 * prime + 6 * part;
    GLOBAL double *limb = AT(double, record[group]), *share = AT(double, record[4 + group]);

    for (u32 index = THREAD; index < degree; index += THREADS) {
        Total total = total_of(limb[index]);
        UNROLLED for (u32 term = 0; term < 6; term++) {
            GLOBAL const u64 *words = record + 12 + term / 2 * 3;
            double power = AT(double, words[prime])[(index + (u32)words[2]) & (degree - 1)];
            double digit = AT(double, record[8 + term % 2 * 2 + prime])[index];
            total = plus_product(total, reduce(field, multiply(field, digit, power)), AT(double, key[term])[index]);
        }
        limb[index] = tile[banked(index)] = reduced(field, total);
    }
    BARRIER();
    for (u32 done = 0; done < pass.end; done += 3) {
        for (u32 thread = THREAD; thread < degree / 8; thread += THREADS) {
            inverse_round(tile, pass, pass.end - done, thread, field, twiddles);
        }
        BARRIER();
    }
    for (u32 index = THREAD; index < degree; index += THREADS) {
        share[index] = reduce(field, multiply(field, tile[banked(transposed(index))], factor));
    }
}
