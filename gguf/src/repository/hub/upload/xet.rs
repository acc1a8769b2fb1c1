//! The Xet transfer, by Hugging Face's crate. It cuts a file into chunks, and sends those that the store lacks.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};

use xet::XetError;
use xet::xet_session::{
    HeaderMap, HeaderValue, Sha256Policy, XetConfig, XetSession, XetSessionBuilder, XetUploadCommit, header,
};

use super::Server;
use super::local::LocalFile;
use super::routes::Routes;
use crate::repository::Listener;
use crate::repository::http::{BETWEEN_LOOKS, cancelled};

/// Connections, each of which holds a block of 64 MiB. The crate would go up to 64; four already take 480 MB in all.
const BLOCKS_AT_ONCE: usize = 2;

pub fn send(routes: &Routes, server: &Server, file: &LocalFile, listener: &dyn Listener) -> io::Result<()> {
    let session = open_session().map_err(failed)?;
    let upload = begin(&session, routes, server)?;
    let sha256 = Sha256Policy::from_hex(&file.sha256);
    let task = upload.upload_from_path_blocking(file.input.path.clone(), sha256).map_err(failed)?;
    let finish = || {
        task.finalize_ingestion_blocking().map_err(failed)?;
        // The last step ties the stated hash to the chunks.
        file.input.check_unchanged().map_err(io::Error::other)?;
        upload.commit_blocking().map(drop).map_err(failed)
    };

    std::thread::scope(|scope| {
        let (sender, receiver) = mpsc::channel();
        std::thread::Builder::new().spawn_scoped(scope, move || sender.send(finish()).ok())?;
        loop {
            match receiver.recv_timeout(BETWEEN_LOOKS) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Disconnected) => return Err(io::Error::other("Xet stopped without a result")),
                Err(RecvTimeoutError::Timeout) => {}
            }
            listener.upload_progress(&file.path, upload.progress().total_bytes_completed.min(file.len()), file.len());
            if listener.is_cancelled() {
                session.abort().map_err(failed)?;
                return Err(cancelled());
            }
        }
    })
}

/// This version of the crate has no telemetry. Later ones send it unless `telemetry.enabled` is cleared here.
fn open_session() -> Result<XetSession, XetError> {
    let mut config = XetConfig::default();
    config.client.ac_initial_upload_concurrency = BLOCKS_AT_ONCE;
    config.client.ac_max_upload_concurrency = BLOCKS_AT_ONCE;
    XetSessionBuilder::new_with_config(config.with_env_overrides()).build()
}

/// The store gets a short-lived token of its own. The hub's token goes only to the hub, to renew that one.
fn begin(session: &XetSession, routes: &Routes, server: &Server) -> io::Result<XetUploadCommit> {
    let token = routes.xet_token()?;
    let bearer = format!("Bearer {}", server.settings.token.as_deref().unwrap_or_default());
    let mut bearer = HeaderValue::try_from(bearer).map_err(io::Error::other)?;
    bearer.set_sensitive(true);
    let builder = session.new_upload_commit().map_err(failed)?;
    builder
        .with_endpoint(token.cas_url)
        .with_token_info(token.access_token, token.exp)
        .with_token_refresh_url(routes.xet_token_url(), HeaderMap::from_iter([(header::AUTHORIZATION, bearer)]))
        .build_blocking()
        .map_err(failed)
}

fn failed(error: XetError) -> io::Error {
    io::Error::other(format!("Xet failed: {error}; with HF_HUB_DISABLE_XET=1 the file goes by Git LFS"))
}
