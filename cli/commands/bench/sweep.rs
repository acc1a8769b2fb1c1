//! Lists and ranges of numbers: `1,2,4`, `1-8`, `0-512+128`, `32-512*2`.

use std::str::FromStr;

use crate::output::usage;

/// The most values in a sweep, and the most tests in a run.
pub const MAX_VALUES: usize = 10_000;

pub fn check_test_count(count: usize) -> anyhow::Result<()> {
    anyhow::ensure!(count <= MAX_VALUES, usage!("the sweeps make more than {MAX_VALUES} tests"));
    Ok(())
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sweep(Vec<usize>);

impl Sweep {
    /// The values of every use of a flag.
    pub fn values(uses: &[Self]) -> impl Iterator<Item = usize> {
        uses.iter().flat_map(|sweep| sweep.0.iter().copied())
    }
}

fn number(text: &str) -> Result<usize, String> {
    text.trim().parse::<u32>().map(|number| number as usize).map_err(|_| format!("{text:?} is not a whole number"))
}

impl FromStr for Sweep {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut values = Vec::new();
        for item in text.split(',') {
            let (range, step) = item.split_at(item.find(['+', '*']).unwrap_or(item.len()));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let first = number(first)?;
            let last = number(last)?;
            let amount = if step.is_empty() { 1 } else { number(&step[1..])? };
            let next = |value: usize| if step.starts_with('*') { value.saturating_mul(amount) } else { value + amount };
            if next(first) <= first || last < first {
                return Err(format!("the range {item} does not rise"));
            }
            let range = std::iter::successors(Some(first), |&value| Some(next(value)));
            values.extend(range.take_while(|&value| value <= last).take(MAX_VALUES + 1));
            if values.len() > MAX_VALUES {
                return Err(format!("a sweep has at most {MAX_VALUES} values"));
            }
        }
        Ok(Self(values))
    }
}

/// Reads `PP,TG`.
pub fn pair(text: &str) -> Result<(usize, usize), String> {
    let (prompt, generation) = text.split_once(',').ok_or("expected two numbers, such as 512,128")?;
    Ok((number(prompt)?, number(generation)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_ranges_expand() {
        assert_eq!("7,1-3,0-10+5,2-20*3".parse(), Ok(Sweep(vec![7, 1, 2, 3, 0, 5, 10, 2, 6, 18])));
        assert!("1-10000".parse::<Sweep>().is_ok());
        for bad in ["", "a", "-1", "3-1", "0-8*2", "1-8+0", "1-10001", "1-4000000000"] {
            assert!(bad.parse::<Sweep>().is_err(), "{bad}");
        }
    }
}
