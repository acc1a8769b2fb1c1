//! A model beside a logits file, in llama-perplexity's layout.

use ggufkit_exec::job::report::{Divergence, Means, Percentile};

use crate::output::{Report, escape};

const CHUNK_TITLES: &str = "chunk             PPL               ln(PPL(Q)/PPL(base))          KL Divergence              \
    Δp RMS            Same top p";

fn line(means: &Means, chunk: usize) -> String {
    let cells = [
        format!("{chunk:4}"),
        format!("{:9.4} ± {:9.4}", means.ppl, means.ppl_error),
        format!("{:10.5} ± {:10.5}", means.ln_ppl_ratio, means.ln_ppl_ratio_error),
        format!("{:10.5} ± {:10.5}", means.kld_mean, means.kld_error),
        format!("{:6.3} ± {:6.3} %", 100.0 * means.delta_p_rms, 100.0 * means.delta_p_rms_error),
        format!("{:6.3} ± {:6.3} %", 100.0 * means.same_top, 100.0 * means.same_top_error),
    ];
    cells.join("    ")
}

fn label(percentile: &Percentile) -> String {
    match percentile.percent {
        100.0 => "Maximum".into(),
        50.0 => "Median ".into(),
        0.0 => "Minimum".into(),
        percent => format!("{percent:4.1}%  "),
    }
}

impl Report for Divergence {
    fn text(&self) -> String {
        let plain = |label: &str, value: f64, error: f64| format!("{label}: {value:10.6} ± {error:10.6}");
        let percent =
            |label: &str, value: f64, error: f64| format!("{label}: {:6.3} ± {:5.3} %", 100.0 * value, 100.0 * error);
        let means = &self.means;
        let head = format!("Text: {}\n{}", escape(&self.corpus.to_string()), super::cache_line(self.cache));
        let mut lines = vec![head, CHUNK_TITLES.into()];
        lines.extend((1..).zip(&self.running).map(|(chunk, means)| line(means, chunk)));
        lines.extend([
            "\n====== Perplexity statistics ======".into(),
            plain("Mean PPL(Q)                   ", means.ppl, means.ppl_error),
            plain("Mean PPL(base)                ", self.ppl_base, self.ppl_base_error),
            format!("Cor(ln(PPL(Q)), ln(PPL(base))): {:6.2}%", 100.0 * self.ppl_correlation),
            plain("Mean ln(PPL(Q)/PPL(base))     ", means.ln_ppl_ratio, means.ln_ppl_ratio_error),
            plain("Mean PPL(Q)/PPL(base)         ", self.ppl_ratio, self.ppl_ratio_error),
            plain("Mean PPL(Q)-PPL(base)         ", self.ppl_difference, self.ppl_difference_error),
            "\n====== KL divergence statistics ======".into(),
            plain("Mean    KLD", means.kld_mean, means.kld_error),
        ]);
        lines.extend(self.kld_percentiles.iter().map(|at| format!("{} KLD: {:10.6}", label(at), at.value)));
        lines.push("\n====== Token probability statistics ======".into());
        lines.push(percent("Mean    Δp", self.delta_p_mean, self.delta_p_error));
        lines.extend(self.delta_p_percentiles.iter().map(|at| format!("{} Δp: {:6.3}%", label(at), 100.0 * at.value)));
        lines.push(percent("RMS Δp    ", means.delta_p_rms, means.delta_p_rms_error));
        lines.push(percent("Same top p", means.same_top, means.same_top_error));
        lines.join("\n") + "\n"
    }
}
