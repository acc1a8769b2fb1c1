//! Keeping each submission short. A driver resets a GPU that spends too long on one: Windows after two seconds.

use super::kernels::Launch;
use super::{GpuInfo, GpuKind};

const GFLOP: u64 = 1_000_000_000;

/// How much a device is given at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct WorkLimit {
    /// The floating-point operations in one submission.
    pub flops: u64,
    /// Enough workgroups to fill the device. A smaller launch would leave cores idle, and end no sooner.
    pub workgroups: usize,
}

/// Some of a launch's workgroups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Slice {
    /// Where they start along the launch's `sliced_axis`.
    pub first: usize,
    pub workgroups: [usize; 3],
    pub flops: u64,
}

impl WorkLimit {
    /// ggml's Vulkan backend allows 200 GFLOP, and 4 on the smallest of AMD's integrated GPUs.
    pub const FASTEST: Self = Self { flops: 200 * GFLOP, workgroups: 1024 };

    pub fn of(info: &GpuInfo) -> Self {
        match (info.kind, info.cooperative_matrix) {
            (GpuKind::Discrete, Some(_)) => Self::FASTEST,
            (GpuKind::Discrete, None) => Self { flops: 25 * GFLOP, ..Self::FASTEST },
            (GpuKind::Integrated | GpuKind::Software, Some(_)) => Self { flops: 25 * GFLOP, workgroups: 128 },
            (GpuKind::Integrated | GpuKind::Software, None) => Self { flops: 4 * GFLOP, workgroups: 32 },
        }
    }

    /// Cuts `launch` into even slices that keep to the limit, as far as each still fills the device.
    pub(super) fn slices(&self, launch: &Launch) -> impl Iterator<Item = Slice> + use<> {
        let whole = Slice { first: 0, workgroups: launch.workgroups, flops: launch.flops };
        let axis = launch.sliced_axis.unwrap_or(0);
        let len = whole.workgroups[axis];
        let count = if launch.sliced_axis.is_some() && whole.flops > self.flops {
            let across = whole.workgroups.iter().product::<usize>() / len;
            let longest = (self.flops / whole.flops.div_ceil(len as u64)).max(1) as usize;
            let shortest = self.workgroups.div_ceil(across);
            len.div_ceil(longest).min(len / shortest).max(1)
        } else {
            1
        };
        (0..count).map(move |index| {
            let first = len * index / count;
            let mut workgroups = whole.workgroups;
            workgroups[axis] = len * (index + 1) / count - first;
            Slice { first, workgroups, flops: whole.flops / len.max(1) as u64 * workgroups[axis] as u64 }
        })
    }

    /// How many launches, of these sizes in turn, go in the next submission. One that passes the limit goes alone.
    pub(super) fn submission_len(&self, flops: impl IntoIterator<Item = u64>) -> usize {
        let totals = flops.into_iter().scan(0, |total, flops| {
            *total += flops;
            Some(*total)
        });
        totals.enumerate().take_while(|&(index, total)| index == 0 || total <= self.flops).count()
    }
}

#[cfg(all(test, feature = "gpu"))]
mod tests {
    use ggufkit_gguf::TensorType;

    use super::*;
    use crate::backend::gpu::{Traits, kernels};
    use crate::program::op::{Attend, Heads, Op, Project};
    use crate::program::tensors::Matrix;
    use crate::program::{Batch, Program, Purpose, Values};

    const SMALL_GPU: WorkLimit = WorkLimit { flops: 4 * GFLOP, workgroups: 32 };

    /// The launch that does the work of `op`.
    fn launch(op: Op, tokens: usize, position: usize) -> Launch {
        let batch = Batch { tokens, position, ..Batch::default() };
        let program = Program::of_one(op, &[tokens], Purpose::Forward);
        let launches = kernels::launches(&program.stages[0].steps[0], &batch, &Traits::TYPICAL, true);
        launches.into_iter().max_by_key(|launch| launch.flops).unwrap()
    }

    /// The `ffn_up` of a 70B Llama.
    fn product(tokens: usize) -> Launch {
        let mut values = Values::default();
        let outputs = vec![(Matrix::whole(0, TensorType::Q4_K, [8192, 28672, 1]), values.intermediate("up", 28672))];
        launch(Op::Project(Project::plain(values.intermediate("input", 8192), outputs, None)), tokens, 0)
    }

    /// The same model's attention.
    fn attention(tokens: usize, position: usize, window: Option<usize>) -> Launch {
        let shape = Heads { heads: 64, kv_heads: 8, size: 128, cells: 1 << 17 };
        launch(Op::Attend(Attend { window, ..Attend::plain(shape, false, &mut Values::default()) }), tokens, position)
    }

    #[test]
    fn launches_count_a_multiplication_and_an_addition_for_each_term() {
        assert_eq!(product(512).flops, 2 * 512 * 8192 * 28672);
        // Scores and values, for 64 heads of 128.
        assert_eq!(attention(512, 7680, None).flops, 2 * 2 * 64 * 128 * 512 * 8192);
        assert_eq!(attention(512, 7680, Some(1024)).flops, 2 * 2 * 64 * 128 * 512 * 1024);
    }

    #[test]
    fn slices_keep_to_the_limit_and_cover_every_workgroup_once() {
        let moments = kernels::desk::moments(0..28672 / 16, 28672, 512, true, &Traits::TYPICAL);
        let cases = [
            (product(512), SMALL_GPU),
            (product(16384), WorkLimit::FASTEST),
            (attention(512, 3584, None), SMALL_GPU),
            (moments, SMALL_GPU),
        ];
        for (launch, limit) in cases {
            let axis = launch.sliced_axis.unwrap();
            let mut next = 0;
            assert!(launch.flops > limit.flops);
            for slice in limit.slices(&launch) {
                assert!(slice.flops <= limit.flops, "{slice:?} of {}", launch.kernel.name);
                assert_eq!(slice.first, next);
                next += slice.workgroups[axis];
            }
            assert_eq!(next, launch.workgroups[axis]);
        }
    }

    #[test]
    fn a_launch_stays_whole_if_it_is_small_or_only_just_fills_the_device() {
        let long = attention(128, 130_560, None);
        assert!(long.flops > WorkLimit::FASTEST.flops);
        for launch in [product(64), long] {
            let slices: Vec<_> = WorkLimit::FASTEST.slices(&launch).map(|slice| slice.workgroups).collect();
            assert_eq!(slices, [launch.workgroups]);
        }
    }

    #[test]
    fn a_submission_ends_before_the_launch_that_would_pass_the_limit() {
        let limit = WorkLimit { flops: 10, workgroups: 1 };
        let lens =
            [&[][..], &[4, 0, 6, 1], &[4, 7], &[11, 0], &[0; 50]].map(|flops| limit.submission_len(flops.to_vec()));
        assert_eq!(lens, [0, 3, 1, 1, 50]);
    }
}
