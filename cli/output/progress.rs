//! Progress bars with rate and time left. They show only on a terminal, and vanish when dropped.

use std::fmt::Write;
use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressState, ProgressStyle};

use super::escape;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// A bar for `total` bytes.
pub fn bytes(label: &str, total: u64) -> ProgressBar {
    bar(label, total, style("{decimal_bytes}/{decimal_total_bytes}, {decimal_bytes_per_sec}"))
}

/// A bar for `total` of some `unit`, such as `tokens`.
pub fn count(label: &str, total: u64, unit: &'static str) -> ProgressBar {
    let rate = move |state: &ProgressState, out: &mut dyn Write| {
        let _ = write!(out, "{:.1} {unit}/s", state.per_sec());
    };
    bar(label, total, style("{human_pos}/{human_len}, {rate}").with_key("rate", rate))
}

/// Runs `write` with the bars out of its way.
pub fn suspend<T>(write: impl FnOnce() -> T) -> T {
    BARS.suspend(write)
}

fn style(figures: &str) -> ProgressStyle {
    let template = format!("{{prefix}} [{{wide_bar}}] {figures}, {{eta}} left");
    ProgressStyle::with_template(&template).expect("the template is fixed").progress_chars("=> ")
}

fn bar(label: &str, total: u64, style: ProgressStyle) -> ProgressBar {
    let bar = BARS.add(ProgressBar::new(total)).with_style(style).with_finish(ProgressFinish::AndClear);
    bar.set_prefix(escape(label));
    bar
}
