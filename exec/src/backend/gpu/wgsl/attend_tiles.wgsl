// Attention without cooperative matrices, for ROWS tokens of one query head and one run of positions. It goes through
// BLOCK positions at a time, with an online softmax. PARTS threads share a token, each taking every PARTS-th run of
// eight scores or values.

{{ bind("ready", "vec4<u32>") }}

{% set PARTS = THREADS // ROWS %}
{% set RUNS = BLOCK // 8 // PARTS %}
const PARTS = THREADS / ROWS;
const EACH = (QUADS + PARTS - 1u) / PARTS;
const STRIDE = QUADS + 1u;
const WEIGHT_STRIDE = BLOCK / 8u + 1u;

// The keys of a block, then its values.
var<workgroup> block: array<vec4<u32>, BLOCK * STRIDE>;
var<workgroup> weights: array<vec4<u32>, ROWS * WEIGHT_STRIDE>;

fn load_block(first: u32, thread: u32) {
    workgroupBarrier();
    for (var index = thread; index < BLOCK * QUADS; index += THREADS) {
        block[index / QUADS * STRIDE + index % QUADS] = cache[first + index];
    }
}

// The products of a query with eight keys of the block.
fn scores_eight(kv_head: u32, query: u32, first: u32) -> Eight {
    var dots = array<f32, 8>();
    for (var quad = 0u; quad < QUADS; quad++) {
        let left = widen(ready[ready_at(kv_head, query, quad)]);
        for (var index = 0u; index < 8u; index++) {
            dots[index] += dot_eight(left, widen(block[(first + index) * STRIDE + quad]));
        }
    }
    return Eight(vec4(dots[0], dots[1], dots[2], dots[3]), vec4(dots[4], dots[5], dots[6], dots[7]));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let head = FIRST_KV * SHARED_BY + args.first_workgroup + id.x;
    let kv_head = head / SHARED_BY;
    // The tokens that see most go first.
    let first_token = ((args.tokens - 1u) / ROWS - id.y) * ROWS;
    let row = thread / PARTS;
    let part = thread % PARTS;
    let token = min(first_token + row, args.tokens - 1u);
    let position = args.position + token;
    let run = run_of_blocks(args.position + first_token, args.position + min(first_token + ROWS, args.tokens) - 1u, id.z);
    var sums: array<Eight, EACH>;
    var reference = LOWEST;
    var total = 0.0;

    for (var start = run.x; start <= run.y; start += BLOCK) {
        load_block(cell_at(kv_head, 0u, start), thread);
        workgroupBarrier();
        var highest = reference;
{% for r in range(RUNS) %}
        let first{{ r }} = 8u * (part + {{ r }}u * PARTS);
        let raw{{ r }} = scores_eight(kv_head, token * SHARED_BY + head % SHARED_BY, first{{ r }});
        let key{{ r }} = start + first{{ r }};
        let low{{ r }} = masked(adjusted(raw{{ r }}.low, head, position, key{{ r }}), position, key{{ r }});
        let high{{ r }} = masked(adjusted(raw{{ r }}.high, head, position, key{{ r }} + 4u), position, key{{ r }} + 4u);
        let top{{ r }} = max(low{{ r }}, high{{ r }});
        highest = max(highest, max(max(top{{ r }}.x, top{{ r }}.y), max(top{{ r }}.z, top{{ r }}.w)));
{% endfor %}
        {{ across(PARTS, "highest", "max") }}
        let decay = exp(reference - highest);
        reference = highest;
        total *= decay;
{% for r in range(RUNS) %}
        let weights{{ r }} = Eight(exp(low{{ r }} - reference), exp(high{{ r }} - reference));
        total += dot(weights{{ r }}.low + weights{{ r }}.high, vec4(1.0));
        weights[row * WEIGHT_STRIDE + first{{ r }} / 8u] = narrow(weights{{ r }});
{% endfor %}

        load_block(cell_at(kv_head, 1u, start), thread);
        workgroupBarrier();
        for (var each = 0u; each < EACH; each++) {
            var sum = Eight(sums[each].low * decay, sums[each].high * decay);
            let quad = min(part + each * PARTS, QUADS - 1u);
            for (var first = 0u; first < BLOCK; first += 8u) {
                let left = widen(weights[row * WEIGHT_STRIDE + first / 8u]);
                for (var index = 0u; index < 4u; index++) {
                    let a = widen(block[(first + index) * STRIDE + quad]);
                    let b = widen(block[(first + 4u + index) * STRIDE + quad]);
                    sum.low += a.low * left.low[index] + b.low * left.high[index];
                    sum.high += a.high * left.low[index] + b.high * left.high[index];
                }
            }
            sums[each] = sum;
        }
    }

    {{ across(PARTS, "total", "plus") }}
    for (var each = 0u; each < EACH; each++) {
        for (var index = 0u; index < 8u; index++) {
            let column = 8u * (part + each * PARTS) + index;
            if first_token + row == token && column < SIZE {
                let four = select(sums[each].low, sums[each].high, index >= 4u);
                finish_run(token, head, id.z, column, four[index % 4u], reference, total);
            }
        }
    }
}
