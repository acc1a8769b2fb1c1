//! Reading parts of remote files by range requests.

mod ranges;
mod stream;

use std::io::{self, BufReader};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use ggufkit_gguf::{Error, Header, Shard, ShardSet};
use reqwest::Url;

pub use self::ranges::{Pieces, RangedFile};
use self::stream::Stream;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Client {
    http: reqwest::blocking::Client,
    /// Sent to the host that is asked, and dropped on a redirect to another.
    token: Option<String>,
}

/// Says nothing of the token.
impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Client")
    }
}

impl Client {
    pub fn new(token: Option<String>) -> Result<Self> {
        let builder = reqwest::blocking::Client::builder().user_agent(concat!("ggufkit/", env!("CARGO_PKG_VERSION")));
        let http = builder.connect_timeout(CONNECT_TIMEOUT).timeout(READ_TIMEOUT).build();
        Ok(Self { http: http.context("cannot set up the HTTP client")?, token })
    }

    /// Starts reading the file at `url`.
    pub fn open(&self, url: Url) -> io::Result<Stream<'_>> {
        Stream::open(self, url)
    }

    /// The headers of the GGUF file at `address`, and of the other shards beside it.
    pub fn read_set(&self, address: &str) -> Result<ShardSet> {
        let url = Url::parse(address).with_context(|| format!("{address} is not a valid address"))?;
        // A query or a password may be a secret, so messages name the file without them.
        let shown = format!("{}{}", url.origin().ascii_serialization(), url.path());
        let load = |path: &Path| {
            let mut url = url.clone();
            if path != Path::new(&shown) {
                let folder = url.path().rsplit_once('/').map_or("", |(folder, _)| folder);
                url.set_path(&format!("{folder}/{}", path.file_name().unwrap_or_default().display()));
            }
            let file = self.open(url).map_err(Error::io("read", path))?;
            let len = file.len();
            let header = Header::read(BufReader::new(file), path, len.unwrap_or(u64::MAX >> 2))?;
            Ok(Shard { path: path.into(), len: len.unwrap_or_else(|| header.padded_len()), header })
        };
        Ok(ShardSet::gather(Path::new(&shown), load)?)
    }
}
