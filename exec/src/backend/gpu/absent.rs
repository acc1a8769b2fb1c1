//! The backend's types in a build without the `gpu` feature, where they have no values.

#![allow(missing_docs, reason = "they are documented where they exist")]

use std::convert::Infallible;

use ggufkit_gguf::TensorSource;
use ggufkit_quant::Isa;
use ggufkit_quant::internal::Panels;

use super::{Api, GpuInfo, KernelCheck, Traits};
use crate::backend::{Backend, Fault, Logits, Observation, Share};
use crate::error::{Error, Result};
use crate::program::{Batch, Buffer, Step};

#[derive(Clone, Debug)]
pub struct Gpu(Infallible);
pub type Adapter = Gpu;
pub(crate) struct GpuBackend(Infallible);
pub(crate) struct GpuProduct(Infallible);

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

impl GpuProduct {
    pub fn new(gpu: &Gpu, _: Traits, _: u64, _: [usize; 3], _: bool) -> Result<Option<Self>> {
        match gpu.0 {}
    }

    unreachable_methods! {
        pub fn add(self: &mut Self, &Panels, &Panels) -> Result<()>;
        pub fn finish(self: Self) -> Result<Panels>;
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
