//! The search for primes that suit a ring.

/// Hands out distinct primes that are 1 modulo `2N`, which a negacyclic NTT of degree `N` needs.
pub(crate) struct PrimeSearch {
    step: u64,
    taken: Vec<u64>,
}

impl PrimeSearch {
    pub fn new(log_degree: u32) -> Self {
        Self { step: 2 << log_degree, taken: Vec::new() }
    }

    /// The largest such prime under `bound` that is not taken yet, if there is one above half of `bound`.
    pub fn below(&mut self, bound: u64) -> Option<u64> {
        let candidates =
            (1..=bound.checked_sub(2)? / self.step).rev().map(|multiple| multiple * self.step + 1);
        let prime = candidates
            .take_while(|&candidate| candidate > bound / 2)
            .find(|&candidate| !self.taken.contains(&candidate) && is_prime(candidate))?;
        self.taken.push(prime);
        Some(prime)
    }

    /// One prime of each size, in bits.
    pub fn of_sizes(&mut self, sizes: &[u32]) -> Option<Vec<u64>> {
        sizes.iter().map(|bits| self.below(1 << bits)).collect()
    }
}

/// Miller-Rabin for odd `n > 23`. These bases make it exact below 2^61.
fn is_prime(n: u64) -> bool {
    let multiply = |a: u64, b: u64| (u128::from(a) * u128::from(b) % u128::from(n)) as u64;
    let twos = (n - 1).trailing_zeros();
    let odd = (n - 1) >> twos;
    [2, 3, 5, 7, 11, 13, 17, 19, 23].into_iter().all(|base| {
        let power = (0..=odd.ilog2())
            .rev()
            .fold(1, |x, bit| multiply(multiply(x, x), if odd >> bit & 1 == 1 { base } else { 1 }));
        let squares = std::iter::successors(Some(power), |&x| Some(multiply(x, x)));
        power == 1 || squares.take(twos as usize).any(|x| x == n - 1)
    })
}
