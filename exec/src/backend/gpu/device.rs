//! An open GPU: its buffers, its compiled kernels and its failures.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use wgpu::{BufferUsages, Features};

use super::adapter::{Adapter, COOPERATIVE, REQUIRED};
use super::kernels::{Args, Kernel};
use super::ledger::Ledger;
use super::{GpuInfo, GpuKind, Traits};
use crate::error::{Error, Result};

/// An open GPU. Clones share it.
#[derive(Clone, Debug)]
pub struct Gpu(pub(super) Arc<Shared>);

#[derive(Debug)]
pub(super) struct Shared {
    adapter: Adapter,
    pub device: wgpu::Device,
    pub ledger: Ledger,
    pub pipelines: Mutex<HashMap<Kernel, Pipeline>>,
    /// The first thing that went wrong. wgpu reports it by callback.
    failure: Arc<OnceLock<String>>,
    /// The bytes that may still be allocated, which tests lower.
    pub allowance: AtomicU64,
}

#[derive(Clone, Debug)]
pub(super) struct Pipeline {
    pub raw: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
}

impl Gpu {
    #[allow(unsafe_code, reason = "wgpu's opt-in for cooperative matrices")]
    pub(super) fn new(adapter: Adapter) -> Result<Self> {
        let mut features = REQUIRED;
        if adapter.info.cooperative_matrix.is_some() {
            features |= adapter.raw.features() & COOPERATIVE;
        }
        if adapter.memory().is_some_and(|memory| memory.maps_weights) {
            features |= adapter.raw.features() & Features::MAPPABLE_PRIMARY_BUFFERS;
        }
        let descriptor = wgpu::DeviceDescriptor {
            required_features: features,
            required_limits: adapter.raw.limits(),
            // SAFETY: the only experimental feature is cooperative matrices, in shapes that the adapter lists.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let opened = pollster::block_on(adapter.raw.request_device(&descriptor));
        let (device, queue) = opened.map_err(|cause| Error::NoGpu(format!("{}: {cause}", adapter.info.name)))?;
        let failure = Arc::<OnceLock<String>>::default();
        let on_error = failure.clone();
        let on_loss = failure.clone();
        device.on_uncaptured_error(Arc::new(move |error| drop(on_error.set(error.to_string()))));
        device.set_device_lost_callback(move |_, message| {
            drop(on_loss.set(format!("the device was lost {message}").trim().into()))
        });
        let ledger = Ledger::new(&device, queue);
        let allowance = AtomicU64::new(u64::MAX);
        Ok(Self(Arc::new(Shared { adapter, device, ledger, pipelines: Mutex::default(), failure, allowance })))
    }

    /// The GPU's name and limits.
    pub fn info(&self) -> &GpuInfo {
        &self.0.adapter.info
    }

    /// The bytes that it can still allocate, if the driver tells.
    pub fn free_memory(&self) -> Option<u64> {
        self.0.adapter.free_memory()
    }

    /// The bytes that it can hold before it takes any of the host's memory.
    pub(crate) fn own_memory(&self) -> u64 {
        match self.info().kind {
            GpuKind::Discrete => u64::MAX,
            GpuKind::Integrated | GpuKind::Software => self.0.adapter.memory().map_or(0, |memory| memory.own),
        }
    }

    pub(crate) fn traits(&self) -> Traits {
        Traits::of(self.info())
    }

    /// Whether weights can be written where the GPU reads them, with no copy between.
    pub(super) fn maps_weights(&self) -> bool {
        self.0.device.features().contains(Features::MAPPABLE_PRIMARY_BUFFERS)
    }

    pub(super) fn lost(&self, cause: impl ToString) -> Error {
        let cause = self.0.failure.get_or_init(|| cause.to_string()).clone();
        Error::GpuLost { device: self.info().name.clone(), cause }
    }

    /// Fails if anything has gone wrong on the device.
    pub(super) fn status(&self) -> Result<()> {
        self.0.failure.get().map_or(Ok(()), |cause| Err(self.lost(cause)))
    }

    /// Waits for all submitted work.
    pub(super) fn wait(&self) -> Result<()> {
        // wgpu's own `poll` panics when the device is lost.
        let waited = self.0.device.as_core().map(|device| device.poll(wgpu::wgt::PollType::wait_indefinitely()));
        waited.transpose().map_err(|cause| self.lost(cause))?;
        self.status()
    }

    /// A buffer of zeros. With `MAP_WRITE` it starts mapped.
    pub(super) fn buffer(&self, bytes: u64, usage: BufferUsages) -> Result<wgpu::Buffer> {
        let refused = || Error::GpuMemory { device: self.info().name.clone(), bytes };
        self.status()?;
        self.0
            .allowance
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(bytes))
            .map_err(|_| refused())?;
        let scope = self.0.device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let mapped_at_creation = usage.contains(BufferUsages::MAP_WRITE);
        let buffer = self.0.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: bytes,
            usage,
            mapped_at_creation,
        });
        match pollster::block_on(scope.pop()) {
            Some(_) => Err(refused()),
            None => self.status().map(|()| buffer),
        }
    }

    /// Frees a buffer now, whatever still refers to it.
    pub(super) fn free(&self, buffer: &wgpu::Buffer) {
        self.0.allowance.fetch_add(buffer.size(), Ordering::Relaxed);
        buffer.destroy();
    }

    pub(super) fn pipeline(&self, kernel: &Kernel) -> Result<Pipeline> {
        let pipelines = || self.0.pipelines.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pipeline) = pipelines().get(kernel) {
            return Ok(pipeline.clone());
        }
        let pipeline = self.compile(kernel);
        self.status()?;
        Ok(pipelines().entry(kernel.clone()).or_insert(pipeline).clone())
    }

    #[allow(unsafe_code, reason = "kernels run without wgpu's added checks")]
    pub(super) fn compile(&self, kernel: &Kernel) -> Pipeline {
        let device = &self.0.device;
        let label = Some(kernel.name);
        let descriptor =
            wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(kernel.source().into()) };
        // SAFETY: every loop has a bound, and every index follows from sizes that the plan allocated.
        // Token and expert numbers are checked or clamped before they serve as indices.
        let module = unsafe { device.create_shader_module_trusted(descriptor, wgpu::ShaderRuntimeChecks::unchecked()) };
        let entry = |(binding, &(_, writes)): (u32, &(_, bool))| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: wgpu::BufferBindingType::Storage { read_only: !writes },
                has_dynamic_offset: false,
                min_binding_size: None,
            },
            count: None,
        };
        let entries: Vec<_> = (0..).zip(&kernel.bindings).map(entry).collect();
        let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
        let descriptor = wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &[Some(&layout)],
            immediate_size: size_of::<Args>() as u32,
        };
        let raw = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&device.create_pipeline_layout(&descriptor)),
            module: &module,
            entry_point: None,
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        Pipeline { raw, layout }
    }
}
