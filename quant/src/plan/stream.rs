//! Moving tensor data from a source to its writers, through a fixed window on each thread.
//!
//! Every thread reads, converts and writes its own windows, so the three overlap, and memory is a
//! few megabytes a thread whatever the model.

use std::sync::{Mutex, PoisonError};

use ggufkit_gguf::{Error, Result, TensorInfo, TensorSource, TensorType, Writer};

use super::{PlannedTensor, SourceDigests};
use crate::codec::{Codec, explain, largest_magnitude};
use crate::importance::Importance;
use crate::parallel::share;
use crate::simd::Isa;
use crate::windows::windows;

/// Values that are held as f32 at once; few enough to stay in the first-level cache.
const SLICE: usize = 4096;

/// One form of a source tensor, and every place that it goes to.
struct Encoding<'a> {
    ty: TensorType,
    importance: Option<&'a Importance>,
    /// A writer, and the tensor's index in it.
    destinations: Vec<(&'a Writer<'a>, usize)>,
}

/// A run of values of one source tensor.
#[derive(Clone, Copy)]
struct Window {
    tensor: usize,
    start: u64,
    len: usize,
}

#[derive(Default)]
struct Buffers {
    input: Vec<u8>,
    values: Vec<f32>,
    costs: Vec<f32>,
    /// One for each encoding.
    outputs: Vec<Vec<u8>>,
}

/// Fills each writer with the tensors beside it, and gives `digests` all that is read.
pub(super) fn run<'a>(
    source: &dyn TensorSource,
    outputs: impl Iterator<Item = (&'a [PlannedTensor], &'a Writer<'a>)>,
    digests: Option<&SourceDigests>,
    isa: Isa,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<()> {
    let (order, encodings) = distinct_encodings(source.tensors().len(), outputs);
    // Windows are handed out in order, so the earliest failure is the same on every run.
    let failure: Mutex<Option<(usize, Error)>> = Mutex::new(None);
    let failure = || failure.lock().unwrap_or_else(PoisonError::into_inner);
    let windows = order
        .into_iter()
        .flat_map(|tensor| windows(&source.tensors()[tensor]).map(move |(start, len)| Window { tensor, start, len }));
    let mut buffers: Vec<_> = (0..rayon::current_num_threads()).map(|_| Buffers::default()).collect();
    share(&mut buffers, windows.enumerate().take_while(|_| failure().is_none()), |buffers, (number, window)| {
        match convert(source, window, &encodings[window.tensor], isa, buffers) {
            Ok(()) => {
                if let Some(digests) = digests {
                    digests.add(window.tensor, window.start, &buffers.input);
                }
                progress(buffers.input.len() as u64);
            }
            Err(error) => {
                let mut first = failure();
                if first.as_ref().is_none_or(|(earlier, _)| number < *earlier) {
                    *first = Some((number, error));
                }
            }
        }
    });
    failure().take().map_or(Ok(()), |(_, error)| Err(error))
}

/// The source tensors that are needed, in the order of the outputs, and the encodings of all `count`.
fn distinct_encodings<'a>(
    count: usize,
    outputs: impl Iterator<Item = (&'a [PlannedTensor], &'a Writer<'a>)>,
) -> (Vec<usize>, Vec<Vec<Encoding<'a>>>) {
    let mut order = Vec::new();
    let mut all = (0..count).map(|_| Vec::new()).collect::<Vec<Vec<Encoding>>>();
    for (tensors, writer) in outputs {
        for (index, tensor) in tensors.iter().enumerate() {
            let encodings = &mut all[tensor.source];
            let ty = tensor.info.ty();
            let importance = tensor.importance.as_ref();
            order.extend(encodings.is_empty().then_some(tensor.source));
            match encodings.iter_mut().find(|known| known.ty == ty && known.importance == importance) {
                Some(known) => known.destinations.push((writer, index)),
                None => encodings.push(Encoding { ty, importance, destinations: vec![(writer, index)] }),
            }
        }
    }
    (order, all)
}

fn convert(
    source: &dyn TensorSource,
    window: Window,
    encodings: &[Encoding],
    isa: Isa,
    buffers: &mut Buffers,
) -> Result<()> {
    let from = &source.tensors()[window.tensor];
    let offset = |ty: TensorType| ty.bytes_for(window.start as usize) as u64;
    buffers.input.resize(from.ty().bytes_for(window.len), 0);
    source.read(window.tensor, offset(from.ty()), &mut buffers.input)?;
    buffers.outputs.resize_with(encodings.len().max(buffers.outputs.len()), Vec::new);
    encode(from, window, encodings, isa, buffers).map_err(|problem| Error::model(source.path(), problem))?;
    for (encoding, output) in encodings.iter().zip(&buffers.outputs) {
        let bytes = if encoding.ty == from.ty() { &buffers.input } else { output };
        for &(writer, index) in &encoding.destinations {
            writer.write(index, offset(encoding.ty), bytes)?;
        }
    }
    Ok(())
}

/// Decodes the input once, and encodes it in every type but its own, in which it is only checked.
fn encode(
    from: &TensorInfo,
    window: Window,
    encodings: &[Encoding],
    isa: Isa,
    Buffers { input, values, costs, outputs }: &mut Buffers,
) -> Result<(), String> {
    // Integer tensors have no codec, and nothing to check.
    let Some(decoder) = Codec::of(from.ty()) else { return Ok(()) };
    for (first, input) in (0..window.len).step_by(SLICE).zip(input.chunks(from.ty().bytes_for(SLICE))) {
        values.resize(SLICE.min(window.len - first), 0.0);
        decoder.decode(isa, input, values);
        let start = window.start + first as u64;
        for (&Encoding { ty, importance, .. }, output) in encodings.iter().zip(&mut *outputs) {
            let costs = importance.map(|importance| {
                costs.resize(values.len(), 0.0);
                importance.fill(start, costs);
                costs.as_slice()
            });
            let checked = match Codec::of(ty).filter(|_| ty != from.ty()) {
                None => largest_magnitude(isa, values).map(drop),
                Some(encoder) => {
                    output.resize(ty.bytes_for(window.len), 0);
                    encoder.encode(isa, values, costs, &mut output[ty.bytes_for(first)..][..ty.bytes_for(values.len())])
                }
            };
            checked.map_err(|error| explain(error, from, ty, start))?;
        }
    }
    Ok(())
}
