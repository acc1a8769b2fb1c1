//! Where llama.cpp splits text otherwise than the pattern that it takes its rule from.

use ggufkit_gguf::internal::Scheme;
use serde_json::Value as Json;

/// A change to the `Split` steps of a tokenizer.json that makes them cut as llama.cpp does.
struct Departure {
    /// The first name of each rule that departs so.
    rules: &'static [&'static str],
    /// Part of a pattern, and what takes its place.
    published: &'static str,
    run: &'static str,
    /// The step's new `behavior`, if that changes too.
    behavior: Option<&'static str>,
}

const fn departure(rules: &'static [&'static str], published: &'static str, run: &'static str) -> Departure {
    Departure { rules, published, run, behavior: None }
}

const DEPARTURES: &[Departure] = &[
    // `~` is no symbol.
    departure(&["deepseek-v3"], r"[\p{P}\p{S}]", r"[\p{P}\p{S}&&[^~]]"),
    departure(&["deepseek-v3"], r"\p{L}\p{P}\p{S}]", r"\p{L}\p{P}[\p{S}&&[^~]]]"),
    // No range holds whitespace.
    departure(&["deepseek-llm"], "\u{3000}-。", "、。"),
    departure(&["deepseek-llm", "deepseek-coder"], "\u{d7ff}]", "\u{d7ff}&&\\S]"),
    // Case makes no cut.
    departure(&["kimi-k2"], r"\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}", r"\p{L}"),
    departure(&["kimi-k2"], r"\p{Ll}\p{Lm}\p{Lo}\p{M}", r"\p{L}"),
    departure(&["tiny_aya"], r"\p{Lu}\p{Lt}\p{Lm}\p{Lo}", r"\p{L}"),
    departure(&["tiny_aya"], r"\p{Ll}\p{Lm}\p{Lo}", r"\p{L}"),
    // Any run of digits is grouped, and nothing is cut before it.
    Departure {
        behavior: Some("MergedWithPrevious"),
        ..departure(&["tiny_aya"], r"\d{1,3}(?=(?:\d{3})*\b)", r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))")
    },
    // Line feeds stand apart from what follows, and from carriage returns.
    Departure { behavior: Some("Isolated"), ..departure(&["laguna"], r"(?:\r?\n)+(?!\r?\n)", r"\n+") },
];

/// Makes one step of a `pre_tokenizer` depart as `scheme` does, and says whether it changed.
pub fn depart(step: &mut Json, scheme: &Scheme) -> bool {
    // Numbers stay whole. DeepSeek's own vocabulary has no merge of digits for which that matters.
    if scheme.names[0] == "deepseek-llm" && step["individual_digits"] == true {
        step["individual_digits"] = false.into();
        return true;
    }
    let mut changed = false;
    for departure in DEPARTURES.iter().filter(|departure| departure.rules.contains(&scheme.names[0])) {
        let pattern = step["pattern"]["Regex"].as_str().unwrap_or_default();
        if !pattern.contains(departure.published) {
            continue;
        }
        step["pattern"]["Regex"] = pattern.replace(departure.published, departure.run).into();
        if let Some(behavior) = departure.behavior {
            step["behavior"] = behavior.into();
        }
        changed = true;
    }
    changed
}
