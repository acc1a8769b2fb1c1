//! Decoders against those of the `gguf` package.

use ggufkit_gguf::{Gguf, TensorSource};

use crate::data::{cases, decode, fixture};

#[test]
fn random_blocks_decode_as_in_the_gguf_package() {
    let file = Gguf::open(fixture("blocks.gguf")).unwrap();
    let load = |name: String| {
        let index =
            file.find(&name).unwrap_or_else(|| panic!("blocks.gguf has no {name}; run fixtures/make_blocks.py"));
        file.load(index).unwrap()
    };
    for (codec, isa) in cases() {
        let ty = codec.ty();
        let expected: Vec<f32> = bytemuck::pod_collect_to_vec(&load(format!("{ty}.decoded")));
        assert!(expected.len() > 256);
        assert_eq!(decode(codec, isa, &load(ty.to_string())), expected, "{ty} on {isa}");
    }
}
