// A workgroup lists the best entries of one token, in rising order. It finds the least score that gets in, bit by
// bit. Each thread has a run of neighbouring entries, so that it knows where its own go in the list.

{{ bind("scores", "f32") }}
{{ bind("chosen", "f32") }}

// For each thread: how many of its entries are above the least score, and how many equal it.
var<workgroup> counts: array<vec2<u32>, THREADS>;

// Bits that are ordered as the scores are. The two zeros are one.
fn merit(token: u32, entry: u32) -> u32 {
    let bits = bitcast<u32>(scores[token * args.cells + entry]);
    return select(bits | 0x80000000u, ~bits, bits > 0x80000000u);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let token = id.x;
    let visible = (args.position + token + 1u) / RATIO;
    if visible <= CHOSEN {
        for (var place = thread; place < CHOSEN; place += THREADS) {
            chosen[token * CHOSEN + place] = select(-1.0, f32(place), place < visible);
        }
        return;
    }
    let run = (visible + THREADS - 1u) / THREADS;
    let first = thread * run;
    let end = min(first + run, visible);
    var least = 0u;
    for (var bit = 0x80000000u; bit > 0u; bit >>= 1u) {
        var reaching = 0.0;
        for (var entry = first; entry < end; entry++) {
            reaching += f32(merit(token, entry) >= (least | bit));
        }
        least |= select(0u, bit, workgroup_sum(reaching, thread) >= f32(CHOSEN));
    }

    var own = vec2(0u);
    for (var entry = first; entry < end; entry++) {
        own += vec2(u32(merit(token, entry) > least), u32(merit(token, entry) == least));
    }
    counts[thread] = own;
    workgroupBarrier();
    var earlier = vec2(0u);
    var ties = CHOSEN;
    for (var other = 0u; other < THREADS; other++) {
        earlier += select(vec2(0u), counts[other], other < thread);
        ties -= counts[other].x;
    }
    for (var entry = first; entry < end; entry++) {
        let is_above = merit(token, entry) > least;
        let is_tied = merit(token, entry) == least;
        if is_above || (is_tied && earlier.y < ties) {
            chosen[token * CHOSEN + earlier.x + min(earlier.y, ties)] = f32(entry);
        }
        earlier += vec2(u32(is_above), u32(is_tied));
    }
}
