//! Puts files into a private repository on the hub, in one commit.
//!
//!     cargo run --features xet --example upload -- hf://owner/repo FILE...

use std::error::Error;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use ggufkit_gguf::repository::Access;
use ggufkit_gguf::repository::upload::{Addition, Destination};
use sha2::{Digest, Sha256};

fn addition(file: PathBuf) -> Result<Addition, Box<dyn Error>> {
    let mut input = File::open(&file)?;
    let mut hasher = Sha256::new();
    let mut window = vec![0; 1 << 20];
    while let len @ 1.. = input.read(&mut window)? {
        hasher.update(&window[..len]);
    }
    let sha256 = hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
    let path = file.file_name().and_then(|name| name.to_str()).ok_or("a file needs a name in UTF-8")?.into();
    Ok(Addition { path, file, sha256 })
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let address = arguments.next().ok_or("usage: upload hf://owner/repo FILE...")?;
    let mut destination = Destination::open(&address, &Access::default())?;
    let additions = arguments.map(|file| addition(file.into())).collect::<Result<Vec<_>, _>>()?;
    destination.create(true)?;
    match destination.commit("Add files", &additions, &[])? {
        Some(id) => println!("made commit {id}"),
        None => println!("the repository has these files already"),
    }
    Ok(())
}
