//! The GPU backend: one set of WGSL kernels, through wgpu, for Vulkan and Metal.
//!
//! `kernels` turns an operation into launches without touching a device. The memory plan reads its
//! sizes from those launches, and `backend` carries them out.

#![cfg_attr(not(feature = "gpu"), allow(dead_code, reason = "plans for GPUs are made without the backend too"))]

#[cfg(not(feature = "gpu"))]
mod absent;
#[cfg(feature = "gpu")]
mod adapter;
#[cfg(feature = "gpu")]
mod backend;
#[cfg(feature = "gpu")]
mod buffers;
#[cfg(feature = "gpu")]
mod check;
#[cfg(feature = "gpu")]
mod desk;
#[cfg(feature = "gpu")]
mod device;
#[cfg(all(test, feature = "gpu"))]
mod failures;
mod info;
mod kernels;
#[cfg(feature = "gpu")]
mod ledger;
#[cfg(feature = "gpu")]
mod memory;
#[cfg(all(feature = "gpu", target_vendor = "apple"))]
mod metal;
#[cfg(feature = "gpu")]
mod queue;
mod range;
mod sizes;
#[cfg(feature = "gpu")]
mod upload;
#[cfg(all(feature = "gpu", not(target_vendor = "apple")))]
mod vulkan;
mod work;

#[cfg(not(feature = "gpu"))]
pub use self::absent::{Adapter, Gpu};
#[cfg(not(feature = "gpu"))]
pub(crate) use self::absent::{Desk, GpuBackend, GpuFloats};
pub(crate) use self::info::Traits;
pub use self::info::{Api, GpuInfo, GpuKind, KernelCheck};
pub(crate) use self::kernels::{LARGEST_HEAD, takes_tiles};
pub(crate) use self::sizes::{memory_bytes, usage};
#[cfg(feature = "gpu")]
pub use self::{adapter::Adapter, device::Gpu};
#[cfg(feature = "gpu")]
pub(crate) use self::{backend::GpuBackend, desk::Desk, desk::GpuFloats};
