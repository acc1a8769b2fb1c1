//! Moving floats within each token's vector.

use super::{Call, Work, for_pieces};
use crate::program::op::{Finish, Transfer};

impl Work {
    pub(super) fn transfer(&mut self, call: Call, op: &Transfer) {
        op.pieces().for_each(|piece| self.copy_runs(call, &piece));
    }

    fn copy_runs(&mut self, call: Call, op: &Transfer) {
        let Transfer { from, to, len, finish, .. } = *op;
        call.output(&mut self.buffers, to.value, |out, buffers| {
            let input = call.input(buffers, from.value);
            for_pieces(out, to.value.width, |offset, out| {
                let input = &input[offset / to.value.width * from.value.width..];
                for run in 0..op.runs {
                    let source = &input[from.start + run * from.step..];
                    let out = &mut out[to.start + run * to.step..][..len];
                    if finish == Finish::STORE && !op.repeats {
                        out.copy_from_slice(&source[..len]);
                        continue;
                    }
                    for (index, out) in out.iter_mut().enumerate() {
                        let value = source[if op.repeats { 0 } else { index }] * finish.factor;
                        *out = if finish.adds { *out + value } else { value };
                    }
                }
            });
        });
    }
}
