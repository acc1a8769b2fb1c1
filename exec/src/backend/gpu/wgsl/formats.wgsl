// Unpacking weights, for each matrix of a kernel. A dollar sign stands for the matrix's number.
//
// The block layouts are ggml's (MIT licence, the ggml authors), in the planes that
// ggufkit-quant's `device` module describes. Addresses count bytes.

// 32 weights: scale × code − min, with signed bytes as codes, and a scale and min for each half.
struct Group {
    low: vec4<u32>,
    high: vec4<u32>,
    scales: vec2<f32>,
    mins: vec2<f32>,
}

struct Codes {
    low: vec4<u32>,
    high: vec4<u32>,
}

const ONES = 0x01010101u;

fn centred(codes: Codes, scales: vec2<f32>, zero: f32) -> Group {
    return Group(codes.low, codes.high, scales, scales * zero);
}

fn nibbles(quad: vec4<u32>) -> Codes {
    return Codes(quad & vec4(15u * ONES), (quad >> vec4(4u)) & vec4(15u * ONES));
}

fn pairs(words: vec2<u32>) -> Codes {
    let low = words.xyxy >> vec4(0u, 0u, 2u, 2u);
    return Codes(low & vec4(3u * ONES), (low >> vec4(4u)) & vec4(3u * ONES));
}

fn bits(word: u32) -> Codes {
    let low = vec4(word) >> vec4(0u, 1u, 2u, 3u);
    return Codes(low & vec4(ONES), (low >> vec4(4u)) & vec4(ONES));
}

fn under(codes: Codes, top: Codes, shift: u32) -> Codes {
    return Codes(codes.low | (top.low << vec4(shift)), codes.high | (top.high << vec4(shift)));
}

// Negates the bytes of 32 magnitudes, none of them zero, whose bit is set in `signs`.
fn with_signs(magnitudes: Codes, signs: u32) -> Codes {
    let low = (((vec4(signs) >> vec4(0u, 4u, 8u, 12u)) & vec4(15u)) * 0x00204081u) & vec4(ONES);
    let high = (((vec4(signs) >> vec4(16u, 20u, 24u, 28u)) & vec4(15u)) * 0x00204081u) & vec4(ONES);
    return Codes((magnitudes.low ^ (low * 255u)) + low, (magnitudes.high ^ (high * 255u)) + high);
}

// Four fields of seven signs, each with the eighth that makes its count even.
fn even_signs(sevens: vec4<u32>) -> u32 {
    let eights = (sevens | ((countOneBits(sevens) & vec4(1u)) << vec4(7u))) << vec4(0u, 8u, 16u, 24u);
    return eights.x | eights.y | eights.z | eights.w;
}

fn fields(word: u32, width: u32, mask: u32) -> vec4<u32> {
    return (vec4(word) >> (vec4(0u, 1u, 2u, 3u) * width)) & vec4(mask);
}

fn odd(sub_scales: vec2<u32>) -> vec2<f32> {
    return vec2<f32>(2u * sub_scales + 1u);
}

// IQ1's coordinates of −8, 0 and 8, moved up or down by one, plus nine.
fn shifted(points: Codes, down: vec4<u32>) -> Codes {
    let shifts = (10u - 2u * down) * ONES;
    let mask = vec4(31u * ONES);
    return Codes(((points.low & mask) + shifts.xxyy) & mask, ((points.high & mask) + shifts.zzww) & mask);
}

// Half of an unsigned E4M3 value, since the levels are doubled. The code for NaN counts as zero.
fn e4m3_half(code: u32) -> f32 {
    let exponent = (code >> 3u) & 15u;
    let steps = select((8u + (code & 7u)) << (max(exponent, 1u) - 1u), code & 7u, exponent == 0u);
    return select(f32(steps) / 1024.0, 0.0, code == 0x7fu);
}

// Small tables are copied here: one, or two where a workgroup reads two matrices.
var<workgroup> tables: array<u32, {{ 1024 if FUSES is defined else 512 }}>;

{% for part in parts %}
{% set p = loop.index0 %}
{% set type = part.format %}
{% set table_at = 512 * p if FUSES is defined else 0 %}
{{ bind("weights" ~ p, "vec4<u32>") }}
{{ bind("out" ~ p, "f32") }}

fn quad$(at: u32) -> vec4<u32> {
    return weights$[at >> 4u];
}

fn word$(at: u32) -> u32 {
    return weights$[at >> 4u][(at >> 2u) & 3u];
}

fn words$(at: u32) -> vec2<u32> {
    let both = quad$(at);
    return select(both.xy, both.zw, (at & 8u) != 0u);
}

// The bytes from an address to the end of its word.
fn tail$(at: u32) -> u32 {
    return word$(at) >> (8u * (at & 3u));
}

fn half$(at: u32) -> f32 {
    return unpack2x16float(tail$(at)).x;
}

fn row$(expert: u32, row: u32) -> u32 {
    return {{ 4 * part.table_words }}u + (expert * {{ part.rows }}u + min(row, {{ part.rows - 1 }}u)) * {{ part.row_bytes }}u;
}

// The matrix's own factor, and the bias that follows it.
fn adjustment$(expert: u32, row: u32) -> vec2<f32> {
    var result = vec2(1.0, 0.0);
{% if part.scale_at is not none %}
    result.x = constant_at({{ part.scale_at }}u + expert);
{% endif %}
{% if part.bias_at is not none %}
    result.y = constant_at({{ part.bias_at }}u + expert * {{ part.bias_stride }}u + row);
{% endif %}
    return result;
}

fn output_at$(result: u32, row: u32) -> u32 {
    return result * {{ part.out_rows }}u + {{ part.first_row }}u + row;
}

fn fill_table$(thread: u32) {
{% if 0 < part.table_words <= 512 %}
    for (var index = thread; index < {{ part.table_words }}u; index += THREADS) {
        tables[{{ table_at }}u + index] = word$(4u * index);
    }
    workgroupBarrier();
{% endif %}
}

{% if part.table_words > 0 %}
fn entry$(index: u32) -> u32 {
    return {% if part.table_words <= 512 %}tables[{{ table_at }}u + index]{% else %}word$(4u * index){% endif %};
}

fn entries$(indices: vec4<u32>) -> vec4<u32> {
    return vec4(entry$(indices.x), entry$(indices.y), entry$(indices.z), entry$(indices.w));
}

// Four points of eight coordinates.
fn points$(numbers: vec4<u32>) -> Codes {
    let halves = vec4(0u, 1u, 0u, 1u);
    return Codes(entries$(2u * numbers.xxyy + halves), entries$(2u * numbers.zzww + halves));
}

// The levels of the low nibbles of 16 bytes, and of the high ones.
fn levels$(quad: vec4<u32>) -> Codes {
    let front = entries$(quad & vec4(255u)) | (entries$((quad >> vec4(8u)) & vec4(255u)) << vec4(8u));
    let back = entries$((quad >> vec4(16u)) & vec4(255u)) | (entries$(quad >> vec4(24u)) << vec4(8u));
    return Codes((front & vec4(0xffffu)) | (back << vec4(16u)), (front >> vec4(16u)) | (back & vec4(0xffff0000u)));
}
{% endif %}

{% if FLOATS %}
fn unpack$(row: u32, index: u32) -> Eight {
{% if type == "F32" %}
    return Eight(bitcast<vec4<f32>>(quad$(row + 32u * index)), bitcast<vec4<f32>>(quad$(row + 32u * index + 16u)));
{% elif type == "F16" %}
    return widen(quad$(row + 16u * index));
{% else %}
    let quad = quad$(row + 16u * index);
    let shifts = vec4(16u, 0u, 16u, 0u);
    let mask = vec4(0xffff0000u);
    return Eight(bitcast<vec4<f32>>((quad.xxyy << shifts) & mask), bitcast<vec4<f32>>((quad.zzww << shifts) & mask));
{% endif %}
}
{% else %}
fn unpack$(row: u32, g: u32) -> Group {
{% for start in part.planes %}
    let p{{ loop.index0 }} = row + {{ start }}u;
{% endfor %}
    // The group's block of 256, and its place there.
    let b = g >> 3u;
    let s = g & 7u;
{% if type in ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K"] %}
    var codes = nibbles(quad$(p0 + 16u * g));
  {% if type is startingwith "Q5" %}
    codes = under(codes, bits(word$(p2 + 4u * g)), 4u);
  {% endif %}
  {% if type is endingwith "0" %}
    return centred(codes, vec2(half$(p1 + 2u * g)), {{ 8.0 if type == "Q4_0" else 16.0 }});
  {% elif type is endingwith "1" %}
    let factors = unpack2x16float(word$(p1 + 4u * g));
    return Group(codes.low, codes.high, factors.xx, -factors.yy);
  {% else %}
    let head = quad$(p1 + 16u * b);
    let own = head.yzw >> vec3(8u * (s & 3u));
    let late = ((own.zz >> vec2(0u, 4u)) & vec2(15u)) | ((own.xy >> vec2(2u)) & vec2(48u));
    let factors = unpack2x16float(head.x) * vec2<f32>(select(late, own.xy & vec2(63u), s < 4u));
    return Group(codes.low, codes.high, factors.xx, factors.yy);
  {% endif %}
{% elif type == "Q8_0" %}
    return centred(Codes(quad$(p0 + 32u * g), quad$(p0 + 32u * g + 16u)), vec2(half$(p1 + 2u * g)), 0.0);
{% elif type == "Q2_K" %}
    let codes = pairs(words$(p0 + 8u * g));
    let small = vec4<f32>(fields(tail$(p1 + 2u * g), 4u, 15u));
    let factors = unpack2x16float(word$(p2 + 4u * b));
    return Group(codes.low, codes.high, small.xz * factors.x, small.yw * factors.y);
{% elif type == "Q3_K" %}
    let codes = under(pairs(words$(p0 + 8u * g)), bits(word$(p1 + 4u * g)), 2u);
    let low = tail$(p2 + 12u * b + 2u * (s & 3u)) >> (s & 4u);
    let high = tail$(p2 + 12u * b + 8u + 2u * (s & 1u)) >> (s & 6u);
    let stored = fields(low, 8u, 15u).xy | (fields(high, 8u, 3u).xy << vec2(4u));
    return centred(codes, (vec2<f32>(stored) - 32.0) * half$(p3 + 2u * b), 4.0);
{% elif type == "Q6_K" %}
    let codes = under(nibbles(quad$(p0 + 16u * g)), pairs(words$(p1 + 8u * g)), 4u);
    let stored = fields(tail$(p2 + 2u * g) ^ 0x8080u, 8u, 255u).xy;
    return centred(codes, (vec2<f32>(stored) - 128.0) * half$(p3 + 2u * b), 32.0);
{% elif type == "IQ4_NL" %}
    return centred(levels$(quad$(p0 + 16u * g)), vec2(half$(p1 + 2u * g)), 0.0);
{% elif type == "IQ4_XS" %}
    let head = words$(p1 + 8u * b);
    let stored = ((head.y >> (4u * s)) & 15u) | (((head.x >> (16u + 2u * s)) & 3u) << 4u);
    return centred(levels$(quad$(p0 + 16u * g)), vec2((f32(stored) - 32.0) * unpack2x16float(head.x).x), 0.0);
{% elif type == "MXFP4" %}
    let exponent = tail$(p1 + g) & 255u;
    let scale = select((exponent - 1u) << 23u, 0x200000u << exponent, exponent < 2u);
    return centred(levels$(quad$(p0 + 16u * g)), vec2(bitcast<f32>(scale)), 0.0);
{% elif type == "NVFP4" %}
    let levels = levels$(quad$(p0 + 16u * g));
    let stored = fields(tail$(p1 + 2u * g), 8u, 255u);
    let codes = Codes(vec4(levels.low.xy, levels.high.xy), vec4(levels.low.zw, levels.high.zw));
    return centred(codes, vec2(e4m3_half(stored.x), e4m3_half(stored.y)), 0.0);
{% elif type in ["TQ1_0", "TQ2_0"] %}
    return centred(pairs(words$(p0 + 8u * g)), vec2(half$(p1 + 2u * b)), 1.0);
{% elif type == "Q2_0" %}
    return centred(pairs(words$(p0 + 8u * g)), vec2(half$(p1 + 2u * (g >> 1u))), 1.0);
{% elif type == "Q1_0" %}
    return centred(bits(word$(p0 + 4u * g)), vec2(2.0 * half$(p1 + 2u * (g >> 2u))), 0.5);
{% elif type == "IQ1_S" %}
    let word = tail$(p1 + 2u * g);
    let numbers = fields(word$(p0 + 4u * g), 8u, 255u) | (fields(word, 3u, 7u) << vec4(8u));
    let codes = shifted(points$(numbers), vec4((word >> 15u) & 1u));
    return centred(codes, odd(vec2((word >> 12u) & 7u)) * 0.125 * half$(p2 + 2u * b), 9.0);
{% elif type == "IQ1_M" %}
    let high = fields(tail$(p1 + 2u * g), 4u, 15u);
    let numbers = fields(word$(p0 + 4u * g), 8u, 255u) | ((high & vec4(7u)) << vec4(8u));
    let words = words$(p2 + 8u * b);
    let tops = ((words.xxyy >> vec4(12u, 28u, 12u, 28u)) & vec4(15u)) << vec4(0u, 4u, 8u, 12u);
    let own = select(words.x, words.y, s >= 4u) >> (8u * (s & 2u) + 6u * (s & 1u));
    let scale = 0.125 * unpack2x16float(tops.x | tops.y | tops.z | tops.w).x;
    return centred(shifted(points$(numbers), high >> vec4(3u)), odd(fields(own, 3u, 7u).xy) * scale, 9.0);
{% elif type == "IQ2_XXS" %}
    let words = words$(p0 + 8u * g);
    let codes = with_signs(points$(fields(words.x, 8u, 255u)), even_signs(fields(words.y, 7u, 127u)));
    return centred(codes, odd(vec2(words.y >> 28u)) * 0.125 * half$(p1 + 2u * b), 0.0);
{% elif type == "IQ2_XS" %}
    let runs = words$(p0 + 8u * g).xxyy >> vec4(0u, 16u, 0u, 16u);
    let codes = with_signs(points$(runs & vec4(511u)), even_signs((runs >> vec4(9u)) & vec4(127u)));
    return centred(codes, odd(fields(tail$(p1 + g), 4u, 15u).xy) * 0.125 * half$(p2 + 2u * b), 0.0);
{% elif type == "IQ2_S" %}
    let numbers = fields(word$(p0 + 4u * g), 8u, 255u) | (fields(tail$(p2 + g), 2u, 3u) << vec4(8u));
    let codes = with_signs(points$(numbers), word$(p1 + 4u * g));
    return centred(codes, odd(fields(tail$(p3 + g), 4u, 15u).xy) * 0.125 * half$(p4 + 2u * b), 0.0);
{% elif type == "IQ3_XXS" %}
    let numbers = words$(p0 + 8u * g);
    let word = word$(p1 + 4u * g);
    let magnitudes = Codes(entries$(fields(numbers.x, 8u, 255u)), entries$(fields(numbers.y, 8u, 255u)));
    let codes = with_signs(magnitudes, even_signs(fields(word, 7u, 127u)));
    return centred(codes, odd(vec2(word >> 28u)) * 0.25 * half$(p2 + 2u * b), 0.0);
{% elif type == "IQ3_S" %}
    let numbers = words$(p0 + 8u * g);
    let ninths = tail$(p1 + g);
    let low = fields(numbers.x, 8u, 255u) | (fields(ninths, 1u, 1u) << vec4(8u));
    let high = fields(numbers.y, 8u, 255u) | (fields(ninths >> 4u, 1u, 1u) << vec4(8u));
    let codes = with_signs(Codes(entries$(low), entries$(high)), word$(p2 + 4u * g));
    return centred(codes, odd(vec2((word$(p3 + 4u * b) >> (4u * s)) & 15u)) * half$(p4 + 2u * b), 0.0);
{% endif %}
}
{% endif %}
{% endfor %}
