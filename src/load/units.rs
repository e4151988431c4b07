//! Measurements as people read them.

/// Three significant digits, as the histograms hold.
pub fn time(micros: u64) -> String {
    let (value, unit) = match micros {
        ..1000 => return format!("{micros} µs"),
        1000..999_500 => (micros as f64 / 1e3, "ms"),
        _ => (micros as f64 / 1e6, "s"),
    };
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {unit}")
}

pub fn seconds(seconds: f64) -> String {
    time((seconds * 1e6) as u64)
}

pub fn megabytes(bytes_per_second: u64) -> String {
    let decimals = if bytes_per_second < 1_000_000 { 3 } else { 1 };
    format!("{:.decimals$} MB/s", bytes_per_second as f64 / 1e6)
}

/// Rounded, with its thousands apart.
pub fn whole(number: f64) -> String {
    indicatif::HumanCount(number.round() as u64).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_keep_three_digits_across_units() {
        let times = [0, 999, 1000, 9996, 123_456, 999_700, 61_000_000].map(time);
        assert_eq!(times, ["0 µs", "999 µs", "1.00 ms", "10.0 ms", "123 ms", "1.00 s", "61.0 s"]);
    }
}
