//! One option from each list, with the least total cost within a total size.

/// Sizes are counted in this many units for each list, so rounding them up wastes 0.2% on average.
const UNITS_PER_LIST: u64 = 256;
const MOST_UNITS: u64 = 1 << 16;

/// Each list holds sizes and costs, smallest size first. `room` is what may be spent beyond the
/// first options.
pub(super) fn choose(lists: &[Vec<(u64, f64)>], mut room: u64) -> Vec<usize> {
    let unit = room.div_ceil((UNITS_PER_LIST * lists.len() as u64).clamp(1, MOST_UNITS)).max(1);
    let units = |list: &[(u64, f64)], option: usize| (list[option].0 - list[0].0).div_ceil(unit) as usize;
    let mut left = (room / unit) as usize;
    // For each number of units, the least cost of the lists so far, and what each list gave to it.
    let mut least = vec![0.0; left + 1];
    let mut picks = Vec::new();
    for list in lists {
        let mut next = vec![f64::INFINITY; least.len()];
        let mut picked = vec![0u8; least.len()];
        for (option, (_, cost)) in list.iter().enumerate() {
            for ((next, picked), before) in next.iter_mut().zip(&mut picked).skip(units(list, option)).zip(&least) {
                if before + cost < *next {
                    (*next, *picked) = (before + cost, option as u8);
                }
            }
        }
        least = next;
        picks.push(picked);
    }
    let mut choices = vec![0; lists.len()];
    for ((list, picked), choice) in lists.iter().zip(picks).zip(&mut choices).rev() {
        *choice = picked[left].into();
        (left, room) = (left - units(list, *choice), room - (list[*choice].0 - list[0].0));
    }

    // What the rounding left over goes to the steps that gain most for their size.
    loop {
        let steps = lists.iter().zip(&choices).enumerate().flat_map(|(index, (list, &now))| {
            let step = move |to: usize| (index, to, list[to].0 - list[now].0, list[now].1 - list[to].1);
            (now + 1..list.len()).map(step)
        });
        let worth = |&(_, _, bytes, gain): &(usize, usize, u64, f64)| gain / bytes.max(1) as f64;
        let possible = steps.filter(|&(_, _, bytes, gain)| bytes <= room && gain > 0.0);
        let Some((index, to, bytes, _)) = possible.max_by(|a, b| worth(a).total_cmp(&worth(b))) else { return choices };
        (choices[index], room) = (to, room - bytes);
    }
}
