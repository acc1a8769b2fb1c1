// Makes a batch's queries ready as f16, and puts its keys and values in the cache. A team takes one
// query head, or one head's keys and values.

{{ bind("ready", "vec4<u32>") }}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let task = id.x * TEAMS + thread / TEAM;
    let lane = thread % TEAM;
    let position = args.position + id.y;
    let head = FIRST_KV * SHARED_BY + task % (KV_COUNT * SHARED_BY);
    let kv_head = FIRST_KV + task % KV_COUNT;
    let key_at = (id.y * KV_HEADS + kv_head) * SIZE;
    let query_factor = queries_factor(query_at(id.y, head), lane) * SCALE;
    let key_factor = keys_factor(key_at, lane);
    for (var quad = lane; quad < QUADS; quad += TEAM) {
        if task < KV_COUNT * SHARED_BY {
            let query = queries_eight(query_at(id.y, head), quad, position, query_factor);
            ready[ready_at(head / SHARED_BY, id.y * SHARED_BY + head % SHARED_BY, quad)] = narrow_watched(query);
        } else if task < KV_COUNT * (SHARED_BY + 1u) {
            cache[cell_at(kv_head, 0u, position) + quad] = narrow_watched(keys_eight(key_at, quad, position, key_factor));
            cache[cell_at(kv_head, 1u, position) + quad] = narrow_watched(values_eight(key_at, quad, position, 1.0));
        }
    }
}
