//! What a conversion tells before its work. Many outputs take about as many lines as one.

use super::report::{Conversion, ConvertedOutput, Coverage};
use crate::job::Note;
use crate::job::watch::Watch;

fn preset_name(output: &ConvertedOutput) -> &'static str {
    output.preset.unwrap_or("COPY")
}

impl Conversion {
    /// Tells of the importance matrix, and of all that may surprise.
    pub(super) fn announce(&self, watch: &Watch) {
        let coverage = self.distinct(|output| output.imatrix.iter().map(Coverage::summary).collect());
        let note = if coverage.len() > 1 { Note::Particular } else { Note::Coverage };
        coverage.into_iter().for_each(|summary| watch.note(note(summary)));

        let fallen_back: Vec<_> = self.outputs.iter().filter(|output| !output.fallbacks().is_empty()).collect();
        let mut summed_up = Vec::new();
        if fallen_back.len() > 1 {
            let presets: Vec<_> = fallen_back.iter().map(|output| preset_name(output)).collect();
            watch.note(Note::Output(format!(
                "{} are larger than their names suggest, since some rows of this model do not divide into their blocks",
                presets.join(", ")
            )));
            self.distinct(ConvertedOutput::fallbacks).into_iter().for_each(|it| watch.note(Note::Particular(it)));
            summed_up.extend(fallen_back.iter().flat_map(|output| output.fallbacks()));
        }
        let others =
            self.distinct(|output| output.warnings.iter().filter(|it| !summed_up.contains(it)).cloned().collect());
        others.into_iter().for_each(|warning| watch.note(Note::Output(warning)));
    }

    /// The outputs' `messages`, each once. Unless all outputs have it, it names the presets of those that do.
    fn distinct(&self, messages: impl Fn(&ConvertedOutput) -> Vec<String>) -> Vec<String> {
        let mut grouped: Vec<(String, Vec<&str>)> = Vec::new();
        for output in &self.outputs {
            for message in messages(output) {
                match grouped.iter_mut().find(|(known, _)| *known == message) {
                    Some((_, presets)) => presets.push(preset_name(output)),
                    None => grouped.push((message, vec![preset_name(output)])),
                }
            }
        }
        let word = |(message, presets): (String, Vec<&str>)| {
            if presets.len() >= self.outputs.len() { message } else { format!("{}: {message}", presets.join(", ")) }
        };
        grouped.into_iter().map(word).collect()
    }
}
