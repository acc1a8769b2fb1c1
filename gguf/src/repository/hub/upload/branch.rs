//! The branch as it was last seen, and moving it on by one commit.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};

use super::change::{Change, Changes, to_lines};
use super::routes::{BRANCH, Routes};
use crate::repository::http::{Failure, RETRIES, UNREACHABLE};
use crate::repository::hub::api::Api;
use crate::repository::hub::listing::Content;

#[derive(Debug, Default)]
pub struct Branch {
    pub head: Option<String>,
    pub files: BTreeMap<String, Content>,
    /// False if the repository is absent or the server lists nothing. Only our own commits are then known.
    pub is_listed: bool,
}

impl Branch {
    /// `None` if the hub knows no such repository or branch.
    pub fn fetch(api: &Api) -> io::Result<Option<Self>> {
        let listing = match api.list(BRANCH) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            listing => listing?,
        };
        let mut files = BTreeMap::new();
        for (path, entry) in listing.files {
            let listed = entry.and_then(|entry| entry.content());
            let content = listed.map_or_else(|| api.describe(&listing.commit, &path), Ok)?;
            files.insert(path, content);
        }
        Ok(Some(Self { head: Some(listing.commit), files, is_listed: true }))
    }

    /// The changes that are not in place yet.
    fn pending<'a>(&self, changes: &'a Changes) -> Vec<(&'a String, &'a Change)> {
        changes.iter().filter(|(path, change)| self.files.get(*path) != change.outcome()).collect()
    }

    /// Makes one commit of `changes`, unless they are all in place. Returns the commit that has them.
    ///
    /// A try that fails may have been refused for its parent, or may have gone through and lost its answer.
    /// A fresh listing settles both.
    pub fn commit(
        &mut self,
        api: &Api,
        routes: &Routes,
        message: &str,
        changes: &Changes,
    ) -> io::Result<Option<String>> {
        if self.pending(changes).is_empty() {
            return Ok(None);
        }
        let mut has_tried = false;
        routes.client.persist(&routes.id(), RETRIES, |attempt| {
            if has_tried {
                self.catch_up(api, changes).map_err(|error| match error.kind() {
                    UNREACHABLE => Failure::Passing(error.to_string(), None),
                    _ => Failure::Final(error),
                })?;
            }
            has_tried = true;
            let pending = self.pending(changes);
            if !pending.is_empty() {
                let id = routes.commit(attempt, to_lines(message, self.head.as_deref(), &pending))?;
                self.apply(id, changes);
            }
            Ok(self.head.clone())
        })
    }

    /// Moves to the hub's newest commit, unless that has done something else to a path in `changes`.
    fn catch_up(&mut self, api: &Api, changes: &Changes) -> io::Result<()> {
        let Some(newest) = Self::fetch(api)? else { return Ok(()) };
        let is_disputed = |path: &&String| newest.files.get(*path) != self.files.get(*path);
        let pending = newest.pending(changes).into_iter().map(|(path, _)| path);
        let disputed: Vec<&str> = pending.filter(is_disputed).map(String::as_str).collect();
        if !disputed.is_empty() {
            return Err(changed_by_another(&disputed.join(", ")));
        }
        *self = newest;
        Ok(())
    }

    fn apply(&mut self, id: String, changes: &Changes) {
        self.head = Some(id);
        for (path, change) in changes {
            match change.outcome() {
                Some(content) => self.files.insert(path.clone(), content.clone()),
                None => self.files.remove(path),
            };
        }
    }
}

pub fn changed_by_another(paths: &str) -> io::Error {
    io::Error::other(format!(
        "another commit has changed {paths} meanwhile, so this one was not made; look at that change, then run again"
    ))
}
