// A workgroup's share of rowsᵀ × columns, where all matrices lie in panels of 16 columns and the factors are `tokens`
// deep. It takes up to eight panels of each factor, and a thread has 8 × 8 sums.

struct Tile {
    // Of the rows, then of the columns: the first panel, and how many there are from it on.
    panels: vec2<u32>,
    counts: vec2<u32>,
    // The lines in a panel of either factor, and the first of them that counts.
    stride: u32,
    first_line: u32,
    // Where the sums start in `out`, which has `cells` rows.
    out_row: u32,
    out_panel: u32,
}

// 16 lines of the eight panels, for each factor. The next are fetched while these are multiplied.
var<workgroup> staged: array<array<vec4<f32>, 16 * 32>, 2>;

// Where a thread finds what it stages from one half of the panels of `factor`.
fn staged_from(tile: Tile, factor: u32, half: u32, line: u32, thread: u32) -> u32 {
    let panel = tile.panels[factor] + min(half * 4u + thread / 64u, tile.counts[factor] - 1u);
    return (panel * tile.stride + tile.first_line + min(line + thread / 4u % 16u, args.tokens - 1u)) * 4u + thread % 4u;
}

{% macro fetch(buffers, line) %}
{% for factor in range(2) %}{% for half in range(2) %}
    next{{ factor }}{{ half }} = {{ buffers[factor] }}[staged_from(tile, {{ factor }}u, {{ half }}u, {{ line }}, thread)];
{% endfor %}{% endfor %}
{% endmacro %}

{% macro multiply(buffers, assignment) %}
{% for row in range(8) %}{% for half in range(2) %}
    var sums{{ row }}{{ half }} = vec4<f32>();
{% endfor %}{% endfor %}
{% for factor in range(2) %}{% for half in range(2) %}
    var next{{ factor }}{{ half }}: vec4<f32>;
{% endfor %}{% endfor %}
    {{ fetch(buffers, "0u") }}
    let across = thread % 16u;
    let down = thread / 16u;
    for (var first = 0u; first < args.tokens; first += 16u) {
        let own_line = thread / 4u % 16u;
        let own = own_line * 32u + thread / 64u * 4u + thread % 4u;
        workgroupBarrier();
{% for factor in range(2) %}{% for half in range(2) %}
        staged[{{ factor }}][own + {{ 16 * half }}u] = select(vec4(0.0), next{{ factor }}{{ half }}, first + own_line < args.tokens);
{% endfor %}{% endfor %}
        workgroupBarrier();
        {{ fetch(buffers, "first + 16u") }}
        for (var line = 0u; line < 16u; line++) {
{% for half in range(2) %}
            let rows{{ half }} = staged[0][line * 32u + down * 2u + {{ half }}u];
            let columns{{ half }} = staged[1][line * 32u + across + {{ 16 * half }}u];
{% endfor %}
{% for row in range(8) %}{% for half in range(2) %}
            sums{{ row }}{{ half }} += columns{{ half }} * rows{{ row // 4 }}[{{ row % 4 }}];
{% endfor %}{% endfor %}
        }
    }
{% for half in range(2) %}
    if down / 2u < tile.counts.x && across / 4u + {{ 4 * half }}u < tile.counts.y {
        let panel = tile.out_panel + across / 4u + {{ 4 * half }}u;
        let at = (panel * args.cells + tile.out_row + down * 8u) * 4u + across % 4u;
{% for row in range(8) %}
        out[at + {{ 4 * row }}u] {{ assignment }} sums{{ row }}{{ half }};
{% endfor %}
    }
{% endfor %}
{% endmacro %}

