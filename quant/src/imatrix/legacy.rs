//! The legacy `.dat` format. Integers are i32, and a string is its length and its bytes.
//!
//! ```text
//! entry count
//! each entry:  name, calls, value count, f32 values (mean square × calls)
//! optionally:  chunk count, dataset name
//! ```

use std::io::{BufReader, Read};
use std::path::Path;

use ggufkit_gguf::internal::StagedFile;
use ggufkit_gguf::{Error, Result};

use super::{Entry, Imatrix, floats};

struct Reader<'a, R> {
    input: BufReader<R>,
    /// Bytes that remain, which bound every allocation.
    left: u64,
    path: &'a Path,
}

impl<R: Read> Reader<'_, R> {
    fn refuse(&self, problem: String) -> Error {
        let problem = format!("this is not an importance matrix, or it is cut short or damaged: {problem}");
        Error::model(self.path, problem)
    }

    fn bytes(&mut self, len: u64, what: &str) -> Result<Vec<u8>> {
        if len > self.left {
            return Err(self.refuse(format!("{what} needs {len} bytes, and {} remain", self.left)));
        }
        let mut bytes = vec![0; len as usize];
        self.input.read_exact(&mut bytes).map_err(Error::io("read", self.path))?;
        self.left -= len;
        Ok(bytes)
    }

    fn count(&mut self, what: &str) -> Result<u32> {
        let count = i32::from_le_bytes(self.bytes(4, what)?.as_chunks().0[0]);
        count.try_into().map_err(|_| self.refuse(format!("{what} is {count}")))
    }

    fn text(&mut self, what: &str) -> Result<String> {
        let len = self.count(&format!("the length of {what}"))?;
        Ok(String::from_utf8_lossy(&self.bytes(len.into(), what)?).into())
    }

    fn name(&mut self) -> Result<String> {
        /// Far above the length of any tensor's name; it keeps a foreign file out of messages.
        const LONGEST: u32 = 256;
        match self.count("the length of a name")? {
            len @ 1..=LONGEST => Ok(String::from_utf8_lossy(&self.bytes(len.into(), "a name")?).into()),
            len => Err(self.refuse(format!("a name has {len} bytes, where 1 to {LONGEST} are possible"))),
        }
    }
}

/// Reads the `len` bytes of `input`, in which a call stands for `chunk_size` tokens.
pub(super) fn read(input: impl Read, len: u64, chunk_size: u32, path: &Path) -> Result<Imatrix> {
    let mut reader = Reader { input: BufReader::new(input), left: len, path };
    let mut imatrix = Imatrix::new(chunk_size);
    for _ in 0..reader.count("the number of entries")? {
        let name = reader.name()?;
        // llama-quantize takes the values of an entry without calls as means.
        let calls = reader.count(&format!("the call count of {name}"))?.max(1);
        let values = reader.count(&format!("the value count of {name}"))?;
        let mut sums = floats(&reader.bytes(4 * u64::from(values), &name)?);
        sums.iter_mut().for_each(|sum| *sum *= chunk_size as f32);
        let entry = Entry::new(&name, sums, vec![u64::from(calls) * u64::from(chunk_size)]);
        entry.and_then(|entry| imatrix.add(&name, entry)).map_err(|error| Error::model(path, error))?;
        imatrix.chunk_count = imatrix.chunk_count.max(calls);
    }
    if reader.left > 0 {
        imatrix.chunk_count = reader.count("the chunk count")?;
        imatrix.datasets.extend(Some(reader.text("the dataset's name")?).filter(|name| !name.is_empty()));
    }
    Ok(imatrix)
}

pub(super) fn write(imatrix: &Imatrix, path: &Path) -> Result<()> {
    let count = |count: u64| i32::try_from(count).unwrap_or(i32::MAX);
    let text = |text: &str| [&count(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let mut bytes = count(imatrix.entries.len() as u64).to_le_bytes().to_vec();
    for (name, entry) in &imatrix.entries {
        let most = entry.counts().iter().copied().max().unwrap_or(0);
        let calls = count(most.div_ceil(imatrix.chunk_size.max(1).into()).max(1));
        bytes.extend(text(name));
        bytes.extend([calls, count(entry.sums().len() as u64)].into_iter().flat_map(i32::to_le_bytes));
        bytes.extend(entry.means().into_iter().flat_map(|mean| (mean * calls as f32).to_le_bytes()));
    }
    bytes.extend(count(imatrix.chunk_count.into()).to_le_bytes());
    bytes.extend(text(imatrix.datasets.last().map_or("", String::as_str)));

    let file = StagedFile::create_output(path)?;
    file.write_at(0, &bytes)?;
    StagedFile::publish(vec![file])
}
