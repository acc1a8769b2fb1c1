// The last launch of every submission. It stands alone, and is no template.

struct Counter {
    // The submissions that have run, and the groups of uploads before them.
    count: u32,
    // One if the uploads before this submission arrived.
    ticket: u32,
}
@group(0) @binding(0) var<storage, read_write> counter: Counter;

@compute @workgroup_size(1)
fn main() {
    counter.count += 1u + counter.ticket;
    counter.ticket = 0u;
}
