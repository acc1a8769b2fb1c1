// Rotary positions.

{% if PAIRS is defined %}
// A pair's phase is kept in 64 bits, of which the top 32 give the angle.
fn turn(pair: u32, position: u32) -> vec2<f32> {
    let carry = u32(f32(constant_word(TURNS_AT + 2u * pair)) * f32(position) * 0x1p-32f);
    let angle = f32(bitcast<i32>(constant_word(TURNS_AT + 2u * pair + 1u) * position + carry)) * (6.2831853 * 0x1p-32f);
    return vec2(cos(angle), sin(angle)) * MAGNITUDE;
}

// Where the two values of a pair are.
fn pair_places(pair: u32) -> vec2<u32> {
    return {{ "vec2(2u * pair, 2u * pair + 1u)" if ADJACENT else "vec2(pair, pair + PAIRS)" }};
}

fn turned(pair: vec2<f32>, by: vec2<f32>) -> vec2<f32> {
    return vec2(pair.x * by.x - pair.y * by.y, pair.x * by.y + pair.y * by.x);
}
{% endif %}
