//! `perplexity --kl-divergence`: a model beside a logits file, in llama-perplexity's layout.

use anyhow::Result;
use ggufkit_exec::{Comparison, Estimate, LogitsFile, Model};
use serde::Serialize;

use crate::corpus::{CorpusArgs, CorpusSummary};
use crate::output::{Report, escape};

const CHUNK_TITLES: &str = "chunk             PPL               ln(PPL(Q)/PPL(base))          KL Divergence              \
    Δp RMS            Same top p";

/// The percentiles that llama-perplexity prints.
const KLD_PERCENTILES: [f64; 11] = [100.0, 99.9, 99.0, 95.0, 90.0, 50.0, 10.0, 5.0, 1.0, 0.1, 0.0];
const DELTA_PERCENTILES: [f64; 13] = [100.0, 99.9, 99.0, 95.0, 90.0, 75.0, 50.0, 25.0, 10.0, 5.0, 1.0, 0.1, 0.0];

/// The figures that are also given after each chunk. Probabilities run from 0 to 1.
#[derive(Serialize)]
struct Means {
    ppl: f64,
    ppl_error: f64,
    ln_ppl_ratio: f64,
    ln_ppl_ratio_error: f64,
    kld_mean: f64,
    kld_error: f64,
    delta_p_rms: f64,
    delta_p_rms_error: f64,
    same_top: f64,
    same_top_error: f64,
}

#[derive(Serialize)]
struct Percentile {
    percent: f64,
    value: f64,
}

#[derive(Serialize)]
pub struct Divergence {
    model: String,
    #[serde(flatten)]
    means: Means,
    ppl_base: f64,
    ppl_base_error: f64,
    ppl_correlation: f64,
    ppl_ratio: f64,
    ppl_ratio_error: f64,
    ppl_difference: f64,
    ppl_difference_error: f64,
    kld_percentiles: Vec<Percentile>,
    delta_p_mean: f64,
    delta_p_error: f64,
    delta_p_percentiles: Vec<Percentile>,
    running: Vec<Means>,
    #[serde(flatten)]
    corpus: CorpusSummary,
    backend: &'static str,
}

impl Means {
    fn of(result: &Comparison) -> Self {
        let Estimate { value: ppl, error: ppl_error } = result.perplexity();
        let Estimate { value: ln_ppl_ratio, error: ln_ppl_ratio_error } = result.log_perplexity_ratio();
        let Estimate { value: kld_mean, error: kld_error } = result.divergence();
        let Estimate { value: delta_p_rms, error: delta_p_rms_error } = result.rms_probability_change();
        let Estimate { value: same_top, error: same_top_error } = result.same_top();
        Self {
            ppl,
            ppl_error,
            ln_ppl_ratio,
            ln_ppl_ratio_error,
            kld_mean,
            kld_error,
            delta_p_rms,
            delta_p_rms_error,
            same_top,
            same_top_error,
        }
    }

    fn line(&self, chunk: usize) -> String {
        let cells = [
            format!("{chunk:4}"),
            format!("{:9.4} ± {:9.4}", self.ppl, self.ppl_error),
            format!("{:10.5} ± {:10.5}", self.ln_ppl_ratio, self.ln_ppl_ratio_error),
            format!("{:10.5} ± {:10.5}", self.kld_mean, self.kld_error),
            format!("{:6.3} ± {:6.3} %", 100.0 * self.delta_p_rms, 100.0 * self.delta_p_rms_error),
            format!("{:6.3} ± {:6.3} %", 100.0 * self.same_top, 100.0 * self.same_top_error),
        ];
        cells.join("    ")
    }
}

impl Percentile {
    fn list<const N: usize>(percents: [f64; N], values: impl Fn([f64; N]) -> [f64; N]) -> Vec<Self> {
        let values = values(percents.map(|percent| percent / 100.0));
        percents.into_iter().zip(values).map(|(percent, value)| Self { percent, value }).collect()
    }

    fn label(&self) -> String {
        match self.percent {
            100.0 => "Maximum".into(),
            50.0 => "Median ".into(),
            0.0 => "Minimum".into(),
            percent => format!("{percent:4.1}%  "),
        }
    }
}

impl Divergence {
    /// Runs `model`, called `name`, on the tokens of `reference`.
    pub fn measure(name: String, model: &Model, mut reference: LogitsFile, flags: &CorpusArgs) -> Result<Self> {
        reference.check_vocabulary(model)?;
        let (bos, corpus) = flags.match_reference(model, &reference)?;
        let (bar, mut running) = (corpus.progress("Comparing"), Vec::new());
        let result = reference.compare(model, bos, corpus.chunks, |so_far| {
            running.push(Means::of(so_far));
            bar.inc(corpus.context as u64);
        })?;
        let (base, ratio) = (result.reference_perplexity(), result.perplexity_ratio());
        let (difference, change) = (result.perplexity_difference(), result.probability_change());
        Ok(Self {
            model: name,
            means: Means::of(&result),
            ppl_base: base.value,
            ppl_base_error: base.error,
            ppl_correlation: result.loss_correlation(),
            ppl_ratio: ratio.value,
            ppl_ratio_error: ratio.error,
            ppl_difference: difference.value,
            ppl_difference_error: difference.error,
            kld_percentiles: Percentile::list(KLD_PERCENTILES, |at| result.divergence_percentiles(at)),
            delta_p_mean: change.value,
            delta_p_error: change.error,
            delta_p_percentiles: Percentile::list(DELTA_PERCENTILES, |at| result.probability_change_percentiles(at)),
            running,
            corpus,
            backend: model.backend(),
        })
    }
}

impl Report for Divergence {
    fn text(&self) -> String {
        let plain = |label: &str, value: f64, error: f64| format!("{label}: {value:10.6} ± {error:10.6}");
        let percent =
            |label: &str, value: f64, error: f64| format!("{label}: {:6.3} ± {:5.3} %", 100.0 * value, 100.0 * error);
        let means = &self.means;
        let mut lines = vec![format!("Text: {}\n", escape(&self.corpus.to_string())), CHUNK_TITLES.into()];
        lines.extend((1..).zip(&self.running).map(|(chunk, means)| means.line(chunk)));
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
        lines.extend(self.kld_percentiles.iter().map(|at| format!("{} KLD: {:10.6}", at.label(), at.value)));
        lines.push("\n====== Token probability statistics ======".into());
        lines.push(percent("Mean    Δp", self.delta_p_mean, self.delta_p_error));
        lines.extend(self.delta_p_percentiles.iter().map(|at| format!("{} Δp: {:6.3}%", at.label(), 100.0 * at.value)));
        lines.push(percent("RMS Δp    ", means.delta_p_rms, means.delta_p_rms_error));
        lines.push(percent("Same top p", means.same_top, means.same_top_error));
        lines.join("\n") + "\n"
    }
}
