use ggufkit_gguf::{Array, Metadata, keys};

use super::pretokenizer::Pretokenizer;
use super::{EncodeOptions, Tokenizer, alphabet};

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

#[test]
fn each_scheme_cuts_words_its_own_way() {
    for (name, expected) in [
        ("default", "WE·'·RE· camelCase· ·123·45·!·\n·/·e·\u{301}"),
        ("gpt-2", "WE·'·RE· camelCase· 12345·!·\n·/·e·\u{301}"),
        ("smollm", "WE·'·RE· camelCase· ·1·2·3·4·5·!·\n·/·e·\u{301}"),
        ("llama-bpe", "WE·'RE· camelCase· ·123·45·!\n·/e·\u{301}"),
        ("qwen2", "WE·'RE· camelCase· ·1·2·3·4·5·!\n·/e·\u{301}"),
        ("qwen35", "WE·'RE· camelCase· ·1·2·3·4·5·!\n·/e\u{301}"),
        ("tekken", "WE·'RE· camel·Case· ·1·2·3·4·5·!\n/·e·\u{301}"),
        ("gpt-4o", "WE'RE· camel·Case· ·123·45·!\n/·e·\u{301}"),
    ] {
        let words = Pretokenizer::named(name).unwrap().split("WE'RE camelCase 12345!\n/e\u{301}").unwrap();
        assert_eq!(words.join("·"), expected, "{name}");
    }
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
    for pre in ["gpt-2", "gpt-4o"] {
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
    assert!(error(keys::TOKENIZER_MODEL, "bert".into()).contains("model is \"bert\""));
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
