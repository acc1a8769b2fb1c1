//! The text of the answer for one model.

use ggufkit_exec::internal::render::{grouped, mib};
use ggufkit_exec::job::report::ModelFit;

use crate::output::{Report, Table, escape};

fn summary(fit: &ModelFit) -> Table {
    let mut table = Table::default();
    table.row(["Model", &format!("{} ({})", fit.model, fit.architecture)]);
    fit.further_files.iter().for_each(|file| table.row(["With", file]));
    let trained = match fit.context.cmp(&fit.trained_context) {
        std::cmp::Ordering::Equal => "the trained context".into(),
        _ => format!("trained for {}", grouped(fit.trained_context)),
    };
    table.row(["Context", &format!("{} ({trained})", grouped(fit.context))]);
    table.row(["Flags", &fit.flags.flags]);
    if fit.state_bytes > 0 {
        table.row(["State", &format!("{} of the KV cache is recurrent, and fixed", mib(fit.state_bytes))]);
    }
    table
}

fn breakdown(fit: &ModelFit) -> Table {
    let titles = ["Device", ">Weights", ">KV cache", ">Compute", ">Total", ">Available", ">Largest buffer"];
    let mut table = Table::new(&titles[..titles.len() - usize::from(fit.devices.len() == 1)]);
    for device in &fit.devices {
        let sizes = [device.weights_bytes, device.kv_bytes, device.compute_bytes, device.total_bytes].map(mib);
        let available = device.available_bytes.map_or("not checked".into(), mib);
        let row = [device.name.clone()].into_iter().chain(sizes).chain([available]);
        table.row(row.chain(device.largest_buffer_bytes.map(mib)));
    }
    table
}

impl Report for ModelFit {
    fn text(&self) -> String {
        let mut text = format!("{}\n{}\n", summary(self), breakdown(self));
        text += &self.explanation.as_ref().map_or("Fits.\n".into(), |cause| format!("Does not fit. {cause}\n"));
        text += &match self.max_context {
            0 => "No context fits with these flags.\n".into(),
            most => format!("Largest context with these flags: {}\n", grouped(most)),
        };
        if !self.remedies.is_empty() {
            let mut table = Table::default();
            self.remedies
                .iter()
                .for_each(|remedy| table.row(["", &remedy.flags.flags, &format!("# {}", remedy.effect)]));
            text += &format!("\nFlags that fit:\n{table}");
        } else if !self.fits {
            text += "No flags make it fit; use a smaller quant or a smaller model.\n";
        }
        text + &approximations(&self.approximations)
    }
}

/// The closing lines of a report.
pub fn approximations(reasons: &[String]) -> String {
    let lines: String = reasons.iter().map(|reason| format!("Approximate: {}\n", escape(reason))).collect();
    if lines.is_empty() { lines } else { format!("\n{lines}") }
}
