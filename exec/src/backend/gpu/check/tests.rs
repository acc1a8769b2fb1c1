//! Every kernel variant, translated for devices that the tests do not have.

use std::collections::HashSet;

use naga::valid::{Capabilities, ValidationFlags, Validator};

use super::cases::Cases;
use crate::backend::gpu::kernels::{self, Kernel, factor};
use crate::backend::gpu::ledger::RECEIPT;
use crate::backend::gpu::{Api, Traits};
use crate::program::{Batch, Program};

/// The limits of every Apple GPU since the A14 and M1, from Apple's Metal feature set tables.
const METAL_THREADGROUP_BYTES: usize = 32 << 10;
const METAL_THREADS: usize = 1024;
/// Of Metal's 31 buffer arguments, wgpu keeps two.
const METAL_BUFFERS: usize = 29;

fn kernels_of(cases: Cases, traits: Traits) -> HashSet<Kernel> {
    let mut all = HashSet::new();
    for case in cases.all {
        let program = Program::of_one(case.op, &case.batches, case.purpose);
        let step = &program.stages[0].steps[0];
        let traits = traits.limited_to(case.max_buffer);
        let mut position = 0;
        for tokens in case.batches {
            let batch = Batch { tokens, position, ..Batch::default() };
            all.extend(kernels::launches(step, &batch, &traits, false).into_iter().map(|launch| launch.kernel));
            position += if step.is_by_sequence { 1 } else { tokens };
        }
    }
    all
}

fn kernels_for(traits: Traits) -> HashSet<Kernel> {
    let mut all = kernels_of(Cases::new(), traits);
    all.extend(kernels_of(Cases::of_batches(), traits));
    all.extend([false, true].map(|reference| kernels::score(1, 1000, reference, &traits).kernel));
    all.extend([false, true].map(|upper| kernels::desk::moments(0..1, 16, 1, upper, &traits).kernel));
    for is_long in [false, true] {
        let factors = [1.0; 4];
        all.insert(kernels::desk::blend(&factors[..4 * usize::from(is_long)], 1, 1, &traits).kernel);
        all.insert(kernels::desk::lengths(0..1, 16, is_long, &traits).kernel);
        all.insert(kernels::desk::gather(0..1, [1, 16], is_long, &traits).kernel);
    }
    let rows = 0..16;
    let mut of_factors =
        vec![factor::diagonal(16, &traits), factor::arrange(16, &traits), factor::turn(16, &rows, &traits)];
    of_factors.extend(factor::cholesky(80, &traits).chain(factor::solve(80, 16, &traits)));
    for is_whole in [false, true] {
        of_factors.extend([factor::pull(16, &rows, is_whole, &traits), factor::aim(16, &rows, is_whole, 1.0, &traits)]);
    }
    all.extend(of_factors.into_iter().map(|launch| launch.kernel));
    let names: HashSet<_> = all.iter().map(|kernel| kernel.name).collect();
    let for_other_devices = if traits.cooperative.is_some() { "attend_tiles" } else { "attend_matrices" };
    for (name, _) in kernels::TEMPLATES {
        assert!(names.contains(name) || *name == for_other_devices, "no case reaches {name}");
    }
    all
}

/// Parses and validates a kernel, and checks it against the device's workgroup memory.
fn validated(kernel: &Kernel, workgroup_memory: usize) -> (naga::Module, naga::valid::ModuleInfo) {
    let source = kernel.source();
    let module = naga::front::wgsl::parse_str(&source)
        .unwrap_or_else(|error| panic!("{kernel:?}: {}", error.emit_to_string(&source)));
    let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module);
    let info = info.unwrap_or_else(|error| panic!("{kernel:?}: {}", error.emit_to_string(&source)));
    let shared = module.global_variables.iter().filter(|(handle, variable)| {
        variable.space == naga::AddressSpace::WorkGroup && !info.get_entry_point(0)[*handle].is_empty()
    });
    let bytes: u32 =
        shared.map(|(_, variable)| module.types[variable.ty].inner.size(module.to_ctx()).next_multiple_of(16)).sum();
    assert!(bytes as usize <= workgroup_memory, "{kernel:?} shares {bytes} bytes");
    (module, info)
}

#[test]
fn every_kernel_translates_to_metal_within_its_limits() {
    let apple = Traits { api: Api::Metal, workgroup_memory: METAL_THREADGROUP_BYTES, ..Traits::TYPICAL };
    for kernel in kernels_for(apple).union(&kernels_for(Traits { cooperative: Some((8, 32)), ..apple })) {
        let (module, info) = validated(kernel, METAL_THREADGROUP_BYTES);
        assert!(kernel.threads <= METAL_THREADS && kernel.bindings.len() <= METAL_BUFFERS, "{kernel:?}");
        let options =
            naga::back::msl::Options { lang_version: (2, 4), fake_missing_bindings: true, ..Default::default() };
        let (metal, _) = naga::back::msl::write_string(&module, &info, &options, &Default::default()).unwrap();
        let is_cooperative = kernel.constants.contains(&("FRAGMENT", 8));
        assert_eq!(metal.contains("simdgroup_multiply_accumulate"), is_cooperative, "{kernel:?}");
    }
}

#[test]
fn cooperative_kernels_are_valid_for_wide_and_narrow_subgroups() {
    for (lanes, workgroup_memory) in [(32, 48 << 10), (64, 64 << 10), (64, 32 << 10)] {
        let traits = Traits { cooperative: Some((16, lanes)), workgroup_memory, ..Traits::TYPICAL };
        let cooperative = kernels_for(traits).into_iter().filter(|kernel| kernel.constants.contains(&("FRAGMENT", 16)));
        // Formats differ in nothing that depends on the subgroup.
        let chosen: Vec<_> = cooperative
            .filter(|kernel| !kernel.parts.iter().any(|part| part.format.to_string().starts_with("IQ")))
            .collect();
        assert!(chosen.len() > 20);
        chosen.iter().for_each(|kernel| drop(validated(kernel, workgroup_memory)));
    }
}

#[test]
fn the_receipt_translates_to_metal() {
    let module = naga::front::wgsl::parse_str(RECEIPT).unwrap();
    let info = Validator::new(ValidationFlags::all(), Capabilities::empty()).validate(&module).unwrap();
    let options = naga::back::msl::Options { fake_missing_bindings: true, ..Default::default() };
    let (metal, _) = naga::back::msl::write_string(&module, &info, &options, &Default::default()).unwrap();
    assert!(metal.contains("kernel void"), "{metal}");
}

#[test]
fn the_proof_on_opening_reaches_every_cooperative_kernel_and_shape_of_tile() {
    let shapes = |kernels: HashSet<Kernel>| -> HashSet<_> {
        let value = |kernel: &Kernel, name| kernel.constants.iter().find(|(own, _)| *own == name).copied();
        let cooperative = kernels.into_iter().filter(|kernel| value(kernel, "FRAGMENT").is_some());
        cooperative.map(|kernel| (kernel.name, value(&kernel, "TOKENS"), value(&kernel, "ROW_WARPS"))).collect()
    };
    for (cooperative, workgroup_memory) in [((16, 32), 48 << 10), ((16, 64), 32 << 10), ((8, 32), 32 << 10)] {
        let traits = Traits { cooperative: Some(cooperative), workgroup_memory, ..Traits::TYPICAL };
        let proved = shapes(kernels_of(Cases::of_batches(), traits));
        assert!(proved.len() >= 2);
        assert_eq!(proved, shapes(kernels_for(traits)));
    }
}
