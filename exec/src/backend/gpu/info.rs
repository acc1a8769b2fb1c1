//! What is known of a GPU.

use super::work::WorkLimit;

/// A way to program GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Api {
    /// On Linux and Windows.
    Vulkan,
    /// On macOS.
    Metal,
}

impl Api {
    /// The one for this operating system.
    pub const NATIVE: Self = if cfg!(target_vendor = "apple") { Self::Metal } else { Self::Vulkan };

    /// Its name in flags and reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Vulkan => "vulkan",
            Self::Metal => "metal",
        }
    }
}

/// What kind of device an adapter is, from the most preferred to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GpuKind {
    /// It has memory of its own.
    Discrete,
    /// It shares the computer's memory.
    Integrated,
    /// It is the CPU, and slower than the CPU backend.
    Software,
}

/// An adapter and its limits.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GpuInfo {
    /// How it is programmed.
    pub api: Api,
    /// What it calls itself.
    pub name: String,
    /// The driver and its version.
    pub driver: String,
    /// What kind of device it is.
    pub kind: GpuKind,
    /// The bytes of its memory, if the driver tells.
    pub memory: Option<u64>,
    /// The bytes of its largest buffer.
    pub max_buffer: u64,
    /// The bytes that a workgroup's threads can share.
    pub workgroup_memory: u64,
    /// The fewest and the most threads in a subgroup.
    pub subgroup_sizes: (usize, usize),
    /// The side of its cooperative matrices of f16 with f32 sums, if it has square ones. An adapter gives its driver's
    /// claim, and an open GPU what it has proved.
    pub cooperative_matrix: Option<usize>,
    /// Why the cooperative matrices that its driver offers are not used, if they are not to be trusted.
    pub cooperative_obstacle: Option<String>,
    /// Why the kernels cannot run on it, if they cannot.
    pub obstacle: Option<String>,
}

/// One kernel beside the CPU, on random inputs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelCheck {
    /// What was run.
    pub name: String,
    /// The largest difference, relative to the largest expected value.
    pub error: f64,
    /// What rounding can explain.
    pub tolerance: f64,
}

impl KernelCheck {
    /// Whether the kernel is right.
    pub fn passed(&self) -> bool {
        self.error <= self.tolerance
    }
}

/// What shapes a device's kernels and allocations.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Traits {
    pub max_buffer: u64,
    pub workgroup_memory: usize,
    /// As many threads as every subgroup has, up to 32.
    pub team: usize,
    /// The side of a cooperative matrix, and the most threads that a subgroup may have.
    pub cooperative: Option<(usize, usize)>,
    pub api: Api,
    pub work: WorkLimit,
}

impl Traits {
    /// Kernels address bytes with 32 bits.
    const LARGEST_BUFFER: u64 = 1 << 31;

    /// A GPU that is only described. Beside `max_buffer`, traits change allocations by little or nothing.
    pub const TYPICAL: Self = Self {
        max_buffer: Self::LARGEST_BUFFER,
        workgroup_memory: 32 << 10,
        team: 32,
        cooperative: None,
        api: Api::Vulkan,
        work: WorkLimit::FASTEST,
    };

    pub fn of(info: &GpuInfo) -> Self {
        Self {
            max_buffer: info.max_buffer.min(Self::LARGEST_BUFFER),
            workgroup_memory: info.workgroup_memory as usize,
            team: info.subgroup_sizes.0.min(32),
            cooperative: info.cooperative_matrix.map(|side| (side, info.subgroup_sizes.1)),
            api: info.api,
            work: WorkLimit::of(info),
        }
    }

    pub fn limited_to(self, max_buffer: Option<u64>) -> Self {
        Self { max_buffer: self.max_buffer.min(max_buffer.unwrap_or(u64::MAX)), ..self }
    }
}
