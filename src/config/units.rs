//! Sizes and CPU lists as people write them, in settings and on the command line.

/// The most CPUs a Linux kernel can be built for.
const CPUS_MAX: usize = 8192;

/// Reads `100`, `4k`, `1.5MiB` or `2GB` as bytes, in any letter case.
///
/// `KB`, `MB`, `GB` and `TB` are powers of 1000; `KiB`, a bare `k` and their like are powers of 1024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let malformed = || "expected a size such as 100, 4k, 1.5MiB or 2GB".to_owned();
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit_bytes: u128 = match unit.trim_start().to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "k" | "ki" | "kib" => 1 << 10,
        "m" | "mi" | "mib" => 1 << 20,
        "g" | "gi" | "gib" => 1 << 30,
        "t" | "ti" | "tib" => 1 << 40,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "tb" => 1_000_000_000_000,
        _ => return Err(malformed()),
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    // Without a unit, 1.024 is more likely a thousands separator than a fraction of a byte.
    if unit_bytes == 1 && !fraction.is_empty() {
        return Err(malformed());
    }
    let digits: u128 = format!("{whole}{fraction}").parse().map_err(|_| malformed())?;
    let scale = u32::try_from(fraction.len()).ok().and_then(|places| 10u128.checked_pow(places));
    let scale = scale.ok_or_else(malformed)?;
    let bytes = digits.checked_mul(unit_bytes).and_then(|scaled| u64::try_from(scaled / scale).ok());
    bytes.ok_or_else(|| "the size is too large".to_owned())
}

/// `bytes` in the largest binary unit that divides it.
pub(super) fn format_size(bytes: i64) -> String {
    [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")]
        .iter()
        .find(|(shift, _)| bytes != 0 && bytes.trailing_zeros() >= *shift)
        .map_or_else(|| bytes.to_string(), |(shift, unit)| format!("{}{unit}", bytes >> shift))
}

/// Reads a list such as `0-3,8`, keeping its order. It is never empty and has no CPU twice.
pub fn parse_cpu_list(text: &str) -> Result<Vec<usize>, String> {
    let number = |text: &str| match text.trim().parse() {
        Ok(cpu) if cpu < CPUS_MAX => Ok(cpu),
        Ok(_) => Err(format!("CPU numbers end at {}", CPUS_MAX - 1)),
        Err(_) => Err("expected CPU numbers and ranges such as 0-3,8".to_owned()),
    };
    let mut cpus = Vec::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last) = (number(first)?, number(last)?);
        if first > last {
            return Err(format!("the range {first}-{last} runs backwards"));
        }
        if let Some(cpu) = cpus.iter().find(|cpu| (first..=last).contains(*cpu)) {
            return Err(format!("CPU {cpu} is listed twice"));
        }
        cpus.extend(first..=last);
    }
    Ok(cpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_and_decimal_units() {
        let cases =
            [("100", 100), ("4k", 4096), (" 1 kib ", 1024), ("1.5MiB", 3 << 19), ("2GB", 2_000_000_000)];
        for (text, bytes) in cases {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        assert_eq!(parse_size("18446744073709551615"), Ok(u64::MAX));
    }

    #[test]
    fn doubtful_sizes_are_refused() {
        for text in ["", "k", ".k", "-1", "1.024", "1,5MiB", "1.2.3k", "1e6", "5 parsecs", "16777216TiB"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn cpu_lists_keep_their_order() {
        assert_eq!(parse_cpu_list("8, 0-3"), Ok(vec![8, 0, 1, 2, 3]));
    }

    #[test]
    fn doubtful_cpu_lists_are_refused() {
        for text in ["", "1,", "-1", "3-1", "0-2,1", "all", "0-99999999999"] {
            assert!(parse_cpu_list(text).is_err(), "{text}");
        }
    }
}
