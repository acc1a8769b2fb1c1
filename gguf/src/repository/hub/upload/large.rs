//! Stores a large file, by the transfer that the hub chooses.

use std::io::{self, ErrorKind};

use super::Server;
use super::answers::Batch;
use super::lfs::Transfer;
use super::local::LocalFile;
use super::routes::Routes;
use crate::repository::Listener;

pub fn store(routes: &Routes, server: &Server, file: &LocalFile, listener: &dyn Listener) -> io::Result<()> {
    let offers_xet = cfg!(feature = "xet") && server.settings.uses_xet;
    let transfers: &[&str] = if offers_xet { &["basic", "multipart", "xet"] } else { &["basic", "multipart"] };
    let follow = |batch: Batch| {
        if let Some(error) = batch.objects.iter().find_map(|object| object.error.as_ref()) {
            return Err(io::Error::other(format!("the hub refuses it: {}", error.message.escape_debug())));
        }
        match batch.transfer.as_deref().unwrap_or("basic") {
            #[cfg(feature = "xet")]
            "xet" if offers_xet => super::xet::send(routes, server, file, listener),
            "basic" | "multipart" => {
                let object = batch.objects.first().ok_or_else(|| io::Error::other("the hub's answer leaves it out"))?;
                object.actions.as_ref().map_or(Ok(()), |actions| Transfer { routes, file, listener }.run(actions))
            }
            other => Err(io::Error::other(format!("the hub asks for the transfer {other:?}, which was not offered"))),
        }
    };
    // Signed addresses expire, so each file gets its own just before it is sent, and new ones if they are refused.
    match follow(routes.batch(file, transfers)?) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => follow(routes.batch(file, transfers)?)?,
        outcome => outcome?,
    }
    listener.upload_progress(&file.path, file.len(), file.len());
    Ok(())
}
