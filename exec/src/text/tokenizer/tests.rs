use ggufkit_gguf::internal::{LATER_NAMES, SCHEMES, alphabet};
use ggufkit_gguf::{Array, Metadata, keys};

use super::pretokenizer::Pretokenizer;
use super::{EncodeOptions, Tokenizer};

const NORMAL: i32 = 1;
const CONTROL: i32 = 3;
const USER: i32 = 4;
const PLAIN: EncodeOptions = EncodeOptions { add_special: false, parse_special: false };
const SPECIAL: EncodeOptions = EncodeOptions { add_special: true, parse_special: true };

/// Ids below 256 are the bytes; then come the results of `merges`, then `extra`.
fn metadata(pre: &str, merges: &[&str], extra: &[(&str, i32)]) -> Metadata {
    let mut tokens: Vec<_> = (0..=255).map(|byte| (alphabet::letter(byte).to_string(), NORMAL)).collect();
    tokens.extend(merges.iter().map(|merge| (merge.replace(' ', ""), NORMAL)));
    tokens.extend(extra.iter().map(|&(text, kind)| (text.to_string(), kind)));
    let (texts, kinds): (Vec<String>, Vec<i32>) = tokens.into_iter().unzip();
    let mut metadata = Metadata::default();
    metadata.set(keys::TOKENIZER_MODEL, "gpt2");
    metadata.set(keys::TOKENIZER_PRE, pre);
    metadata.set(keys::TOKENS, Array::of_strings(texts));
    metadata.set(keys::TOKEN_TYPES, Array::from(&kinds[..]));
    metadata.set(keys::MERGES, Array::of_strings(merges));
    metadata
}

fn tokenizer(pre: &str, merges: &[&str], extra: &[(&str, i32)]) -> Tokenizer {
    Tokenizer::from_metadata(&metadata(pre, merges, extra)).unwrap()
}

fn pieces(tokenizer: &Tokenizer, text: &str, options: EncodeOptions) -> String {
    let ids = tokenizer.encode(text.as_bytes(), options).unwrap();
    ids.iter().map(|&id| String::from_utf8_lossy(tokenizer.spelling(id))).collect::<Vec<_>>().join("·")
}

#[test]
fn the_alphabet_is_gpt2s() {
    assert_eq!([b' ', b'\n', b'a', 0x7f, 0xad, 0xff].map(alphabet::letter), ['Ġ', 'Ċ', 'a', 'ġ', 'Ń', 'ÿ']);
    let tokenizer = tokenizer("gpt-2", &[], &[]);
    (0..=255).for_each(|byte| assert_eq!(tokenizer.piece(byte.into()), [byte]));
}

#[test]
fn merges_go_by_rank_then_from_the_left_and_stay_within_words() {
    let tokenizer = tokenizer("gpt-2", &["b c", "a b", "a a", "a bc", "c Ġ"], &[]);
    assert_eq!(pieces(&tokenizer, "abc aaa abbc c", PLAIN), "abc· ·aa·a· ·ab·bc· ·c");
}

#[test]
fn only_some_schemes_take_a_known_word_whole() {
    let encode = |pre| pieces(&tokenizer(pre, &[], &[("cat", NORMAL)]), "cat", PLAIN);
    assert_eq!([encode("llama-bpe"), encode("tekken"), encode("dbrx")], ["cat", "cat", "c·a·t"]);
}

/// What `tests/tokenizers/splits.py` saw llama-tokenize do under some names.
#[derive(serde::Deserialize)]
struct Observed {
    names: Vec<String>,
    adds_bos: bool,
    whole_words: bool,
    /// Texts, with `·` between their words.
    words: Vec<String>,
}

fn observed() -> Vec<Observed> {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/tokenizers/splits.json");
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

#[test]
fn every_name_cuts_words_as_llama_tokenize_does() {
    for rule in observed() {
        for name in &rule.names {
            let pretokenizer = Pretokenizer::named(name).unwrap();
            for expected in &rule.words {
                assert_eq!(pretokenizer.split(&expected.replace('·', "")).unwrap().join("·"), *expected, "{name}");
            }
            let tokenizer = tokenizer(name, &[], &[("qqq", NORMAL)]);
            assert_eq!(tokenizer.bos_to_add().is_some(), rule.adds_bos, "{name}");
            assert_eq!(pieces(&tokenizer, "qqq", PLAIN) == "qqq", rule.whole_words, "{name}");
        }
    }
}

#[test]
fn the_table_has_llama_cpps_names_once_each() {
    let mut expected: Vec<String> = observed().into_iter().flat_map(|rule| rule.names).collect();
    expected.extend(LATER_NAMES.iter().filter(|&&name| name != "whitespace").map(|&name| name.to_owned()));
    expected.sort();
    let mut names: Vec<&str> = SCHEMES.iter().flat_map(|scheme| scheme.names).copied().collect();
    names.sort_unstable();
    assert_eq!(names, expected);
}

/// Build 9222 lacks these rules, so they are held to the expressions of later builds, lookahead and all.
#[test]
fn later_rules_equal_their_expressions() {
    let contraction = "(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])";
    let lead = r"[^\r\n\p{L}\p{N}]?";
    let spaces = r"\s*[\r\n]+|\s+(?!\S)|\s+";
    let gpt4 = |digits: &str| format!(r"{contraction}|{lead}\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{spaces}");
    let upper = r"((?=[\p{L}\p{M}])([^a-z]))";
    let lower = r"((?=[\p{L}\p{M}])([^A-Z]))";
    let cased = format!("{lead}{upper}*{lower}+{contraction}?|{lead}{upper}+{lower}*{contraction}?");
    let with_marks = format!(r"{cased}|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{spaces}");
    let letters: Vec<char> = "   \t\n\n\r'sSl111²!/é\u{301}日".chars().collect();
    let mut random = fastrand::Rng::with_seed(3);
    for (name, patterns) in [
        ("laguna", vec![r"[^\n]+|[\n]+".to_owned(), gpt4(r"\p{N}")]),
        ("minicpm5", vec![r"\p{N}{1,3}|\P{N}+".to_owned(), gpt4(r"\p{N}+")]),
        ("granite-embed-multi-97m", vec![with_marks]),
    ] {
        let ours = Pretokenizer::named(name).unwrap();
        let regexes: Vec<_> = patterns.iter().map(|pattern| fancy_regex::Regex::new(pattern).unwrap()).collect();
        for _ in 0..300 {
            let text: String = (0..20).map(|_| letters[random.usize(..letters.len())]).collect();
            let mut expected = vec![text.as_str()];
            for regex in &regexes {
                let matches = expected.into_iter().flat_map(|piece| regex.find_iter(piece));
                expected = matches.map(|found| found.unwrap().as_str()).collect();
            }
            assert_eq!(ours.split(&text).unwrap(), expected, "{name}");
        }
    }
}

#[test]
fn only_kimi_k2_may_lack_merges() {
    let without_merges = |pre| {
        let mut metadata = metadata(pre, &[], &[]);
        metadata.remove(keys::MERGES);
        Tokenizer::from_metadata(&metadata)
    };
    assert_eq!(pieces(&without_merges("kimi-k2").unwrap(), "ab", PLAIN), "a·b");
    assert!(without_merges("qwen2").unwrap_err().to_string().contains(keys::MERGES));
}

#[test]
fn splitting_equals_the_published_patterns_with_lookahead() {
    let gpt2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
    let llama3 = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
    let letters: Vec<char> = "   \t\n\r\u{a0}\u{3000}'sSl1²!é日".chars().collect();
    let mut random = fastrand::Rng::with_seed(1);
    for (name, pattern) in [("gpt-2", gpt2), ("llama-bpe", llama3)] {
        let ours = Pretokenizer::named(name).unwrap();
        let published = fancy_regex::Regex::new(pattern).unwrap();
        for _ in 0..500 {
            let text: String = (0..20).map(|_| letters[random.usize(..letters.len())]).collect();
            let expected: Vec<_> = published.find_iter(text.as_str()).map(|found| found.unwrap().as_str()).collect();
            assert_eq!(ours.split(&text).unwrap(), expected, "{name}");
        }
    }
}

#[test]
fn control_tokens_match_on_request_and_user_defined_ones_always() {
    let tokenizer = tokenizer("gpt-2", &[], &[("<c>", CONTROL), ("<u>", USER)]);
    assert_eq!(pieces(&tokenizer, "a<c><u>", SPECIAL), "a·<c>·<u>");
    assert_eq!(pieces(&tokenizer, "a<c><u>", PLAIN), "a·<·c·>·<u>");
    assert_eq!([256, 257, 258].map(|id| tokenizer.piece(id)), [&b""[..], b"<u>", b""]);
}

#[test]
fn a_longer_special_token_beats_an_earlier_one() {
    let tokenizer = tokenizer("gpt-2", &[], &[("xa", USER), ("xab", USER), ("bcde", USER)]);
    assert_eq!(pieces(&tokenizer, "xabcde xab", PLAIN), "xa·bcde· ·xab");
}

#[test]
fn phi3_tokens_swallow_the_whitespace_after_them() {
    let mut metadata = metadata("gpt-2", &[], &[("<|user|>", CONTROL), ("<s>", CONTROL)]);
    metadata.set(keys::NAME, "Phi-3-small");
    let tokenizer = Tokenizer::from_metadata(&metadata).unwrap();
    assert_eq!(pieces(&tokenizer, "<s> <|user|>\n a", SPECIAL), "<s>· ·<|user|>·a");
}

#[test]
fn bos_and_eos_follow_the_keys_then_the_scheme() {
    let mut metadata = metadata("llama-bpe", &[], &[("<b>", CONTROL), ("<e>", CONTROL)]);
    metadata.set(keys::token_id("bos"), 256u32);
    metadata.set(keys::token_id("eos"), 257u32);
    let encode = |metadata: &Metadata, options| pieces(&Tokenizer::from_metadata(metadata).unwrap(), "a", options);
    assert_eq!([encode(&metadata, SPECIAL), encode(&metadata, PLAIN)], ["<b>·a", "a"]);
    metadata.set(keys::ADD_BOS, false);
    metadata.set(keys::ADD_EOS, true);
    assert_eq!(encode(&metadata, SPECIAL), "a·<e>");
}

#[test]
fn stop_tokens_are_known_by_key_and_by_text() {
    let stops = |extra: &[(&str, i32)]| {
        let mut metadata = metadata("gpt-2", &[], extra);
        metadata.set(keys::token_id("eos"), 256u32);
        let tokenizer = Tokenizer::from_metadata(&metadata).unwrap();
        (0..300).filter(|&id| tokenizer.is_stop(id)).collect::<Vec<_>>()
    };
    assert_eq!(
        stops(&[("<e>", CONTROL), ("<x>", CONTROL), ("<|end|>", NORMAL), ("<reponame>", USER)]),
        [256, 258, 259]
    );
    assert_eq!(stops(&[("<|return|>", CONTROL), ("<|end|>", CONTROL), ("<|call|>", CONTROL)]), [256, 258]);
}

#[test]
fn every_invalid_byte_becomes_a_replacement_character() {
    let ids = tokenizer("gpt-2", &[], &[]).encode(b"a\xe6\x97b", PLAIN).unwrap();
    assert_eq!(ids, "a\u{fffd}\u{fffd}b".bytes().map(u32::from).collect::<Vec<_>>());
}

#[test]
fn a_megabyte_in_one_word_is_encoded() {
    for pre in ["gpt-2", "gpt-4o", "jais-2", "deepseek-llm"] {
        let tokenizer = tokenizer(pre, &["A A", "Ġ Ġ"], &[]);
        for (byte, id) in [(b'A', 256), (b' ', 257)] {
            assert!(tokenizer.encode(&vec![byte; 1 << 20], PLAIN).unwrap() == vec![id; 1 << 19], "{pre}");
        }
    }
}

#[test]
fn unusable_metadata_is_named() {
    let error = |key: &str, value: ggufkit_gguf::Value| {
        let mut metadata = metadata("gpt-2", &[], &[]);
        metadata.set(key, value);
        Tokenizer::from_metadata(&metadata).unwrap_err().to_string()
    };
    assert!(error(keys::TOKENIZER_MODEL, "rwkv".into()).contains("model is \"rwkv\""));
    assert!(error(keys::TOKENIZER_PRE, "novel".into()).contains("pre is \"novel\""));
    assert!(error(keys::TOKEN_TYPES, Array::from(&[1i32][..]).into()).contains("1 entries for 256 tokens"));
    assert!(error(keys::MERGES, 3u32.into()).contains(keys::MERGES));
}

/// Ids 1 and 2 are `<s>` and `</s>`; then come the bytes, then `pieces` with their scores.
fn sentencepiece(pieces: &[(&str, f32)]) -> Metadata {
    let mut tokens = vec![("<unk>".to_owned(), 2), ("<s>".into(), CONTROL), ("</s>".into(), CONTROL)];
    tokens.extend((0..=255).map(|byte| (format!("<0x{byte:02X}>"), 6)));
    let mut scores = vec![0.0; tokens.len()];
    tokens.extend(pieces.iter().map(|piece| (piece.0.into(), NORMAL)));
    scores.extend(pieces.iter().map(|piece| piece.1));
    let (texts, kinds): (Vec<String>, Vec<i32>) = tokens.into_iter().unzip();
    let mut metadata = Metadata::default();
    metadata.set(keys::TOKENIZER_MODEL, "llama");
    metadata.set(keys::TOKENS, Array::of_strings(texts));
    metadata.set(keys::TOKEN_TYPES, Array::from(&kinds[..]));
    metadata.set(keys::SCORES, Array::from(&scores[..]));
    metadata
}

#[test]
fn sentencepiece_merges_by_score_then_from_the_left() {
    let metadata = sentencepiece(&[("▁", -9.0), ("ab", -2.0), ("bc", -1.0), ("cd", -1.0), ("▁a", -3.0)]);
    let tokenizer = Tokenizer::from_metadata(&metadata).unwrap();
    assert_eq!(pieces(&tokenizer, "abcd ab", PLAIN), " a·bc·d· ·ab");
}

#[test]
fn sentencepiece_falls_back_to_bytes_and_keeps_invalid_ones() {
    let tokenizer = Tokenizer::from_metadata(&sentencepiece(&[("▁", 0.0)])).unwrap();
    assert_eq!(tokenizer.encode(b"\xc3\xa9\n\xe6", PLAIN).unwrap(), [259, 3 + 0xc3, 3 + 0xa9, 3 + 10, 3 + 0xe6]);
    assert_eq!(tokenizer.piece(3 + 0xc3), [0xc3]);

    let mut metadata = sentencepiece(&[]);
    metadata.set(keys::TOKENS, Array::of_strings(["▁", "<s>", "</s>"]));
    let error = Tokenizer::from_metadata(&metadata).unwrap().encode(b"a", PLAIN).unwrap_err();
    assert!(error.to_string().contains("0x61"), "{error}");
}

#[test]
fn sentencepiece_puts_a_space_before_each_stretch_of_text() {
    let mut metadata = sentencepiece(&[("▁", 0.0)]);
    let encode = |metadata: &Metadata, text| pieces(&Tokenizer::from_metadata(metadata).unwrap(), text, SPECIAL);
    assert_eq!([encode(&metadata, "a</s> b"), encode(&metadata, "")], ["<s>· ·a·</s>· · ·b", "<s>"]);
    metadata.set(keys::ADD_SPACE_PREFIX, false);
    assert_eq!(encode(&metadata, "a</s> b"), "<s>·a·</s>· ·b");
}

#[test]
fn sentencepiece_equals_a_plain_search_for_the_best_pair() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut word = |length| -> String { (0..length).map(|_| ['a', 'b', 'é', '▁'][random.usize(..4)]).collect() };
    for _ in 0..30 {
        let mut texts: Vec<String> = (0..12).map(|index| word(2 + index / 5)).collect();
        texts.extend(["a", "b", "é", "▁"].map(String::from));
        texts.sort();
        texts.dedup();
        let scored: Vec<_> =
            texts.iter().enumerate().map(|(index, text)| (text.as_str(), (index % 3) as f32)).collect();
        let text = word(60);

        let mut symbols: Vec<String> = format!("▁{text}").chars().map(String::from).collect();
        let score = |pair: &[String]| scored.iter().find(|piece| piece.0 == pair.concat()).map(|piece| piece.1 as i32);
        while let Some((_, at)) = symbols.windows(2).zip(0..).filter_map(|(pair, at)| Some((-score(pair)?, at))).min() {
            let right = symbols.remove(at + 1);
            symbols[at] += &right;
        }
        let tokenizer = Tokenizer::from_metadata(&sentencepiece(&scored)).unwrap();
        assert_eq!(pieces(&tokenizer, &text, PLAIN), symbols.join("·").replace('▁', " "));
    }
}

#[test]
fn sentencepiece_encodes_a_megabyte_without_spaces() {
    let tokenizer = Tokenizer::from_metadata(&sentencepiece(&[("▁", 0.0), ("AA", 0.0)])).unwrap();
    assert!(tokenizer.encode(&vec![b'A'; 1 << 20], PLAIN).unwrap()[1..] == vec![260; 1 << 19]);
}

#[test]
fn a_prompt_starts_with_one_bos() {
    let tokenizer = Tokenizer::from_metadata(&sentencepiece(&[("▁a", 0.0)])).unwrap();
    assert_eq!(["a", "<s>a"].map(|prompt| tokenizer.encode_prompt(prompt).unwrap()), [[1, 259], [1, 259]]);
}

#[test]
fn gemma4_always_adds_bos_and_takes_line_feeds_whole() {
    let mut metadata = sentencepiece(&[("▁", 0.0), ("a", 0.0), ("▁a", 0.0), ("aa", 0.0), ("\n\n\n", 0.0)]);
    metadata.set(keys::TOKENIZER_MODEL, "gemma4");
    metadata.set(keys::MERGES, Array::of_strings(["▁ a"]));
    metadata.set(keys::ADD_BOS, false);
    assert!(Tokenizer::from_metadata(&metadata).unwrap_err().to_string().contains("bos_token_id"));
    metadata.set(keys::token_id("bos"), 1u32);
    let tokenizer = Tokenizer::from_metadata(&metadata).unwrap();
    assert_eq!(pieces(&tokenizer, "aa\n\n\n ab", SPECIAL), "<s>·a·a·\n\n\n· a·b");
}
