//! Moving tensor data from a source to a writer, through a fixed window on each thread.
//!
//! Every thread reads, converts and writes its own windows, so the three overlap, and memory is a
//! few megabytes a thread whatever the model.

use std::sync::{Mutex, PoisonError};

use ggufkit_gguf::{Error, Result, TensorInfo, TensorSource, TensorType, Writer};

use crate::codec::{Codec, EncodeError, largest_magnitude};
use crate::parallel::share;
use crate::plan::PlannedTensor;
use crate::simd::Isa;

/// Values that are read, and written, in one call.
const WINDOW: u64 = 1 << 18;
/// Values that are held as f32 at once; few enough to stay in the first-level cache.
const SLICE: usize = 4096;

/// A run of values of one output tensor.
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
    output: Vec<u8>,
}

pub(crate) fn run(
    source: &dyn TensorSource,
    tensors: &[PlannedTensor],
    writer: &Writer,
    isa: Isa,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<()> {
    // Windows are handed out in order, so the earliest failure is the same on every run.
    let failure: Mutex<Option<(usize, Error)>> = Mutex::new(None);
    let failure = || failure.lock().unwrap_or_else(PoisonError::into_inner);
    let windows = tensors.iter().enumerate().flat_map(|(index, tensor)| {
        windows(&tensor.info).map(move |(start, len)| Window { tensor: index, start, len })
    });
    let mut buffers: Vec<_> = (0..rayon::current_num_threads()).map(|_| Buffers::default()).collect();
    share(&mut buffers, windows.enumerate().take_while(|_| failure().is_none()), |buffers, (number, window)| {
        match convert(source, &tensors[window.tensor], window, writer, isa, buffers) {
            Ok(()) => progress(buffers.input.len() as u64),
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

/// The start and length of each window: whole rows where they fit, since a checkpoint may have to rearrange them.
pub(crate) fn windows(info: &TensorInfo) -> impl Iterator<Item = (u64, usize)> + Send + use<> {
    // A tensor of unknown type is just its bytes.
    let is_opaque = matches!(info.ty(), TensorType::Unknown(_));
    let (total, row) = (if is_opaque { info.byte_len() } else { info.elements() }, info.row_len().max(1));
    let step = if row <= WINDOW { WINDOW / row * row } else { WINDOW };
    (0..total).step_by(step as usize).map(move |start| (start, step.min(total - start) as usize))
}

fn convert(
    source: &dyn TensorSource,
    planned: &PlannedTensor,
    window: Window,
    writer: &Writer,
    isa: Isa,
    Buffers { input, values, costs, output }: &mut Buffers,
) -> Result<()> {
    let (from, to) = (source.tensors()[planned.source].ty(), planned.info.ty());
    let offset = |ty: TensorType| ty.bytes_for(window.start as usize) as u64;
    input.resize(from.bytes_for(window.len), 0);
    source.read(planned.source, offset(from), input)?;
    // Integer tensors have no codec, and nothing to check.
    let Some((decoder, encoder)) = Codec::of(from).zip(Codec::of(to)) else {
        return writer.write(window.tensor, offset(to), input);
    };

    output.resize(to.bytes_for(window.len), 0);
    let slices = input.chunks(from.bytes_for(SLICE)).zip(output.chunks_mut(to.bytes_for(SLICE)));
    for (first, (input, output)) in (0..window.len).step_by(SLICE).zip(slices) {
        values.resize(SLICE.min(window.len - first), 0.0);
        decoder.decode(isa, input, values);
        let start = window.start + first as u64;
        let costs = planned.importance.as_ref().map(|importance| {
            costs.resize(values.len(), 0.0);
            importance.fill(start, costs);
            costs.as_slice()
        });
        let checked = if from == to {
            largest_magnitude(isa, values).map(drop)
        } else {
            encoder.encode(isa, values, costs, output)
        };
        checked.map_err(|error| Error::model(source.path(), explain(error, &planned.info, start)))?;
    }
    writer.write(window.tensor, offset(to), if from == to { input } else { output })
}

/// Words an error met in the values from `start` on of `tensor`.
fn explain(error: EncodeError, tensor: &TensorInfo, start: u64) -> String {
    let name = tensor.name();
    match error {
        EncodeError::NotFinite(index) => {
            let position = start + index as u64;
            let (row, column) = (position / tensor.row_len(), position % tensor.row_len());
            format!("tensor {name} holds NaN or infinity at row {row}, column {column}; the source model is damaged")
        }
        EncodeError::Unsupported(_) => format!("tensor {name}: {error}"),
        EncodeError::OutOfRange(magnitude) => format!(
            "tensor {name} holds a value of magnitude {magnitude:e}, beyond the range of {}; use BF16 or F32",
            tensor.ty()
        ),
    }
}
