//! Stands for `upload` in a build without the `hub` feature.

use anyhow::{Result, bail};

use super::Upload;
use super::folder::Folder;
use super::manifest::{Manifest, Part, ReleaseFile};
use super::report::Uploaded;
use crate::job::watch::Watch;

/// There can be none.
pub(super) enum Uploader {}

impl Uploader {
    pub fn open(upload: &Upload, _: &Watch) -> Result<Self> {
        bail!("cannot upload to {}: this build lacks the `hub` feature", upload.address)
    }

    pub fn id(&self) -> String {
        match *self {}
    }

    pub fn paths(&self) -> Vec<String> {
        match *self {}
    }

    pub fn prepare(&mut self) -> Result<()> {
        match *self {}
    }

    pub fn has(&self, _: &Part) -> bool {
        match *self {}
    }

    pub fn card(&self) -> Result<Option<String>> {
        match *self {}
    }

    pub fn manifest(&self) -> Result<Option<Manifest>> {
        match *self {}
    }

    pub fn send_part(&mut self, _: &Part, _: &Folder) -> Result<()> {
        match *self {}
    }

    pub fn send_documents(&mut self, _: &[ReleaseFile], _: &Folder) -> Result<()> {
        match *self {}
    }

    pub fn summary(self) -> Uploaded {
        match self {}
    }
}
