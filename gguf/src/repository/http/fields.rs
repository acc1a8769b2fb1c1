//! The header fields of a response.

use std::ops::Range;
use std::time::Duration;

use reqwest::header::HeaderMap;

/// The hash of a large file, in the hub's redirect to where it is stored.
pub const LINKED_ETAG: &str = "x-linked-etag";

pub fn text<'a>(fields: &'a HeaderMap, name: &str) -> Option<&'a str> {
    all(fields, name).next()
}

pub fn all<'a>(fields: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    fields.get_all(name).into_iter().filter_map(|value| value.to_str().ok())
}

/// An entity tag without its quotes, or the mark of a weak one.
pub fn tag<'a>(fields: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(text(fields, name)?.trim_start_matches("W/").trim_matches('"'))
}

pub fn seconds(text: &str) -> Option<Duration> {
    text.trim().parse::<u32>().ok().map(|seconds| Duration::from_secs(seconds.into()))
}

/// The range and the file's length in `bytes 0-99/1234`. The length may be `*`.
pub fn content_range(text: &str) -> Option<(Range<u64>, Option<u64>)> {
    let (range, len) = text.strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    let range = first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?;
    let len = len.parse().ok();
    (!range.is_empty() && len.is_none_or(|len| range.end <= len)).then_some((range, len))
}

/// How long until every quota that is used up in `"resolvers";r=0;t=55` starts afresh.
pub fn rate_limit_reset(text: &str) -> Option<Duration> {
    let reset = |quota: &str| {
        let parameter = |name: &str| quota.split(';').find_map(|part| part.trim().strip_prefix(name));
        parameter("r=").filter(|&remaining| remaining == "0")?;
        seconds(parameter("t=")?)
    };
    // The server rounds its seconds, so the window may last a little longer than it says.
    Some(text.split(',').filter_map(reset).max()? + Duration::from_secs(1))
}

/// The address of the next page in `<https://host/page2>; rel="next"`.
pub fn next_page(text: &str) -> Option<&str> {
    let mut links = text.split('<').filter_map(|link| link.split_once('>'));
    links.find(|(_, parameters)| parameters.contains("rel=\"next\"")).map(|(address, _)| address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_quota_that_is_used_up_is_waited_for() {
        let reset = |text| rate_limit_reset(text).map(|pause| pause.as_secs());
        assert_eq!(reset(r#""resolvers";r=0;t=55"#), Some(56));
        assert_eq!(reset(r#""api"; r=7; t=200, "resolvers"; r=0; t=3"#), Some(4));
        assert_eq!(reset(r#""api";r=10;t=55"#), None);
        assert_eq!(reset(r#""api";r=0;t=99999999999999999999"#), None);
    }

    #[test]
    fn a_range_lies_in_its_file() {
        assert_eq!(content_range("bytes 0-99/1234"), Some((0..100, Some(1234))));
        assert_eq!(content_range("bytes 5-5/*"), Some((5..6, None)));
        for text in ["bytes 0-99/50", "bytes 9-3/50", "bytes */50", "items 0-1/2", "bytes 0-18446744073709551615/*"] {
            assert_eq!(content_range(text), None, "{text}");
        }
    }

    #[test]
    fn the_next_page_is_found_among_links() {
        assert_eq!(next_page(r#"<http://h/1>; rel="prev", <http://h/3?a=b,c>; rel="next""#), Some("http://h/3?a=b,c"));
        assert_eq!(next_page(r#"<http://h/1>; rel="prev""#), None);
    }
}
