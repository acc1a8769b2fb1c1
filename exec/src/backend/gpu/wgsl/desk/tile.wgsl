// The product of two matrices that lie in panels of 16 columns. A thread has 8 × 8 sums, so half a panel each way.

// `first_row`, `first_column` and `first` count fours of floats, and lead to the thread's half of a panel's line.
{% macro tile_product(rows, columns, assignment) %}
{% for row in range(8) %}
    var left{{ row }} = vec4<f32>();
    var right{{ row }} = vec4<f32>();
{% endfor %}
    for (var at = 0u; at < args.tokens * 4u; at += 4u) {
        let left = {{ columns }}[first_column + at];
        let right = {{ columns }}[first_column + at + 1u];
        let factors0 = {{ rows }}[first_row + at];
        let factors1 = {{ rows }}[first_row + at + 1u];
{% for row in range(8) %}
        left{{ row }} += left * factors{{ row // 4 }}[{{ row % 4 }}];
        right{{ row }} += right * factors{{ row // 4 }}[{{ row % 4 }}];
{% endfor %}
    }
{% for row in range(8) %}
    out[first + {{ 4 * row }}u] {{ assignment }} left{{ row }};
    out[first + {{ 4 * row + 1 }}u] {{ assignment }} right{{ row }};
{% endfor %}
{% endmacro %}

