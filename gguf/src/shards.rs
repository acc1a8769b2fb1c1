//! Shard sets: the checks that make several headers one model.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::error::{Defect, Error, Result};
use crate::header::{Header, check_distinct};
use crate::metadata::{KeyError, Metadata};
use crate::shard_names::{parse_shard_path, shard_path};
use crate::tensor::TensorInfo;
use crate::{keys, limits};

/// One file of a model.
#[derive(Clone, Debug)]
pub struct Shard {
    /// Where it is: a path, or the address of a remote file.
    pub path: PathBuf,
    /// Its length in bytes.
    pub len: u64,
    /// Its header.
    pub header: Header,
}

impl Shard {
    /// The index and count that the header declares. llama.cpp's merge leaves a count of zero.
    fn place(&self) -> Result<(u64, u64)> {
        let read = || -> Result<_, KeyError> {
            let metadata = &self.header.metadata;
            let count = metadata.optional(keys::SPLIT_COUNT)?.unwrap_or(1);
            if count <= 1 {
                return Ok((0, 1));
            }
            if count > limits::SHARDS {
                let problem = format!("is {count}, above the limit of {}", limits::SHARDS);
                return Err(KeyError::new(keys::SPLIT_COUNT, problem));
            }
            let index = metadata.required(keys::SPLIT_INDEX)?;
            if index >= count {
                return Err(KeyError::new(keys::SPLIT_INDEX, format!("is {index} in a set of {count} shards")));
            }
            Ok((index, count))
        };
        read().map_err(|error| Error::format(&self.path, error.into()))
    }

    /// The set id, if ggufkit wrote this shard.
    ///
    /// llama.cpp's tools copy our key into the first shard of a set of their own. They write the
    /// split keys after it, and we write them before it, so the order tells whose set this is.
    fn set_id(&self) -> Option<String> {
        let metadata = &self.header.metadata;
        let ours = metadata.position(keys::SET_ID) > metadata.position(keys::SPLIT_COUNT);
        metadata.text(keys::SET_ID).filter(|_| ours).map(Into::into)
    }
}

/// The headers of all files of one model. A lone file is a set of one.
#[derive(Clone, Debug)]
pub struct ShardSet {
    shards: Vec<Shard>,
    metadata: Metadata,
    tensors: Vec<TensorInfo>,
    /// For each tensor, its shard and its index there.
    homes: Vec<(usize, usize)>,
}

impl ShardSet {
    /// Gathers the set that `path` belongs to. `load` reads one file's header, locally or not.
    pub fn gather(path: &Path, mut load: impl FnMut(&Path) -> Result<Shard>) -> Result<Self> {
        let given = load(path)?;
        let (index, count) = given.place()?;
        if count == 1 {
            if parse_shard_path(path).is_some_and(|(_, _, named_count)| named_count > 1) {
                let problem = "it is named as one of several shards, but its header describes a whole model";
                return Err(Error::format(path, Defect::ForeignShard(problem.into())));
            }
            return Self::assemble(vec![given]);
        }
        let prefix = match parse_shard_path(path) {
            Some((prefix, i, n)) if (i, n) == (index, count) => prefix,
            _ => return Err(Error::format(path, Defect::ShardName { index: index + 1, count })),
        };
        let mut shards = Vec::new();
        for other in (0..count).filter(|&other| other != index) {
            let path = shard_path(&prefix, other, count);
            shards.push(load(&path).map_err(|error| match error {
                Error::Io { cause, .. } if cause.kind() == ErrorKind::NotFound => {
                    Error::format(&path, Defect::MissingShard { index: other + 1, count })
                }
                error => error,
            })?);
        }
        shards.insert(index as usize, given);
        check_membership(&shards)?;
        Self::assemble(shards)
    }

    fn assemble(shards: Vec<Shard>) -> Result<Self> {
        let mut tensors = Vec::new();
        let mut homes = Vec::new();
        for (number, shard) in shards.iter().enumerate() {
            tensors.extend_from_slice(&shard.header.tensors);
            homes.extend((0..shard.header.tensors.len()).map(|index| (number, index)));
        }
        let first = &shards[0];
        check_distinct("tensor", tensors.iter().map(TensorInfo::name))
            .map_err(|defect| Error::format(&first.path, defect))?;
        let mut metadata = first.header.metadata.clone();
        for key in crate::split_keys::SPLIT_KEYS {
            metadata.remove(key);
        }
        Ok(Self { shards, metadata, tensors, homes })
    }

    /// The files, in order. There is at least one.
    pub fn shards(&self) -> &[Shard] {
        &self.shards
    }

    /// The model's metadata: the first shard's, without the split keys.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// The tensors of all shards, in order.
    pub fn tensors(&self) -> &[TensorInfo] {
        &self.tensors
    }

    /// The shard that holds tensor `index`, and the position of its data in that file.
    pub fn locate(&self, index: usize) -> (usize, u64) {
        let (shard, local) = self.homes[index];
        (shard, self.shards[shard].header.position(local))
    }

    /// Checks that no file is shorter than its header promises.
    pub fn check_complete(&self) -> Result<()> {
        self.shards.iter().try_for_each(|shard| {
            shard.header.check_complete(shard.len).map_err(|defect| Error::format(&shard.path, defect))
        })
    }
}

fn check_membership(shards: &[Shard]) -> Result<()> {
    let count = shards.len() as u64;
    let total: u64 = shards.iter().map(|shard| shard.header.tensors.len() as u64).sum();
    let ids: Vec<_> = shards.iter().map(Shard::set_id).collect();
    // The stranger is the shard that differs from its neighbours, even when it comes first.
    let usual_id = if ids.get(2) == ids.get(1) { &ids[1] } else { &ids[0] };
    for (index, (shard, id)) in shards.iter().zip(&ids).enumerate() {
        let (its_index, its_count) = shard.place()?;
        let problem = if (its_index, its_count) != (index as u64, count) {
            format!("its header calls it shard {} of {its_count}", its_index + 1)
        } else if id != usual_id {
            let show = |id: &Option<String>| id.clone().unwrap_or_else(|| "none".into());
            format!("its set id is {}, and the others have {}", show(id), show(usual_id))
        } else {
            continue;
        };
        return Err(Error::format(&shard.path, Defect::ForeignShard(problem)));
    }
    // Checked last, because one wrong shard changes the total that the right ones are held to.
    for shard in shards {
        let its_total = shard.header.metadata.get(keys::SPLIT_TENSORS).and_then(|value| value.as_u64());
        if its_total != Some(total) {
            let problem = format!("it expects {} tensors in all, and the shards hold {total}", its_total.unwrap_or(0));
            return Err(Error::format(&shard.path, Defect::ForeignShard(problem)));
        }
    }
    Ok(())
}
