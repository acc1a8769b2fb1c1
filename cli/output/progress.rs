//! Progress bars with rate and time left. They show only on a terminal, and vanish when dropped.

use std::fmt::Write;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use indicatif::{
    HumanDuration, MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressState, ProgressStyle,
};

use super::escape;

static BARS: LazyLock<MultiProgress> = LazyLock::new(|| {
    MultiProgress::with_draw_target(if is_wanted() {
        ProgressDrawTarget::stderr()
    } else {
        ProgressDrawTarget::hidden()
    })
});

fn is_wanted() -> bool {
    !super::is_quiet() && !super::has_events()
}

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

/// A bar for `total` steps that mean nothing to a user, and so shows only their share.
pub fn share(label: &str, total: u64) -> ProgressBar {
    let left = |state: &ProgressState, out: &mut dyn Write| {
        let _ = out.write_str(&time_left(state.elapsed(), state.fraction().into()));
    };
    bar(label, total, style("{percent}%").with_key("eta", left))
}

/// A bar that, away from a terminal, is a line now and then for the log.
pub struct Logged {
    bar: ProgressBar,
    last_line: Instant,
}

impl Logged {
    const BETWEEN_LINES: Duration = Duration::from_secs(30);

    pub fn new(bar: ProgressBar) -> Self {
        Self { bar, last_line: Instant::now() }
    }

    pub fn set(&mut self, done: u64, total: u64) {
        if self.bar.length() != Some(total) {
            self.bar.set_length(total);
        }
        self.bar.set_position(done);
        if is_wanted()
            && self.bar.is_hidden()
            && let Some(line) = self.due_line(done, total, Instant::now())
        {
            super::tell("progress", &line);
        }
    }

    fn due_line(&mut self, done: u64, total: u64, now: Instant) -> Option<String> {
        if total == 0 || now - self.last_line < Self::BETWEEN_LINES {
            return None;
        }
        self.last_line = now;
        let share = done as f64 / total as f64;
        Some(format!("{} {:.0}%, {} left", self.bar.prefix(), 100.0 * share, time_left(self.bar.elapsed(), share)))
    }
}

/// By the mean rate, since steps are too few and too uneven for a recent one.
fn time_left(elapsed: Duration, done: f64) -> String {
    let left = Duration::try_from_secs_f64(elapsed.as_secs_f64() * (1.0 - done) / done);
    left.map_or("?".into(), |left| format!("{:#}", HumanDuration(left)))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_gets_a_line_every_half_minute() {
        let bar = ProgressBar::hidden().with_prefix("Writing").with_elapsed(Duration::from_secs(600));
        let mut logged = Logged::new(bar);
        let start = logged.last_line;
        let mut line_at = |seconds, done, total| logged.due_line(done, total, start + Duration::from_secs(seconds));
        assert_eq!(line_at(29, 1, 4), None);
        assert_eq!(line_at(30, 1, 4).unwrap(), "Writing 25%, 30m left");
        assert_eq!(line_at(59, 2, 4), None);
        assert_eq!(line_at(60, 0, 0), None);
        assert_eq!(line_at(60, 0, 4).unwrap(), "Writing 0%, ? left");
    }
}
