//! Git LFS's basic transfer, and the hub's multipart one. Both read the file as they send it.

use std::io;
use std::ops::Range;

use reqwest::Method;
use reqwest::header::{HeaderMap, HeaderName};
use serde_json::json;

use super::answers::{Action, Actions};
use super::local::LocalFile;
use super::routes::{LFS_JSON, Routes, post};
use crate::repository::Listener;
use crate::repository::http::{Payload, RETRIES, Reply, Request, fields};

pub struct Transfer<'a> {
    pub routes: &'a Routes,
    pub file: &'a LocalFile,
    pub listener: &'a dyn Listener,
}

impl Transfer<'_> {
    pub fn run(&self, actions: &Actions) -> io::Result<()> {
        match &actions.upload {
            Some(upload) if upload.is_multipart() => self.send_parts(upload)?,
            Some(upload) => drop(self.put(&upload.href, header_fields(upload)?, 0..self.file.len())?),
            None => {}
        }
        actions.verify.as_ref().map_or(Ok(()), |verify| self.verify(verify))
    }

    fn send_parts(&self, upload: &Action) -> io::Result<()> {
        let parts = upload.parts(self.file.len());
        let parts = parts.ok_or_else(|| io::Error::other("the parts that the server asks for do not fit the file"))?;
        let mut receipts = Vec::new();
        for (part, number) in parts.into_iter().zip(1..) {
            let reply = self.put(part.href, HeaderMap::new(), part.range)?;
            let etag = fields::text(&reply.fields, "etag").filter(|etag| !etag.is_empty());
            let etag = etag.ok_or_else(|| io::Error::other(format!("the server gives no ETag for part {number}")))?;
            receipts.push(json!({"partNumber": number, "etag": etag}));
        }
        self.file.input.check_unchanged().map_err(io::Error::other)?;
        let body = json!({"oid": self.file.sha256, "parts": receipts});
        let request = Request { needs_token: false, ..post(self.routes.locate(&upload.href)?, LFS_JSON, &body) };
        self.send(&request, &|_| ()).map(drop)
    }

    fn put(&self, href: &str, fields: HeaderMap, range: Range<u64>) -> io::Result<Reply> {
        let report = |sent| self.listener.upload_progress(&self.file.path, range.start + sent, self.file.len());
        let payload = Some(Payload::Part(self.file.input.clone(), range.clone()));
        let url = self.routes.locate(href)?;
        let reply = self.send(&Request { method: Method::PUT, url, fields, payload, needs_token: false }, &report)?;
        report(range.end - range.start);
        Ok(reply)
    }

    fn verify(&self, verify: &Action) -> io::Result<()> {
        let body = json!({"oid": self.file.sha256, "size": self.file.len()});
        let mut request = post(self.routes.locate(&verify.href)?, LFS_JSON, &body);
        request.fields.extend(header_fields(verify)?);
        match self.send(&request, &|_| ()) {
            Ok(_) => Ok(()),
            Err(error) => Err(io::Error::new(error.kind(), format!("the hub does not confirm its arrival: {error}"))),
        }
    }

    fn send(&self, request: &Request, progress: &dyn Fn(u64)) -> io::Result<Reply> {
        self.routes.client.persist(&self.file.path, RETRIES, |attempt| attempt.write(request, progress)?.accepted())
    }
}

fn header_fields(action: &Action) -> io::Result<HeaderMap> {
    let parse = |(name, value): (&str, &str)| Some((name.parse::<HeaderName>().ok()?, value.parse().ok()?));
    let fields: Option<HeaderMap> = action.fields().map(parse).collect();
    fields.ok_or_else(|| io::Error::other("the server asks for a header field that cannot be sent"))
}
