//! Every pre-tokenizer that llama.cpp knows, against llama-tokenize.

use std::collections::BTreeSet;

use ggufkit_exec::{EncodeOptions, Tokenizer};
use ggufkit_gguf::internal::alphabet;
use ggufkit_gguf::{Array, MemoryModel, Sharding, keys};

use crate::models::scratch;
use crate::tools::{json, llama};

/// The names that llama-tokenize has accepted, with how each spells its tokens.
const OBSERVED: &str = include_str!("../tokenizers/splits.json");
const CONTROLS: [&str; 3] = ["<b>", "<cut>", "<mask>"];
/// What short texts are made of: a character or two of each class that some rule tells apart.
#[rustfmt::skip]
const PARTS: &[&str] = &[
    " ", " ", " ", "  ", "\t", "\n", "\n", "\r", "\u{b}", "\u{85}", "\u{a0}", "\u{2003}", "\u{3000}",
    "\u{200b}", "\u{1}", "\u{93f}", "\u{301}",
    "a", "b", "A", "Z", "'s", "'T", "'Re", "'ll", "'", "é", "É", "ǅ", "ª", "ſ", "я", "ب", "ह", "ก",
    "1", "1", "23", "456", "²", "٣", "Ⅷ", "!", ".", "/", "(", "|", "~", "`", "$", "+", "_", "\\", "…", "“", "，", "。",
    "€", "🙂", "世", "々", "〇", "𠀀", "\u{f900}", "\u{fa6e}", "\u{e000}", "か", "ｶ", "한", "ㄱ", "ㄅ", "▁",
];
/// The most characters in a token. Shorter words become one token, so that every cut in them shows.
const LONGEST: usize = 6;

#[derive(serde::Deserialize)]
struct Rule {
    names: Vec<String>,
    in_characters: bool,
}

fn texts() -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut short = || (0..4).map(|_| PARTS[random.usize(..PARTS.len())]).collect::<String>();
    let mut texts: Vec<String> = (0..1200).map(|_| short()).collect();
    texts.extend((1..12).map(|digits| format!("x {}y", &"12345678901"[..digits])));
    texts.extend([7, 8, 9, 530].map(|spaces| format!("a{0}b{0}", " ".repeat(spaces))));
    texts.extend(["<sentinel:12>IMGIMGABZ", "a b c  d", "qqq", "a\n\n\n\n\n\n\nb", "a \t<mask> b"].map(String::from));
    texts
}

/// A vocabulary in which any two neighbouring parts of `texts` merge, up to [`LONGEST`] characters.
fn vocabulary(texts: &[String], spell: fn(char) -> String) -> MemoryModel {
    let mut singles = BTreeSet::new();
    let mut within_characters = BTreeSet::new();
    let mut between_characters = BTreeSet::new();
    for text in texts {
        let parts: Vec<String> = text.chars().map(spell).collect();
        for (start, part) in parts.iter().enumerate() {
            for (at, letter) in part.char_indices() {
                singles.insert(letter.to_string());
                within_characters.extend((at > 0).then(|| format!("{} {letter}", &part[..at])));
            }
            for end in start + 2..=parts.len().min(start + LONGEST) {
                let merge = |cut: usize| format!("{} {}", parts[start..cut].concat(), parts[cut..end].concat());
                between_characters.extend((start + 1..end).map(merge));
            }
        }
    }
    // These tokens are left without merges, and a character without its token, to show what happens then.
    between_characters.retain(|merge| !merge.contains('q'));
    singles.extend(["qqq".to_owned(), "\n".repeat(7)]);
    singles.remove("🙂");
    singles.extend((0..=255).map(|byte| format!("<0x{byte:02X}>")));

    let merges: Vec<String> = within_characters.into_iter().chain(between_characters).collect();
    singles.extend(merges.iter().map(|merge| merge.replace(' ', "")));
    let ordinary = singles.iter().map(String::as_str).filter(|token| !CONTROLS.contains(token));
    let tokens: Vec<&str> = CONTROLS.into_iter().chain(ordinary).collect();
    let types: Vec<i32> = (0..tokens.len()).map(|id| if id < CONTROLS.len() { 3 } else { 1 }).collect();

    let mut model = MemoryModel::default();
    model.metadata.set(keys::ARCHITECTURE, "llama");
    model.metadata.set(keys::TOKENIZER_MODEL, "gpt2");
    model.metadata.set(keys::TOKENS, Array::of_strings(tokens));
    model.metadata.set(keys::TOKEN_TYPES, Array::from(&types[..]));
    model.metadata.set(keys::MERGES, Array::of_strings(merges));
    model.metadata.set(keys::token_id("bos"), 0u32);
    model
}

#[test]
fn every_pretokenizer_gives_the_ids_of_llama_tokenize() {
    let texts = texts();
    let text = texts.join("<cut>");
    let folder = scratch();
    let text_path = folder.path().join("text");
    std::fs::write(&text_path, &text).unwrap();
    let compare = |model: &MemoryModel, name: &str| {
        let path = folder.path().join(format!("{name}.gguf"));
        model.save(&path, &Sharding::default()).unwrap();
        let mut command = llama("tokenize --ids --log-disable --no-escape -m");
        // Finding a GPU would take longer than all the rest.
        command.env("GGML_DISABLE_VULKAN", "1");
        let theirs: Vec<u32> = json(command.arg(&path).arg("-f").arg(&text_path));
        let tokenizer = Tokenizer::from_metadata(&model.metadata).unwrap();
        let ours = tokenizer.encode(text.as_bytes(), EncodeOptions { add_special: true, parse_special: true }).unwrap();
        let is_cut = |&id: &u32| id == 1;
        for ((ours, theirs), text) in ours.split(is_cut).zip(theirs.split(is_cut)).zip(&texts) {
            assert_eq!(ours, theirs, "{name} on {text:?}");
        }
        assert!(ours == theirs && ours.len() > 2 * texts.len(), "{name}");
    };

    let mut in_bytes = vocabulary(&texts, |character| character.to_string().bytes().map(alphabet::letter).collect());
    let mut in_characters = vocabulary(&texts, |character| character.to_string().replace(' ', "▁"));
    for rule in serde_json::from_str::<Vec<Rule>>(OBSERVED).unwrap() {
        let model = if rule.in_characters { &mut in_characters } else { &mut in_bytes };
        for name in rule.names {
            model.metadata.set(keys::TOKENIZER_PRE, name.as_str());
            compare(model, &name);
        }
    }
    // This kind of tokenizer ignores both the name and the key for BOS.
    in_characters.metadata.set(keys::TOKENIZER_MODEL, "gemma4");
    in_characters.metadata.set(keys::TOKENIZER_PRE, "default");
    in_characters.metadata.set(keys::ADD_BOS, false);
    compare(&in_characters, "the gemma4 model");
}
