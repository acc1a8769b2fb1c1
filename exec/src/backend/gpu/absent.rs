//! The backend's types in a build without the `gpu` feature, where they have no values.

#![allow(missing_docs, reason = "they are documented where they exist")]

use std::convert::Infallible;
use std::ops::Range;

use ggufkit_gguf::TensorSource;
use ggufkit_quant::Isa;

use super::{Api, GpuInfo, KernelCheck, Traits};
use crate::backend::{Backend, Fault, Logits, Observation, Share};
use crate::error::{Error, Result};
use crate::program::{Batch, Buffer, Step};

#[derive(Clone, Debug)]
pub struct Gpu(Infallible);
pub type Adapter = Gpu;
pub(crate) struct GpuBackend(Infallible);
pub(crate) struct Desk(Infallible);
pub(crate) struct GpuFloats(Infallible);

macro_rules! unreachable_methods {
    ($($visibility:vis fn $name:ident($this:ident: $receiver:ty $(, $argument:ty)*) -> $result:ty;)*) => {
        $($visibility fn $name($this: $receiver $(, _: $argument)*) -> $result {
            match $this.0 {}
        })*
    };
}

impl Gpu {
    pub fn all(_: Api) -> Result<Vec<Self>> {
        Err(Error::NoGpu("this build lacks the `gpu` feature".into()))
    }

    unreachable_methods! {
        pub fn info(self: &Self) -> &GpuInfo;
        pub fn free_memory(self: &Self) -> Option<u64>;
        pub fn open(self: &Self, bool) -> Result<Gpu>;
        pub fn check(self: &Self, &(dyn Fn(usize) + Sync)) -> Result<Vec<KernelCheck>>;
        pub(crate) fn own_memory(self: &Self) -> u64;
        pub(crate) fn traits(self: &Self) -> Traits;
    }
}

impl GpuBackend {
    pub fn new(_: &Share, gpu: &Gpu, _: Traits, _: Isa) -> Result<Self> {
        match gpu.0 {}
    }
}

impl Desk {
    pub const BYTES: u64 = 0;

    pub fn new(gpu: &Gpu, _: Traits) -> Result<Self> {
        match gpu.0 {}
    }

    unreachable_methods! {
        pub fn reaches(self: &Self, &GpuFloats) -> bool;
        pub fn most_floats(self: &Self) -> usize;
        pub fn allocate(self: &Self, usize) -> Result<Option<GpuFloats>>;
        pub fn free(self: &mut Self, Vec<GpuFloats>) -> Result<()>;
        pub fn write(self: &mut Self, &GpuFloats, &[f32]) -> Result<()>;
        pub fn read(self: &mut Self, &GpuFloats, &mut [f32]) -> Result<()>;
        pub fn blend(self: &mut Self, &[(f32, &GpuFloats)], usize, &GpuFloats, usize) -> Result<()>;
        pub fn lengths(self: &mut Self, &GpuFloats, Option<[&GpuFloats; 2]>, usize, (&GpuFloats, Range<usize>)) -> Result<()>;
        pub fn gather(
            self: &mut Self, &[(Range<usize>, &GpuFloats, Option<&GpuFloats>)], &GpuFloats, [usize; 2], &GpuFloats
        ) -> Result<()>;
        pub fn add_product(self: &mut Self, [&GpuFloats; 3], Range<usize>, [usize; 2], bool) -> Result<()>;
        pub fn diagonal(self: &mut Self, [&GpuFloats; 2], usize) -> Result<()>;
        pub fn factor(self: &mut Self, [&GpuFloats; 3], usize) -> Result<()>;
        pub fn turn(self: &mut Self, [&GpuFloats; 2], usize, usize) -> Result<()>;
        pub fn aim(self: &mut Self, [&GpuFloats; 5], usize, Range<usize>, bool, f32) -> Result<()>;
    }
}

impl<'a> Backend<'a> for GpuBackend {
    unreachable_methods! {
        fn load(self: &mut Self, &'a dyn TensorSource, &Step) -> Result<()>;
        fn unload(self: &mut Self) -> Result<()>;
        fn run(self: &mut Self, &Step, &Batch) -> Result<()>;
        fn read(self: &mut Self, Buffer, &mut [f32]) -> Result<()>;
        fn write(self: &mut Self, Buffer, &[f32]) -> Result<()>;
        fn wait(self: &mut Self) -> Result<()>;
        fn take_fault(self: &mut Self) -> Option<Fault>;
        fn logits(self: &Self) -> Logits<'_>;
        fn score(self: &mut Self, &[u32], usize, Option<Logits>) -> Result<Option<Vec<Observation>>>;
        fn allocated(self: &Self) -> u64;
    }
}
