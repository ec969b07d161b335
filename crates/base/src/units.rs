//! Figures as people read them.

/// With a comma between thousands.
pub fn count(value: impl ToString) -> String {
    let digits = value.to_string();
    let mut grouped = String::new();
    for (index, digit) in digits.char_indices() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

/// A count and its noun.
pub fn plural(value: usize, noun: &str) -> String {
    format!("{} {noun}{}", count(value), if value == 1 { "" } else { "s" })
}

/// To three figures.
pub fn bytes(value: u64) -> String {
    let power = value.max(1 << 10).ilog2() / 10;
    let scaled = value as f64 / (1u64 << (10 * power)) as f64;
    let decimals = usize::from(scaled < 9.995) + usize::from(scaled < 99.95);
    format!("{scaled:.decimals$} {}iB", ["K", "M", "G", "T", "P", "E"][power as usize - 1])
}

/// To two or three figures, which is more than an estimate deserves.
pub fn time(seconds: f64) -> String {
    let (value, unit) = match seconds {
        ..0.1 => (seconds * 1e3, "ms"),
        ..100.0 => (seconds, "s"),
        ..6e3 => (seconds / 60.0, "min"),
        ..1.728e5 => (seconds / 3600.0, "h"),
        _ => (seconds / 86_400.0, "days"),
    };
    if value < 9.95 { format!("{value:.1} {unit}") } else { format!("{} {unit}", count(value.round())) }
}

/// To one decimal.
pub fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_take_a_fitting_unit() {
        assert_eq!([0, 999, 1000, 1_234_567].map(count), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([512, 3 << 29, 700 << 20].map(bytes), ["0.50 KiB", "1.50 GiB", "700 MiB"]);
        let times = [0.02, 9.99, 150.0, 9000.0, 1e8].map(time);
        assert_eq!(times, ["20 ms", "10 s", "2.5 min", "2.5 h", "1,157 days"]);
    }
}
