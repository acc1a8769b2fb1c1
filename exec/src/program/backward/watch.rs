//! What a backward pass keeps of the gradient at each matrix's outputs.

use ggufkit_quant::internal::{Interleaving, can_rescale};

use super::{Goal, Summed, Tape, Watched};
use crate::program::op::{Backward, Op, Project, Routing, ScaleGradient, Span, Squares, Transfer};
use crate::program::tensors::Matrix;
use crate::program::value::{Value, ValueKind};

impl Tape<'_> {
    /// `gradients` are those of the outputs of `op`, where they have any.
    pub(super) fn watch(&mut self, op: &Project, gradients: &[Option<Value>]) {
        let outputs = op.outputs.iter().zip(gradients);
        let outputs: Vec<_> = outputs.filter_map(|(&(matrix, _), &gradient)| Some((matrix, gradient?))).collect();
        for &(matrix, gradient) in &outputs {
            match self.goal {
                Goal::Squares => self.sum_squares(op, matrix, gradient),
                Goal::Scales if can_rescale(matrix.ty) && matrix.tensor != self.embedding => {
                    let blocks = matrix.experts * matrix.rows * matrix.columns / matrix.ty.block_len();
                    let sums = self.new_sums(blocks, op, matrix);
                    let (routing, input) = (op.routing, op.input);
                    self.emit(Backward::Scales(ScaleGradient { matrix, routing, input, gradient, sums }));
                }
                Goal::Scales | Goal::Moments | Goal::Embeddings => {}
            }
        }
        if self.goal == Goal::Moments && !outputs.is_empty() {
            self.keep(op.routing, &outputs);
        }
    }

    fn new_sums(&mut self, len: usize, op: &Project, matrix: Matrix) -> Value {
        let sums = self.values.of_kind(ValueKind::Sums, "sums of gradients", len);
        self.sums.push(Summed { sums, matrix, factor: op.finish.factor });
        sums
    }

    fn sum_squares(&mut self, op: &Project, matrix: Matrix, input: Value) {
        let Matrix { rows, experts, tensor, .. } = matrix;
        let sums = self.new_sums(experts * rows, op, matrix);
        let routing = op.routing.map(|routing| Routing { sharing: 1, ..routing });
        self.ops.push(Op::Squares(Squares { input, sums, columns: rows, experts, routing, tensors: vec![tensor] }));
    }

    fn keep(&mut self, routing: Option<Routing>, outputs: &[(Matrix, Value)]) {
        // The pieces of a fused matrix are one tensor.
        let by_tensor = outputs.chunk_by(|a, b| a.0.tensor == b.0.tensor);
        let tensors = by_tensor.clone().map(|pieces| pieces[0].0.tensor).collect();
        let rows = by_tensor.map(|pieces| pieces.iter().map(|(matrix, _)| matrix.rows).sum()).collect();
        // Experts pool their moments where a row means the same in all, which is where their results are added up.
        let is_one_space = routing.is_none_or(|it| it.routes.is_some() && it.sharing == 1 && outputs.len() == 1);
        let layout = Interleaving::of(rows).filter(|_| is_one_space);

        let mut gradient = self.values.intermediate("gradients", outputs.iter().map(|(_, own)| own.width).sum());
        let mut start = 0;
        for &(_, own) in outputs {
            let copy = Transfer::new(Span::at(own, 0), Span::at(gradient, start), 1, own.width);
            self.ops.push(Op::Transfer(Transfer { keeps_rest: start > 0, ..copy }));
            start += own.width;
        }
        if let Some(layout) = layout.as_ref().filter(|it| it.blocks * it.side() != it.rows[0]) {
            gradient = self.interleave(gradient, layout, Routing::results(routing));
        }
        self.watched.push(Watched { tensors, gradient, layout, routing });
    }

    /// With several `results`, there is only one matrix.
    fn interleave(&mut self, joined: Value, layout: &Interleaving, results: usize) -> Value {
        let runs = results * layout.blocks;
        let blocks = self.values.intermediate("blocks of gradients", runs * layout.side());
        self.clear(blocks, joined);
        for matrix in 0..layout.rows.len() {
            let share = layout.share(matrix);
            let from = Span::at(joined, share.start * layout.blocks).every(share.len());
            let copy = Transfer::new(from, Span::at(blocks, share.start).every(layout.side()), runs, share.len());
            self.ops.push(Op::Transfer(Transfer { keeps_rest: true, ..copy }));
        }
        blocks
    }
}
