//! A model on the hub as a temporary folder: its small files, and its weights' headers over holes.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use ggufkit_gguf::Header;
use ggufkit_gguf::limits::HEADER_BYTES;

use super::{Address, Located};
use crate::http::{Client, Pieces, RangedFile};
use crate::model::LocalModel;

pub(super) fn make(address: &Address, Located { remote, commit, needed, .. }: &Located) -> Result<LocalModel> {
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let (client, pieces) = (Arc::new(Client::new(super::token())?), Arc::new(Pieces::default()));
    let mut model = super::local_model(address, folder.path().into());
    for name in needed {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap_or(folder.path()))?;
        let mut file = File::create(&path)?;
        let is_gguf = name.to_lowercase().ends_with(".gguf");
        if is_gguf || name.ends_with(".safetensors") {
            let url = remote.url(address, commit, name)?;
            let mut stream = client.open(url.clone()).with_context(|| format!("cannot read {name}"))?;
            let len = stream.len().with_context(|| format!("the server does not tell the length of {name}"))?;
            if is_gguf {
                Header::read(BufReader::new(Tee(&mut stream, &mut file)), Path::new(name), len)?;
            } else {
                copy_safetensors_header(&mut stream, &mut file)
                    .with_context(|| format!("cannot read the header of {name}"))?;
            }
            file.set_len(len)?;
            let (client, pieces, identity) = (client.clone(), pieces.clone(), stream.identity());
            model.stand_ins.insert(path, Arc::new(RangedFile { client, pieces, url: url.into(), identity, len }));
        } else {
            io::copy(&mut File::open(remote.download(commit, name)?)?, &mut file)?;
        }
        // A commit never changes, so no output is out of date for being older than these files.
        file.set_modified(SystemTime::UNIX_EPOCH)?;
    }
    model.temporary = Some(folder);
    Ok(model)
}

fn copy_safetensors_header(from: &mut impl Read, to: &mut File) -> io::Result<()> {
    let mut prefix = [0; 8];
    from.read_exact(&mut prefix)?;
    io::copy(&mut prefix.chain(from.take(u64::from_le_bytes(prefix).min(HEADER_BYTES))), to).map(drop)
}

/// A reader that writes down what it reads.
struct Tee<R, W>(R, W);

impl<R: Read, W: Write> Read for Tee<R, W> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(out)?;
        self.1.write_all(&out[..count]).map(|()| count)
    }
}
