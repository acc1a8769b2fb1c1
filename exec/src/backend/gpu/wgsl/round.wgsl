// A workgroup rotates one run of keys or values, rounds it, and rotates it back. It has a thread for each value of a block.

{{ bind("out", "f32") }}

var<workgroup> run: array<f32, RUN>;

// To nearest even, with so many low bits dropped. A device may truncate when it converts to f16, or not convert at all.
fn shortened(value: f32, dropped: u32) -> f32 {
    let bits = bitcast<u32>(value);
    let raised = bits + (1u << (dropped - 1u)) - 1u + ((bits >> dropped) & 1u);
    return bitcast<f32>(raised >> dropped << dropped);
}

fn as_half(value: f32) -> f32 {
    return select(shortened(value, 13u), round(value * 0x1p24f) * 0x1p-24f, abs(value) < 0x1p-14f);
}

fn inverse_of(spacing: f32) -> f32 {
    return select(1.0 / spacing, 0.0, abs(spacing) < 0x1p-126f);
}

{% if ROTATES %}
fn hadamard(thread: u32) {
    for (var apart = 1u; apart < RUN; apart *= 2u) {
        let factor = select(1.0, NORMALISER, 2u * apart == RUN);
        for (var pair = thread; pair < RUN / 2u; pair += THREADS) {
            let at = pair / apart * 2u * apart + pair % apart;
            let first = run[at];
            let second = run[at + apart];
            run[at] = (first + second) * factor;
            run[at + apart] = (first - second) * factor;
        }
        workgroupBarrier();
    }
}
{% endif %}

{% if TABLED is defined %}
fn nearest_level(scaled: f32) -> f32 {
    var levels = array<f32, 16>({{ iq4_levels | join(", ") }});
    var level = levels[0];
    for (var index = 1u; index < 16u; index++) {
        level = select(level, levels[index], 2.0 * scaled >= levels[index - 1u] + levels[index]);
    }
    return level;
}
{% endif %}

// `value` is one of the block that begins at `start`.
fn rounded(start: u32, value: f32) -> f32 {
{% if BF16 is defined %}
    return shortened(value, 16u);
{% else %}
    var extreme = 0.0;
    var least = value;
    var greatest = value;
    for (var at = start; at < start + THREADS; at++) {
        extreme = select(extreme, run[at], abs(run[at]) > abs(extreme));
        least = min(least, run[at]);
        greatest = max(greatest, run[at]);
    }
  {% if SIGNED is defined %}
    let zero = f32(SIGNED / 2u);
    let spacing = extreme / -zero;
    return (clamp(floor(value * inverse_of(spacing) + (zero + 0.5)), 0.0, f32(SIGNED - 1u)) - zero) * as_half(spacing);
  {% elif OFFSET is defined %}
    let spacing = (greatest - least) / f32(OFFSET - 1u);
    return floor((value - least) * inverse_of(spacing) + 0.5) * as_half(spacing) + as_half(least);
  {% elif TABLED is defined %}
    let inverse = inverse_of(extreme / f32({{ iq4_levels[0] }}));
    var products = 0.0;
    var squares = 0.0;
    for (var at = start; at < start + THREADS; at++) {
        let level = nearest_level(run[at] * inverse);
        let weight = run[at] * run[at];
        products += weight * level * run[at];
        squares += weight * level * level;
    }
    return nearest_level(value * inverse) * select(as_half(products / squares), 0.0, squares == 0.0);
  {% else %}
    let spacing = abs(extreme) / 127.0;
    return round(value * inverse_of(spacing)) * as_half(spacing);
  {% endif %}
{% endif %}
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    // Only under BF16 can a token's last run be short.
    let count = min(RUN, WIDTH - id.x * RUN);
    let first = id.y * WIDTH + id.x * RUN;
    for (var at = thread; at < count; at += THREADS) {
        run[at] = out[first + at];
        watch(run[at]);
    }
    workgroupBarrier();
    {{ "hadamard(thread);" if ROTATES }}
    for (var start = 0u; start < RUN; start += THREADS) {
        let result = rounded(start, run[start + thread]);
        workgroupBarrier();
        run[start + thread] = result;
    }
    workgroupBarrier();
    {{ "hadamard(thread);" if ROTATES }}
    for (var at = thread; at < count; at += THREADS) {
        out[first + at] = run[at];
    }
}
