//! Sizes and counts as people write them. `K`, `M` and `G` are decimal, as in llama.cpp.

pub use ggufkit_exec::internal::render::size::{human, human_count};

/// Reads a size in bytes, such as `4096`, `500M`, `2 GB` or `1.5GiB`.
pub fn parse(text: &str) -> Result<u64, String> {
    let invalid = || "expected a size such as 4096, 500M, 2G or 1.5GiB".to_string();
    let text = text.trim().to_ascii_uppercase();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = unit.trim_start();
    let unit = unit.strip_suffix('B').unwrap_or(unit);
    let (prefix, base) = unit.strip_suffix('I').filter(|rest| !rest.is_empty()).map_or((unit, 1000), |p| (p, 1024));
    let power = ["", "K", "M", "G", "T"].iter().position(|&known| known == prefix).ok_or_else(invalid)?;
    // Integer arithmetic, because 4.35 × 10^9 in floating point is a byte short.
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u64 = format!("{whole}{fraction}").parse().map_err(|_| invalid())?;
    let divisor = 10u128.checked_pow(fraction.len() as u32).ok_or_else(invalid)?;
    match u64::try_from(u128::from(digits) * u128::pow(base, power as u32) / divisor) {
        Ok(0) => Err("the size must be at least one byte".into()),
        Ok(bytes) => Ok(bytes),
        Err(_) => Err("the size is too large".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_exactly() {
        let sizes = ["4096", "500M", "2 gb", "4.35G", "1.5GiB", ".5KiB"].map(|text| parse(text).unwrap());
        assert_eq!(sizes, [4096, 500_000_000, 2_000_000_000, 4_350_000_000, 3 << 29, 512]);
        for text in ["", "M", "0", "0.1", "-1G", "1e3", "1.2.3", "5X", "1iB", "1,5G", "99999999999T"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
