//! A folder or repository of several quants: which of them fit.

use ggufkit_exec::internal::render::{grouped, mib};
use ggufkit_exec::job::report::{Choice, NamedFit};

use super::report::approximations;
use crate::output::{Report, Table, escape};

impl Report for Choice {
    fn text(&self) -> String {
        let titles = ["File", ">Weights", ">KV cache", ">Compute", ">Context", "Fits", ">Largest context", "Or with"];
        let mut table = Table::new(&titles);
        let mut reasons = Vec::new();
        for NamedFit { name, fit, .. } in &self.models {
            let sizes = [fit.weights_bytes, fit.kv_bytes, fit.compute_bytes].map(mib);
            let verdict = [grouped(fit.context), if fit.fits { "yes" } else { "no" }.into(), grouped(fit.max_context)];
            let remedy = fit.remedies.first().map(|remedy| remedy.flags.flags.clone());
            table.row([name.clone()].into_iter().chain(sizes).chain(verdict).chain(remedy));
            reasons.extend(fit.approximations.iter().cloned());
        }
        reasons.sort();
        reasons.dedup();
        let verdict = match self.models.iter().rfind(|entry| entry.fit.fits) {
            Some(largest) => format!("The largest that fits is {}.", escape(&largest.name)),
            None => "None fits with these flags.".into(),
        };
        let skipped = self.skipped.iter().map(|it| format!("Skipped {}: {}\n", escape(&it.name), escape(&it.reason)));
        format!("{table}\n{verdict}\n{}{}", skipped.collect::<String>(), approximations(&reasons))
    }
}
