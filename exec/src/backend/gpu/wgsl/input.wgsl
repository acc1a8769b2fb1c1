// Reading the vectors that a product multiplies, and the gains of their norm.

{{ bind("input", "vec4<f32>" if COLUMNS % 4 == 0 else "f32") }}

// Columns from 4 × index on. Those past the end are zero.
fn input_four(vector: u32, index: u32) -> vec4<f32> {
    let columns = 4u * index + vec4(0u, 1u, 2u, 3u);
{% if COLUMNS % 4 == 0 %}
    let values = input[(INPUT_START + (args.first + vector) * INPUT_STEP) / 4u + min(index, COLUMNS / 4u - 1u)];
    return select(vec4(0.0), values, columns.x < COLUMNS);
{% else %}
    let at = INPUT_START + (args.first + vector) * INPUT_STEP + min(columns, vec4(COLUMNS - 1u));
    return select(vec4(0.0), vec4(input[at.x], input[at.y], input[at.z], input[at.w]), columns < vec4(COLUMNS));
{% endif %}
}

// Eight columns times their gains. The norm's divisor is left for the end of the product.
fn input_eight(vector: u32, index: u32, squares: ptr<function, f32>) -> Eight {
    let values = Eight(input_four(vector, 2u * index), input_four(vector, 2u * index + 1u));
{% if NORM_AT is defined %}
    *squares += dot_eight(values, values);
    let at = NORM_AT / 4u + min(2u * index + vec2(0u, 1u), vec2((COLUMNS - 1u) / 4u));
    return Eight(values.low * bitcast<vec4<f32>>(constants[at.x]), values.high * bitcast<vec4<f32>>(constants[at.y]));
{% else %}
    return values;
{% endif %}
}

fn norm_factor(squares: f32) -> f32 {
{% if NORM_AT is defined %}
    // An overflowed sum would silently turn every value into zero.
    watch(squares);
    return inverseSqrt(squares / f32(COLUMNS) + EPSILON);
{% else %}
    return 1.0;
{% endif %}
}
