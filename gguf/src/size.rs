//! Sizes and counts as people read them. `K`, `M` and `G` are decimal, as in llama.cpp.

/// A size to three figures, such as `91.2 MB`.
pub fn human(bytes: u64) -> String {
    scaled(bytes, [" B", " kB", " MB", " GB", " TB"])
}

/// A count to three figures, such as `1.71 B` parameters.
pub fn human_count(count: u64) -> String {
    scaled(count, ["", " K", " M", " B", " T"])
}

/// Such as `1 chunk` or `2 chunks`. `noun` is in the singular.
pub fn counted(count: impl std::fmt::Display, noun: &str) -> String {
    let count = count.to_string();
    match noun {
        _ if count == "1" => format!("1 {noun}"),
        "entry" => format!("{count} entries"),
        _ => format!("{count} {noun}s"),
    }
}

fn scaled(number: u64, units: [&str; 5]) -> String {
    let mut value = number as f64;
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    let decimals = if unit == 0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$}{}", units[unit])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_show_three_figures() {
        let shown = [0, 999, 1000, 91_234_567, 999_600, 9_996_000_000].map(human);
        assert_eq!(shown, ["0 B", "999 B", "1.00 kB", "91.2 MB", "1.00 MB", "10.0 GB"]);
    }
}
